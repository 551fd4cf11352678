"""The definitions of JavaScript and TypeScript.

Much of JavaScript defines by assigning, so a function takes the name of what it is assigned to. `exports`, `prototype`
and wrappers without a name are no part of a qualified name.
"""

import re

from ast_grep_py import SgNode

from cortex.code.nodes import child_of, parent_if, span
from cortex.code.outline.collector import Collector, Visitor

_FUNCTIONS = ("arrow_function", "function_expression", "generator_function")
_EXPORTS = ("export_statement", "ambient_declaration")
_CASTS = ("parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression")
_BEFORE_HEADER = ("decorator", "comment")
_TYPES = ("class", "interface", "type")
_PATH = re.compile(r"[\w$]+(?:\.[\w$#]+)*")
_EXPORTED = re.compile(r"(?:module\.exports|exports|window|globalThis|global)(?:\.|$)")
_IMPORT = re.compile(r"(?:await\s+)?(?:require|import|__import\w+)\(")
_FLOW = re.compile(r"@flow\b")
# Calls whose result is the function that they are given, in all that matters to a reader.
_WRAPPER = re.compile(r"(?:[\w$]+\.)?(?:memo|forwardRef|useCallback|debounce|throttle|memoize|once)")


def collect(out: Collector) -> None:
    if out.language == "javascript" and _FLOW.search(out.source, 0, 1000):
        out.language = "tsx"  # which reads most of Flow's annotations
    out.visit(out.parse(), _VISITORS | (_JAVASCRIPT if out.language == "javascript" else _TYPESCRIPT))


def _header(node: SgNode) -> SgNode | None:
    return next((child for child in node.children() if child.kind() not in _BEFORE_HEADER), None)


def _declaration(kind: str) -> Visitor:
    def visit(node: SgNode, out: Collector) -> None:
        if name := node.field("name"):
            whole = parent_if(node, _EXPORTS)
            out.add(whole, name, kind, node.field("body"), name=_key(name, out), header=_header(whole))

    return visit


def _key(name: SgNode, out: Collector) -> str:
    return out.text_of(name).strip("'\"")


def _unwrapped(value: SgNode | None) -> SgNode | None:
    """The expression inside any parentheses and casts, or at the end of `a = b = value`."""
    while value:
        if (kind := value.kind()) == "assignment_expression":
            value = value.field("right")
        elif kind in _CASTS:
            value = next((child for child in value.named_children() if child.kind() != "comment"), None)
        else:
            break
    return value


def _defined(value: SgNode | None) -> tuple[str | None, SgNode | None]:
    """If a value is a function or a class: which of them, and its body."""
    value = _unwrapped(value)
    while value and value.kind() == "call_expression":
        callee, arguments = value.field("function"), value.field("arguments")
        is_wrapper = callee and callee.kind() in ("identifier", "member_expression") and _is_wrapper(callee)
        value = next(iter(arguments.named_children()), None) if is_wrapper and arguments else None
    if value is None or (kind := value.kind()) not in (*_FUNCTIONS, "class"):
        return None, None
    return "class" if kind == "class" else "function", value.field("body")


def _is_wrapper(callee: SgNode) -> bool:
    start, end = span(callee)
    return end - start < 40 and bool(_WRAPPER.fullmatch(callee.text()))


def _method(node: SgNode, out: Collector) -> None:
    if not (name := node.field("name")) or _is_in_inline_type(node, out):
        return
    first, before = None, node.prev()
    while before and before.kind() in _BEFORE_HEADER:  # TypeScript's grammar has a method's decorators beside it
        first, before = before if before.kind() == "decorator" else first, before.prev()
    key = _key(name, out)
    kind = "constructor" if key == "constructor" else "method"
    out.add(node, name, kind, node.field("body"), name=key, first=first, header=_header(node))


def _is_in_inline_type(node: SgNode, out: Collector) -> bool:
    """Whether it is a member of a type that has no name, as in `options: { force: boolean }`."""
    parent = node.parent()
    return bool(parent and parent.kind() == "object_type" and out.scope.kind != "type")


def _field(node: SgNode, out: Collector) -> None:
    name = node.field("name") or node.field("property")
    if name and out.scope.kind in _TYPES and not _is_in_inline_type(node, out):
        kind, body = _defined(node.field("value"))
        kind = "method" if kind == "function" else kind or "field"
        out.add(node, name, kind, body, name=_key(name, out), header=_header(node))


def _declarator(node: SgNode, out: Collector) -> None:
    name, value = node.field("name"), node.field("value")
    kind, body = _defined(value)
    if not name or (kind is None and out.is_local and not _has_methods(value)):
        return
    if kind is None and value and _IMPORT.match(out.source, span(value)[0]):
        return
    statement = node.parent() or node
    if (outer := statement.parent()) and outer.kind() == "for_statement":
        return
    is_alone = len(statement.named_children()) == 1
    whole = parent_if(statement, _EXPORTS) if is_alone else node
    kind = kind or ("constant" if out.source.startswith("const", span(statement)[0]) else "variable")
    if name.kind() == "identifier":
        out.add(whole, name, kind, body)
        return
    for part in name.named_children():  # const { a, b: c } = ...
        target = part.field("value") or part.field("left") or part
        if target.kind() in ("identifier", "shorthand_property_identifier_pattern"):
            out.add(whole, target, kind, opens=False)


def _has_methods(value: SgNode | None) -> bool:
    return bool(
        value
        and value.kind() == "object"
        and any(one.kind() == "method_definition" or _defined(one.field("value"))[0] for one in value.named_children())
    )


def _assignment(node: SgNode, out: Collector) -> None:
    right = node.field("right")
    kind, body = _defined(right)
    if (kind is None and out.is_local) or not (left := node.field("left")):
        return
    if not _PATH.fullmatch(path := out.text_of(left)):
        return
    whole = parent_if(node, ("assignment_expression", "expression_statement"))
    name_node, prefix = left.field("property") or left, out.scope.prefix
    if whole.kind() != "expression_statement" and (parent := whole.parent()) and parent.kind() == "variable_declarator":
        return  # var app = exports.app = ..., which the declarator has defined
    if exported := _EXPORTED.match(path):
        path, prefix = path[exported.end() :], ""
        if not path:  # module.exports = function name() {}
            value = _unwrapped(right)
            if kind and value and not (right and right.kind() == "assignment_expression"):
                own = value.field("name")
                out.add(whole, own or name_node, kind, body, prefix="")
            return
        if kind is None and _is_only_named(right, out):
            return
    elif path.startswith("this."):
        path = path.removeprefix("this.")
        if out.scope.kind in ("method", "constructor"):
            prefix = "".join(prefix[:-1].rpartition(".")[:2])
        kind = kind and "method"
    elif ".prototype" in path:
        if path.endswith(".prototype"):
            out.enter(node, "variable", prefix + path.removesuffix("prototype"))
            return
        path, kind = path.replace(".prototype.", "."), "method" if kind else "field"
    elif kind == "function" and "." in path:
        kind = "method"
    if kind or exported or ("." in path and _has_methods(right)):
        is_chain = right and right.kind() == "assignment_expression"
        out.add(whole, name_node, kind or "variable", body, name=path, prefix=prefix, opens=not is_chain)


def _is_only_named(value: SgNode | None, out: Collector) -> bool:
    """Whether an exported value is defined elsewhere, as in `exports.parse = parse`."""
    value = _unwrapped(value)
    if not value or value.kind() in ("identifier", "member_expression", "undefined"):
        return True
    start = span(value)[0]
    return out.source.startswith("void 0", start) or bool(_IMPORT.match(out.source, start))


def _pair(node: SgNode, out: Collector) -> None:
    value = node.field("value")
    kind, body = _defined(value)
    if not (key := node.field("key")):
        return
    if kind and not (out.is_local and value and value.kind() == "arrow_function"):  # that is a callback
        out.add(node, key, "method" if kind == "function" else kind, body, name=_key(key, out))
    elif value and value.kind() == "object" and not out.is_local:
        out.enter(node, "variable", f"{out.scope.prefix}{_key(key, out)}.")


def _expression(node: SgNode, out: Collector) -> None:
    """A function or a class as a value. Whatever it is assigned to has been visited already."""
    body, is_class = node.field("body"), node.kind() == "class"
    if body is None:  # the keyword `class`
        return
    kind, name = "class" if is_class else "function", node.field("name")
    outer = parent_if(node, ("parenthesized_expression",)).parent()
    if outer and outer.kind() == "export_statement":
        out.add(outer, name or _default(outer), kind, body, header=_header(outer))
    elif (out.scope.kind in (kind, "method") and _is_value(node, out)) or _is_module_wrapper(node, outer, out):
        return
    elif name:
        out.add(node, name, kind, body)
    else:
        out.enter(node, kind)


def _is_value(node: SgNode, out: Collector) -> bool:
    """Whether the function or class is the very value of the last definition."""
    if not out.found or out.found[-1].end < span(node)[1] or out.found[-1].end != out.scope.end:
        return False
    outer = parent_if(node, _CASTS).parent()
    if outer and outer.kind() == "arguments" and (call := outer.parent()) and _defined(call)[0]:
        return True
    return bool(outer and outer.kind() in _ASSIGNING)


def _is_module_wrapper(node: SgNode, outer: SgNode | None, out: Collector) -> bool:
    """Whether it is called at once, or is the factory of a UMD or AMD module, so that its variables are a module's."""
    if out.is_local or not outer:
        return False
    if outer.kind() == "arguments":
        callee = _unwrapped((outer.parent() or outer).field("function"))
        return bool(callee and (callee.kind() in _FUNCTIONS or out.source.startswith("define(", span(callee)[0])))
    return outer.kind() in ("call_expression", "member_expression")  # the latter for .call(this)


def _default(export: SgNode) -> SgNode | None:
    return next((child for child in export.children() if child.kind() == "default"), None)


def _default_value(node: SgNode, out: Collector) -> None:
    """`export default { ... }` and `export default make(...)`, which have no other name."""
    value = _unwrapped(node.field("value"))
    if value and value.kind() in ("object", "call_expression", "array", "new_expression"):
        out.add(node, _default(node), "constant")


def _enum_members(node: SgNode, out: Collector) -> None:
    for member in node.named_children():
        if member.kind() != "comment":
            name = member.field("name") or member
            out.add(member, name, "constant", name=_key(name, out), opens=False)


def _global(node: SgNode, out: Collector) -> None:
    if body := child_of(node, ("statement_block",)):
        out.add(node, next((child for child in node.children() if child.kind() == "global"), None), "namespace", body)


_ASSIGNING = ("variable_declarator", "assignment_expression", "pair", "field_definition", "public_field_definition")
_VISITORS: dict[str, Visitor] = {
    "function_declaration": _declaration("function"),
    "generator_function_declaration": _declaration("function"),
    "class_declaration": _declaration("class"),
    "method_definition": _method,
    "variable_declarator": _declarator,
    "assignment_expression": _assignment,
    "pair": _pair,
    "export_statement": _default_value,
    "class_static_block": lambda node, out: out.enter(node, "function"),
    **dict.fromkeys((*_FUNCTIONS, "class"), _expression),
}
_JAVASCRIPT: dict[str, Visitor] = {"field_definition": _field}
_TYPESCRIPT: dict[str, Visitor] = {
    "abstract_class_declaration": _declaration("class"),
    "function_signature": _declaration("function"),
    "interface_declaration": _declaration("interface"),
    "type_alias_declaration": _declaration("type"),
    "enum_declaration": _declaration("enum"),
    "internal_module": _declaration("namespace"),
    "module": _declaration("namespace"),
    "ambient_declaration": _global,
    "enum_body": _enum_members,
    "method_signature": _method,
    "abstract_method_signature": _method,
    "public_field_definition": _field,
    "property_signature": _field,
}
