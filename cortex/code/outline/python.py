"""Python's definitions: classes, functions, type aliases, and the variables of modules and classes."""

from ast_grep_py import SgNode

from cortex.code.nodes import parent_if, span, start_of
from cortex.code.outline.collector import Collector, Visitor, variable_kind

_UNPACKING = ("pattern_list", "tuple_pattern", "list_pattern")


def collect(out: Collector) -> None:
    out.visit(out.parse(), _VISITORS)


def _decorated(node: SgNode, out: Collector) -> None:
    if definition := node.field("definition"):
        _definition(definition, out, node)


def _definition(node: SgNode, out: Collector, first: SgNode | None = None) -> None:
    if out.found and out.found[-1].header_start == start_of(node):
        return  # it has decorators, and was added with them
    kind = "class" if node.kind() == "class_definition" else "method" if out.scope.kind == "class" else "function"
    *_, colon, _ = children = node.children()
    if colon.kind() != ":":  # a comment follows it
        colon = next((child for child in children if child.kind() == ":"), colon)
    out.add(node, node.field("name"), kind, colon, first=first)


def _assignment(node: SgNode, out: Collector) -> None:
    if out.is_local or not (left := node.field("left")):
        return
    statement = parent_if(node, ("assignment",))  # a = b = 1
    for target in left.named_children() if left.kind() in _UNPACKING else [left]:
        if target.kind() == "identifier":
            kind = "field" if out.scope.kind == "class" else variable_kind(out.text_of(target))
            out.add(statement, target, kind, opens=False)


def _alias(node: SgNode, out: Collector) -> None:
    left = node.field("left")
    # The grammar also reads `type(x).y = 1` as an alias.
    if left and (name := left.find(kind="identifier")) and span(name)[0] == span(left)[0]:
        out.add(node, name, "type")


_VISITORS: dict[str, Visitor] = {
    "decorated_definition": _decorated,
    "function_definition": _definition,
    "class_definition": _definition,
    "assignment": _assignment,
    "type_alias_statement": _alias,
}
