"""Go's definitions. A method is qualified by its receiver's type."""

from ast_grep_py import SgNode

from cortex.code.outline.collector import Collector, Visitor, named

_TYPE_KINDS = {"struct_type": "struct", "interface_type": "interface"}


def collect(out: Collector) -> None:
    out.visit(out.parse(), _VISITORS)


def _method(node: SgNode, out: Collector) -> None:
    receiver = node.field("receiver")
    owner = receiver and receiver.find(kind="type_identifier")
    prefix = f"{out.text_of(owner)}." if owner else ""
    out.add(node, node.field("name"), "method", node.field("body"), prefix=prefix)


def _whole(spec: SgNode) -> SgNode:
    """The declaration with its keyword, unless it is a group in parentheses."""
    parent = spec.parent()
    keyword = spec.prev()
    return parent if parent and keyword and keyword.kind() in ("type", "const", "var") else spec


def _type(node: SgNode, out: Collector) -> None:
    value = node.field("type")
    kind = _TYPE_KINDS.get(value.kind(), "type") if value else "type"
    out.add(_whole(node), node.field("name"), kind, value.child(1) if value and kind != "type" else None)


def _names(node: SgNode, out: Collector, kind: str, whole: SgNode) -> None:
    for name in node.field_children("name"):
        if name.is_named() and name.text() != "_":
            out.add(whole, name, kind, opens=False)
    out.enter(node, "function")  # the fields of a struct without a name are not listed


def _value(node: SgNode, out: Collector) -> None:
    if not out.is_local:
        _names(node, out, "constant" if node.kind() == "const_spec" else "variable", _whole(node))


def _field(node: SgNode, out: Collector) -> None:
    if out.scope.kind == "struct":
        _names(node, out, "field", node)


def _interface_method(node: SgNode, out: Collector) -> None:
    if out.scope.kind == "interface":
        out.add(node, node.field("name"), "method")


_VISITORS: dict[str, Visitor] = {
    "function_declaration": named("function"),
    "method_declaration": _method,
    "type_spec": _type,
    "type_alias": _type,
    "const_spec": _value,
    "var_spec": _value,
    "field_declaration": _field,
    "method_elem": _interface_method,
}
