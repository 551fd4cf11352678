"""The definitions of C and C++. No preprocessor runs, so the commonest macros are blanked out before parsing."""

import re

from ast_grep_py import SgNode

from cortex.code.definitions import split_operator
from cortex.code.nodes import parent_if, span
from cortex.code.outline.collector import Collector, Visitor
from cortex.code.outline.repair import blank, is_balanced

_TYPES = {"struct_specifier": "struct", "union_specifier": "union", "enum_specifier": "enum"}
_TYPES_OF_CPP = {**_TYPES, "class_specifier": "class"}
_CLASSES = ("class", "struct", "union")
_DECLARATIONS = ("declaration", "field_declaration", "type_definition")
_WRAPPERS = ("template_declaration", "friend_declaration")
_NAMES = (
    *("identifier", "field_identifier", "type_identifier", "primitive_type", "qualified_identifier"),
    *("destructor_name", "operator_name", "operator_cast", "template_function", "template_method"),
)
_KEYWORDS = frozenset(("if", "else", "for", "while", "switch", "return", "do", "catch", "sizeof", "namespace", "void"))
_MACRO = r"_*[A-Z][A-Z0-9]*_[A-Z0-9_]*\b"
_ARGUMENTS = r"\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*\)"
# In each pattern, the groups are what the grammar cannot read.
_UNREADABLE = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"(?:class|struct) +([A-Z_][A-Z0-9_]+(?:{_ARGUMENTS})?)\s+(?!final\b)\w+\s*(?:final\b|<|:[^:]|\{{)",
        r"^[ \t]*+((?=[A-Z_]*(?:BEGIN|END)_|[A-Z_]*_(?:BEGIN|END)\b|Q_)[A-Z_0-9]+(?:\([^()\n]*\))?)[ \t]*\r?$",
        r"\)\r?\n((?:[ \t]*\w[^;{}()\n]*;.*\n){1,20})\{",  # parameters as before ANSI C
        rf"^[ \t]*((?:{_MACRO}|__\w+) ?{_ARGUMENTS})[ \t]*\r?$(?=\s*[\w}}/#])",  # a statement without a semicolon
        r" (OF\()\([^()]*\)(\));",  # a prototype that suits compilers before ANSI C too
        r" (?=[A-Z_])(?<=[\w*] )(?<!static )(?<!extern )([A-Z_]*(?:API|EXPORT|CALL|CALLBACK)) +\w+ ?\(",
        r"( = \{\})[,)]",  # the grammar does not know this default argument
        rf"namespace \w+ +({_MACRO}(?:{_ARGUMENTS})?)",
        rf"\)(?: const)?((?:\s*[ \t](?:[A-Z][A-Z0-9_]{{3,}}\b|_[_A-Z]\w+)(?: ?{_ARGUMENTS})?)+)(?=\s*[;{{])",
    )
]
# The parentheses in `EXPORT(int) total(void)`.
_RETURN_TYPE_MACRO = re.compile(r"^((?:extern |static )?\w*[A-Z]\w*\()[\w \t*]+(\))(?=\s*\**\w+\s*\()", re.MULTILINE)
# A macro such as `API_EXPORT` before a function. `inline` takes its place, so that it stays part of the definition.
_SPECIFIER_MACRO = re.compile(
    r"^([ \t]*+(?:template <.*> )?(?:(?:static|inline|extern|friend|virtual|explicit|constexpr) )*)"
    rf"((?:{_MACRO}\s+){{1,3}})"
    r"(?=(?!const\b *\*)(?:[\w:]+(?:<[^;(){}\n]*>)?[\s*&]+){1,5}(?:operator\b|[\w:~]+ ?\()"
    rf"|~|\w+\((?:[^(){{}};]|{_ARGUMENTS})*\)\s*(?:noexcept\s*)?:[^:])",
    re.MULTILINE,
)
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*(if|el|endif)(?:.*\\\r?\n)*.*", re.MULTILINE)
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")


def collect(out: Collector) -> None:
    source = _RETURN_TYPE_MACRO.sub(_blank_groups, _without_conditionals(out.source))
    for pattern in _UNREADABLE:
        source = pattern.sub(_blank_groups, source)
    out.source = _SPECIFIER_MACRO.sub(_as_inline, source)
    out.visit(out.parse(), _VISITORS if out.language == "c" else _VISITORS | _CPP)


def _blank_groups(found: re.Match[str]) -> str:
    text, offset = found[0], found.start()
    for start, end in found.regs[1:]:
        text = text[: start - offset] + blank(text[start - offset : end - offset]) + text[end - offset :]
    return text


def _as_inline(found: re.Match[str]) -> str:
    if len(found[2].split()[0]) < len("inline"):
        return found[0]
    return found[1] + "inline" + blank(found[2][len("inline") :])


def _without_conditionals(source: str) -> str:
    """Blanks out `#if` and its kin, which the grammar reads only between statements, and what `#if 0` disables.

    All other branches stay, unless the first opens or closes a bracket by itself. Then only that one does.
    """
    open_conditionals: list[list[re.Match[str]]] = []
    blanks: list[tuple[int, int]] = []
    for directive in _CONDITIONAL.finditer(source):
        blanks.append(directive.span())
        if directive[1] == "if":
            open_conditionals.append([directive])
        elif open_conditionals and directive[1] == "el":
            open_conditionals[-1].append(directive)
        elif open_conditionals:
            first, second, *_ = *open_conditionals.pop(), directive
            branch = first.end(), second.start()
            if first[0].split()[-2:] in (["#if", "0"], ["if", "0"]):
                blanks.append(branch)
            elif second is not directive and not is_balanced(source[slice(*branch)], "cpp"):
                blanks.append((second.start(), directive.end()))
    parts: list[str] = []
    position = 0
    for start, end in sorted(blanks):
        if end > position:
            start = max(start, position)
            parts += source[position:start], blank(source[start:end])
            position = end
    return "".join(parts) + source[position:]


def _declared(declarator: SgNode | None) -> tuple[SgNode | None, bool]:
    """The name in a declarator, and whether it is a function's, as it is in `*f()` but not in `(*f)()`."""
    is_function = False
    while declarator and (kind := declarator.kind()) not in _NAMES:
        if kind not in ("parenthesized_declarator", "attributed_declarator"):
            is_function = kind == "function_declarator"
        inner = (child for child in declarator.named_children() if child.kind().endswith(("declarator", *_NAMES)))
        declarator = declarator.field("declarator") or next(inner, None)
    return declarator, is_function


def _qualified(name: SgNode, out: Collector) -> tuple[SgNode, str]:
    """The last part of a name such as `Cart<T>::total`, and all of it with dots."""
    start = span(name)[0]
    while inner := name.field("name"):
        name = inner
    end = span(name)[1]
    spelled = out.text[start:end]
    if name.kind() == "operator_cast":
        spelled = spelled.partition("(")[0]
    spelled, operator = split_operator(spelled)
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", spelled)) != spelled:
        spelled = shorter
    return name, "".join(spelled.split()).replace("::", ".").lstrip(".") + operator


def _add(node: SgNode, name: SgNode, kind: str, out: Collector, body: SgNode | None = None, *, opens: bool) -> None:
    last, dotted = _qualified(name, out)
    if dotted in _KEYWORDS:
        return
    whole, prefix = parent_if(node, _WRAPPERS), out.scope.prefix
    if whole.kind() == "friend_declaration":
        if kind == "prototype":
            return
        prefix = "".join(prefix[:-1].rpartition(".")[:2])
    elif kind == "function" and (out.scope.kind in _CLASSES or "." in dotted):
        *_, owner, own = ("." + prefix + dotted).split(".")
        kind = "constructor" if owner == own else "method"
    out.add(whole, last, kind, body, name=dotted, prefix=prefix, opens=opens)


def _function(node: SgNode, out: Collector) -> None:
    declarator = node.field("declarator")
    name, is_function = _declared(declarator)
    if out.is_local and out.language == "cpp":  # a macro with a block, such as `FOR_EACH(x) { ... }`
        return
    body = next((child for child in node.children() if child.kind() == "field_initializer_list"), node.field("body"))
    if name and declarator and (test := _test_name(declarator, node, out)):
        out.add(node, name, "function", body, name=test)
    elif name and (is_function or "operator" in name.text()):
        _add(node, name, "function", out, body, opens=True)
    elif name and declarator and declarator.kind() == "parenthesized_declarator":  # C reads `main(void) {` so
        out.add(node, node.field("type"), "function", body)


def _test_name(declarator: SgNode, node: SgNode, out: Collector) -> str | None:
    """`Cart.Adds` for GoogleTest's `TEST(Cart, Adds)`."""
    found = re.fullmatch(r"(?:TYPED_)?TEST(?:_[FP])?\(\s*(\w+),\s*(\w+)\s*\)", out.text_of(declarator))
    return f"{found[1]}.{found[2]}" if found and not node.field("type") else None


def _declaration(node: SgNode, out: Collector) -> None:
    if out.is_local:
        return
    declared_type = node.field("type")
    body = declared_type.field("body") if declared_type else None
    declarators = node.field_children("declarator")
    for declarator in declarators:
        name, is_function = _declared(declarator)
        if name is None:
            continue
        if node.kind() == "type_definition":
            kind = _TYPES_OF_CPP.get(declared_type.kind(), "type") if body and declared_type else "type"
        elif is_function or name.kind() == "operator_cast":
            kind = "prototype"
            if not declared_type and name.text().isupper() and not out.scope.prefix.endswith(name.text() + "."):
                continue  # a macro's call
        elif out.scope.kind in _CLASSES:
            kind = "field"
        else:
            kind = "prototype" if out.source.startswith("extern", span(node)[0]) else "variable"
        _add(node, name, kind, out, opens=False)
        if body and node.kind() == "type_definition":
            head = out.found[-1].signature.partition("{")[0].strip()
            out.found[-1] = out.found[-1]._replace(signature=f"{head} {{...}} {out.text_of(declarator)}")
    # The members of a struct without a tag are known by the name that is declared with it.
    if body and declared_type and declarators and (name := _declared(declarators[0])[0]):
        if node.kind() == "type_definition" or not declared_type.field("name"):
            out.enter(body, "struct", f"{out.scope.prefix}{out.text_of(name)}.")
    elif not body:
        out.enter(node, "function")


def _type(node: SgNode, out: Collector) -> None:
    body, name, parent = node.field("body"), node.field("name"), node.parent()
    if not body:
        return
    kind = _TYPES_OF_CPP[node.kind()]
    if not name:
        out.enter(node, kind)
    elif parent and parent.kind() == "type_definition" and not out.is_local:
        # The typedef has opened the scope. Its tag is listed too, where that is another name.
        outer = "".join(out.scope.prefix[:-1].rpartition(".")[:2])
        if out.scope.prefix != f"{outer}{out.text_of(name)}.":
            out.add(parent, name, kind, body, prefix=outer, opens=False)
            out.found[-2:] = reversed(out.found[-2:])  # so that the members follow the name that qualifies them
    else:
        _add(node, name, kind, out, body, opens=True)


def _enumerator(node: SgNode, out: Collector) -> None:
    if not out.is_local:
        out.add(node, node.field("name"), "constant", opens=False)


def _macro(node: SgNode, out: Collector) -> None:
    name = node.field("name")
    if name and not node.field("value") and re.search(r"_H(?:PP|XX)?_*$|_INCLUDED?_*$", name.text()):
        return  # an include guard
    out.add(node, name, "macro", node.field("parameters") and node.field("value"), prefix="", opens=False)


def _namespace(node: SgNode, out: Collector) -> None:
    if name := node.field("name"):
        out.add(node, name, "namespace", node.field("body"), name=out.text_of(name).replace("::", "."))


def _alias(node: SgNode, out: Collector) -> None:
    if not out.is_local and (name := node.field("name")):
        _add(node, name, "type", out, opens=False)


_VISITORS: dict[str, Visitor] = {
    "function_definition": _function,
    "enumerator": _enumerator,
    "preproc_def": _macro,
    "preproc_function_def": _macro,
    **dict.fromkeys(_DECLARATIONS, _declaration),
    **dict.fromkeys(_TYPES, _type),
}
_CPP: dict[str, Visitor] = {
    "class_specifier": _type,
    "namespace_definition": _namespace,
    "alias_declaration": _alias,
    "concept_definition": _alias,
}
