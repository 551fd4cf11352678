"""Java's definitions. A constructor has the name of its class, as in `Cart.Cart`."""

from ast_grep_py import SgNode

from cortex.code.outline.collector import COMMENTS, Collector, Visitor

_KINDS = {
    "class_declaration": "class",
    "interface_declaration": "interface",
    "annotation_type_declaration": "interface",
    "record_declaration": "record",
    "enum_declaration": "enum",
    "enum_constant": "constant",
    "method_declaration": "method",
    "annotation_type_element_declaration": "method",
    "constructor_declaration": "constructor",
    "compact_constructor_declaration": "constructor",
}
_BEFORE_HEADER = ("annotation", "marker_annotation", *COMMENTS)


def collect(out: Collector) -> None:
    out.visit(out.parse(), _VISITORS)


def _header(node: SgNode) -> SgNode | None:
    """The first word after the annotations, which the grammar keeps among the modifiers."""
    for child in node.children():
        for part in child.children() if child.kind() == "modifiers" else [child]:
            if part.kind() not in _BEFORE_HEADER:
                return part
    return None


def _declaration(node: SgNode, out: Collector) -> None:
    out.add(node, node.field("name"), _KINDS[node.kind()], node.field("body"), header=_header(node))


def _fields(node: SgNode, out: Collector) -> None:
    modifiers = node.child(0)
    words = {word.kind() for word in modifiers.children()} if modifiers else set()
    kind = "constant" if node.kind() == "constant_declaration" or {"static", "final"} <= words else "field"
    declarators = node.field_children("declarator")
    for declarator in declarators:
        out.add(node, declarator.field("name"), kind, header=_header(node), opens=len(declarators) == 1)


_VISITORS: dict[str, Visitor] = {
    **dict.fromkeys(_KINDS, _declaration),
    "field_declaration": _fields,
    "constant_declaration": _fields,
}
