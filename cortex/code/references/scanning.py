"""Find where a name is spelled in a file, and what role it has at each place. It runs in a parser process."""

import re
from collections.abc import Iterator
from typing import Any

from ast_grep_py import SgNode, SgRoot

from cortex.code.nodes import span, start_of
from cortex.code.references import grammar
from cortex.code.references.occurrence import FILE_SCOPE, SCRIPTS, Occurrence, Role, Span
from cortex.util.files import peek

_SURROGATES = re.compile("[\ud800-\udfff]")
_DOTTED = re.compile(r"[\w$]+(?:[.:][\w$]+)*")
_EXPORTS = ("exports", "module.exports")
_REQUIRE = re.compile(r"""(?:require|await\s+import)\(\s*['"]([^'"]+)['"]\s*\)""")
# A string that these get is a title, a message or a path.
_TAKES_TEXT = re.compile(r"(?:.*\.)?(?:describe|it|test|print|[pP]rint(?:ln|f)|log|echo|require|import)")


def scan(files: list[tuple[str, str, str]], name: str) -> list[tuple[Any, ...]]:
    """The fields of each `Occurrence` of a name, given the path, language and text of each file."""
    return [tuple(found) for path, language, text in files for found in _File(path, language, text, name).scan()]


def parse(text: str, language: str) -> SgNode:
    return SgRoot(_plain(text), language).root()


def _plain(text: str) -> str:
    """A text of the same length that the parser can take."""
    return re.sub("\r(?!\n)", "\n", _SURROGATES.sub("\ufffd", text))


class _File:
    def __init__(self, path: str, language: str, text: str, name: str) -> None:
        self._path, self._name = path, name
        self._is_python, self._is_script = language == "python", language in SCRIPTS
        self._is_c = language in ("c", "cpp")
        self._is_java = language == "java"
        self._text, self._root = _plain(text), parse(text, language)
        self._word = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
        self._modules: dict[str, str] | None = None

    def scan(self) -> Iterator[Occurrence]:
        literal = "".join(char if char.isalnum() or char == "_" else f"\\{char}" for char in self._name)
        leaves = self._root.find_all({"rule": {"regex": literal, "not": {"has": {"regex": literal}}}})
        for node in leaves:
            kind, text = node.kind(), node.text()
            if text == self._name and (kind.endswith(("identifier", "identifier_pattern"))):
                yield self._identifier(node)
                continue
            for word in self._word.finditer(text):
                found = Occurrence(self._path, start_of(node) + word.start(), "mention")
                if kind in grammar.STRINGS:
                    yield from self._in_string(node, found)
                elif kind == "preproc_arg":  # the body of a macro, which is not parsed
                    yield found._replace(role="string")
                elif self._is_script and text.startswith("/**") and _is_in_braces(text, word.start()):
                    yield found

    def _in_string(self, node: SgNode, found: Occurrence) -> Iterator[Occurrence]:
        string, holder, *above = [*node.ancestors(), self._root, self._root][:6]
        if _is_field(holder, "source", string) or holder.kind() in ("import_spec", "preproc_include"):
            return
        if self._is_python and node.text() == self._name and _is_in_all(string):
            yield found._replace(role="use", is_export=True)
            return
        called = above[0].field("function") or above[0].field("name") if "argument" in holder.kind() else None
        is_data = self._is_python and (holder.kind() == "subscript" or _is_field(holder, "key", string))
        is_text = holder.kind() == "expression_statement" or bool(called and _TAKES_TEXT.fullmatch(called.text()))
        is_name = node.text() == self._name or (not self._is_script and _DOTTED.fullmatch(node.text()))
        if is_data and node.text() == self._name:  # a key of a TypedDict, or of `**arguments`
            yield found._replace(role="keyword")
        elif (is_name and not (is_data or is_text)) or self._is_code(found.start, node, is_text):
            yield found._replace(role="string")
        else:
            yield found

    def _is_code(self, offset: int, string: SgNode, is_text: bool) -> bool:
        """Whether a word in a string is part of a doctest, or of a script that is run from the string."""
        before = self._text[self._text.rfind("\n", 0, offset) + 1 : offset].lstrip()
        if not self._is_python or is_text:
            return self._is_python and before.startswith((">>> ", "... "))
        is_called = self._text.startswith("(", offset + len(self._name))
        return "\n" in string.text() and (is_called or bool(re.match(r"from \S+ import ", before)))

    def _identifier(self, node: SgNode) -> Occurrence:
        above = node.ancestors()
        parent, kind = above[0], node.kind()
        found = self._in_class(Occurrence(self._path, start_of(node), "use", self._scope(node, above)), above)
        if imported := self._imported(node, above, found):
            return imported
        if _is_field(parent, "name", node) and parent.kind() in ("keyword_argument", "jsx_attribute"):
            return found._replace(role="keyword")
        if kind == "shorthand_property_identifier" or parent.kind() == "shorthand_field_initializer":
            return found._replace(shorthand="object", is_export=_is_exported_object(parent))
        if kind == "shorthand_field_identifier":
            return found._replace(role="declaration", shorthand="pattern")
        if (receiver := _receiver(node, parent)) is not None:
            return self._access(node, above, found, receiver)
        if declaring := self._declaring(node):
            return self._declaration(node, above, found, declaring)
        if parent.kind() == "token_tree" and self._text.endswith((".", "::"), 0, found.start):  # in a macro's arguments
            return found._replace(role="access")
        if parent.kind() == "assignment_expression" and _is_field(parent, "left", node):
            return found._replace(value=self._own_name_in(parent.field("right")))
        return found._replace(role="access") if kind.endswith(("property_identifier", "field_identifier")) else found

    def _access(self, node: SgNode, above: list[SgNode], found: Occurrence, receiver: str) -> Occurrence:
        access, holder = above[0], above[1]
        receiver = "self" if receiver in grammar.SELF else receiver
        found = found._replace(role="access", receiver=receiver[:200], source=self._module_named(receiver))
        if self._is_regex(access.field("object")):
            return found._replace(role="mention")
        if _is_field(holder, "declarator", access):  # int Cart::total() {...}
            return found._replace(role="declaration", is_member=True, owner=receiver, owner_start=-1, kind="function")
        if holder.kind() not in ("assignment", "assignment_expression") or not _is_field(holder, "left", access):
            return found
        value = holder.field("right")
        found = found._replace(value=self._own_name_in(value))
        if receiver == "self" and (self._is_python or self._is_script):
            is_private = self._name.startswith("#")
            return found._replace(role="declaration", is_member=True, is_private=is_private) if found.owner else found
        if not self._is_script or value is None:
            return found
        if receiver in _EXPORTS:
            return found._replace(role="declaration", is_export=True, value=self._same_name_in(value))
        if value.kind() in grammar.FUNCTIONS:
            owner = receiver.removesuffix(".prototype")
            return found._replace(role="declaration", is_member=True, owner=owner, owner_start=-1)
        return found

    def _is_regex(self, node: SgNode | None) -> bool:
        """Whether it is `re.compile(...)`, whose type ty leaves unknown if that of the argument is."""
        called = node.field("function") if self._is_python and node else None
        return bool(called and called.text() == "re.compile" and re.search(r"^import re\s*$", self._text, re.MULTILINE))

    def _declaration(self, node: SgNode, above: list[SgNode], found: Occurrence, declaring: SgNode) -> Occurrence:
        kind = declaring.kind()
        if self._is_c and (found.owner == self._name or kind.endswith("_specifier")) and not declaring.field("body"):
            return found  # a constructor, or `struct x` as a type
        found = found._replace(role="declaration", value=self._own_name_in(declaring.field("value")))
        if kind in grammar.NAMED_EXPRESSIONS:
            return found._replace(scope=span(declaring), kind="" if kind == "class" else "function")
        if node.kind() == "shorthand_property_identifier_pattern":
            found = found._replace(shorthand="pattern")
        if declaring.parent() and above[1].kind() == "object" and kind in ("pair", "method_definition"):
            value, is_export = declaring.field("value"), _is_exported_object(above[1])
            inner = self._same_name_in(value) if value else -1
            found = found._replace(owner=f"{{{start_of(above[1])}", owner_start=start_of(above[1]), bases=())
            return found._replace(is_member=not is_export, is_export=is_export, value=inner)
        nearest = next((each for each in above if each.kind() in grammar.PARAMETERS or self._is_scope(each)), None)
        if nearest and nearest.kind() in grammar.PARAMETERS:
            return self._parameter(above, found, nearest)
        outer = above
        if kind in grammar.FUNCTIONS | grammar.CLASSES | {"mod_item"} and _is_field(declaring, "name", node):
            outer = above[1:]
        elif self._is_c and nearest and nearest.kind() == "function_definition":
            outer = above[above.index(nearest) + 1 :]
        elif self._is_script and any(each.kind() == "variable_declaration" for each in above[:4]):
            outer = [each for each in above if each.kind() not in grammar.BLOCKS]
        return self._placed(found, outer, declaring)

    def _parameter(self, above: list[SgNode], found: Occurrence, parameters: SgNode) -> Occurrence:
        if self._is_script and re.match(r"(?:private|protected|public|readonly)\b", above[0].text()):
            return found._replace(is_member=True, kind="parameter")
        outer = above[above.index(parameters) + 1 :]
        if outer[0].kind() == "record_declaration":
            return found._replace(is_member=True)
        function = next((each for each in outer[:3] if each.kind() in grammar.FUNCTIONS), parameters)
        return found._replace(scope=self._extent(function), kind="parameter")

    def _placed(self, found: Occurrence, outer: list[SgNode], declaring: SgNode) -> Occurrence:
        """A declaration, with the scope or class that it belongs to among the nodes in `outer`."""
        kind = declaring.kind()
        home = next((each for each in outer if self._is_scope(each) or each.kind() in grammar.CLASSES), None)
        found = self._in_class(found, outer)._replace(scope=self._extent(home) if home else FILE_SCOPE)
        if kind in grammar.FUNCTIONS or kind == "function_declarator":
            is_fixture = self._is_python and re.match(r"@[\w.]*fixture\b", outer[0].text())
            found = found._replace(kind="fixture" if is_fixture else "function")
        if kind == "method_declaration" and (receiver := declaring.field("receiver")):
            owner = re.findall(r"(\w+)(?:\[.*\])?\s*\)", receiver.text())
            return found._replace(is_member=True, owner="".join(owner[-1:]), owner_start=-1)
        if kind.endswith(("method_signature", "property_signature")) or (home and home.kind() in grammar.CLASSES):
            body = declaring.parent()
            return found._replace(
                is_member=kind != "type_parameter",
                is_private=self._is_private(declaring),
                in_interface=bool(body and body.kind() in ("interface_body", "object_type")),
            )
        if self._is_python and home and self._is_declared_outer(home):
            return found._replace(role="use")
        return self._with_linkage(found, declaring) if self._is_c and not home else found

    def _is_private(self, member: SgNode) -> bool:
        whole = (member.kind() == "variable_declarator" and member.parent()) or member
        modifiers = whole.children()[0] if self._is_java else None
        return self._name.startswith("#") or any(
            each.kind() == "private" for each in (modifiers.children() if modifiers else ())
        )

    def _with_linkage(self, found: Occurrence, declaring: SgNode) -> Occurrence:
        """A declaration at the top level of C or C++."""
        above = [declaring, *declaring.ancestors()]
        whole = next((each for each in above if each.kind() in ("declaration", "function_definition")), declaring)
        namespaces = [each.field("name") for each in above if each.kind() == "namespace_definition"]
        found = found._replace(source="::".join(name.text() for name in reversed(namespaces) if name))
        is_private = None in namespaces or re.match(r"(?:inline\s+)?static\b", whole.text())
        if is_private and ".h" not in self._path[-4:]:
            return found._replace(kind="static")
        is_prototype = whole.kind() == "declaration" and (found.kind == "function" or whole.text()[:6] == "extern")
        return found._replace(kind="prototype") if is_prototype else found

    def _declaring(self, node: SgNode) -> SgNode | None:
        """The node that declares this name, if any does."""
        for parent in node.ancestors():
            kind = parent.kind()
            if self._is_c and _is_field(parent, "declarator", node):
                return parent
            if kind in grammar.DECLARES and _is_field(parent, grammar.DECLARES[kind], node):
                return parent
            if kind not in grammar.PATTERNS or not _is_field(parent, grammar.PATTERNS[kind], node):
                break
            node = parent
        return None

    def _imported(self, node: SgNode, above: list[SgNode], found: Occurrence) -> Occurrence | None:
        parent = above[0]
        statement = next((each for each in above[:4] if each.kind().startswith(("import_", "export_s"))), None)
        if self._is_python and statement:
            statement = next(each for each in above if each.kind().endswith("_statement"))
            module = statement.field("module_name")
            if module is None or start_of(node) < span(module)[1]:  # part of a module's path
                is_bound = (
                    module is None and self._text[start_of(node) - 1] != "." and above[1].kind() != "aliased_import"
                )
                return found._replace(role="declaration" if is_bound else "mention")
            if parent.kind() == "aliased_import":
                return found._replace(role="import")
            is_aliased = above[1].kind() == "aliased_import"
            return found._replace(role="access" if is_aliased else "import", source=module.text())
        if not self._is_script:
            return None
        if parent.kind() in ("import_specifier", "export_specifier", "import_clause", "namespace_import"):
            source = next((text.text()[1:-1] for each in above[:4] if (text := each.field("source"))), "")
            is_export, alias = parent.kind() == "export_specifier", parent.field("alias")
            if _is_field(parent, "alias", node) or parent.kind() == "namespace_import":
                return found._replace(role="import", is_export=is_export)
            if is_export and not source:
                return found._replace(is_export=alias is None)
            role: Role = "access" if alias else "import"
            return found._replace(role=role, source=source, is_export=is_export and not alias)
        declarator = next((each for each in above[:3] if each.kind() == "variable_declarator"), None)
        value = declarator and declarator.field("value")
        if not value or start_of(node) >= start_of(value):
            return None
        if not (source := self._module_named(value.text().removesuffix(f".{self._name}"))):
            return None
        if node.kind() == "shorthand_property_identifier_pattern":
            return found._replace(role="import", source=source, shorthand="pattern")
        if _is_field(parent, "key", node):
            return found._replace(role="access", source=source)
        return found._replace(role="import", source=source) if parent.kind() == "variable_declarator" else None

    def _module_named(self, expression: str) -> str:
        """The module that an expression of JavaScript stands for, if the file's top level shows it."""
        if not self._is_script:
            return ""
        if required := _REQUIRE.fullmatch(expression):
            return required[1]
        if self._modules is None:
            pattern = rf"""^(?:const|let|var) ([\w$]+) = {_REQUIRE.pattern};?\s*$"""
            self._modules = dict(re.findall(pattern, self._text, re.MULTILINE))
            self._modules.update(re.findall(r"""^import \* as ([\w$]+) from ['"](.+?)['"]""", self._text, re.MULTILINE))
        return self._modules.get(expression, "")

    def _in_class(self, found: Occurrence, above: list[SgNode]) -> Occurrence:
        for node in above:
            kind = node.kind()
            if self._is_script and kind in grammar.OWN_THIS:
                # These have a `this` of their own, which `a.b = function () {...}` names.
                holder = node.parent()
                left = holder.field("left") if holder and holder.kind() == "assignment_expression" else None
                owner = left.text().rpartition(".")[0].removesuffix(".prototype") if left else ""
                if kind == "object":
                    return found._replace(owner=f"{{{start_of(node)}", owner_start=start_of(node), bases=())
                return found._replace(owner=owner, owner_start=-1, bases=())
            if kind == "object_creation_expression" and any(each.kind() == "class_body" for each in node.children()):
                bases = tuple(re.findall(r"\w+", node.text().partition("(")[0])[1:])
                return found._replace(owner=f"{{{start_of(node)}", owner_start=start_of(node), bases=bases)
            if kind in grammar.CLASSES:
                name, body = node.field("name") or node.field("type"), node.field("body")
                heading = self._text[start_of(node) : start_of(body)] if body else ""
                owner = name.text().partition("<")[0] if name else f"{{{start_of(node)}"
                before, _, after = heading.partition(owner if name else "class")
                words = re.findall(r"[\w$]+", before if kind == "impl_item" else after)
                start = -1 if kind == "impl_item" else start_of(name or node)
                return found._replace(owner=owner, owner_start=start, bases=tuple(w for w in words if w != "impl"))
        return found._replace(owner="", owner_start=-1, bases=())

    def _scope(self, node: SgNode, above: list[SgNode]) -> Span:
        extents = (self._extent(each) for each in above if self._is_scope(each))
        return next((extent for extent in extents if extent[0] <= start_of(node)), FILE_SCOPE)

    def _is_scope(self, node: SgNode) -> bool:
        kind = node.kind()
        return kind in grammar.FUNCTIONS or kind in (grammar.COMPREHENSIONS if self._is_python else grammar.BLOCKS)

    def _extent(self, scope: SgNode) -> Span:
        """In Python, a function's defaults and annotations do not see its parameters."""
        body = scope.field("body") if self._is_python and scope.kind() in grammar.FUNCTIONS else None
        return span(body or scope)

    def _is_declared_outer(self, function: SgNode) -> bool:
        return bool(re.search(rf"^\s*(?:global|nonlocal)\s[\w\s,]*?\b{self._name}\b", function.text(), re.MULTILINE))

    def _same_name_in(self, value: SgNode) -> int:
        return start_of(value) if value.text() == self._name else self._own_name_in(value)

    def _own_name_in(self, value: SgNode | None) -> int:
        """Where a function or class expression has the name, even in parentheses or in `memo(function x() {})`."""
        nodes = [value] if value and self._is_script else []
        for node in nodes:  # the list grows during the loop
            if node.kind() in grammar.NAMED_EXPRESSIONS and (name := node.field("name")) and name.text() == self._name:
                return start_of(name)
            if node.kind() not in grammar.FUNCTIONS and node.kind() not in ("class", "object", "array"):
                nodes += node.children()
        return -1


def _is_field(parent: SgNode, field: str, node: SgNode) -> bool:
    """An empty `field` stands for any child."""
    return not field or node in parent.field_children(field)


def _receiver(node: SgNode, parent: SgNode) -> str | None:
    """The text of the `a` in `a.x`, or None if the name stands alone."""
    if parent.kind() == "method_reference" and start_of(node) > start_of(parent):
        return parent.text().partition("::")[0]
    fields = grammar.ACCESSES.get(parent.kind())
    if fields is None or not _is_field(parent, fields[1], node):
        return None
    receiver = parent.field(fields[0]) or parent.field("argument") or parent.field("scope")
    if receiver is None:
        return "this" if parent.kind() == "method_invocation" else None
    return receiver.text()


def _is_exported_object(node: SgNode) -> bool:
    holder = node.parent()
    left = holder.field("left") if holder and holder.kind() == "assignment_expression" else None
    return left is not None and left.text() in _EXPORTS


def _is_in_all(string: SgNode) -> bool:
    statement = next((each for each in string.ancestors() if each.kind().endswith("_statement")), None)
    return statement is not None and bool(re.match(r"__all__\b", statement.text()))


def _is_in_braces(comment: str, offset: int) -> bool:
    before = comment[comment.rfind("\n", 0, offset) + 1 : offset]
    return before.count("{") > before.count("}")


def declares_member(path: str, line: int, name: str) -> bool:
    """Whether the Python class whose name is on a line, from 0, has such a member. It is for a library's classes."""
    text = peek(path).decode(errors="replace")
    found = _File(path, "python", text, name).scan() if name in text else ()
    return any(each.is_member and text.count("\n", 0, each.owner_start) == line for each in found)
