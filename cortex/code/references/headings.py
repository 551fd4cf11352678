"""Read the bases that each class of a file names. It runs in a parser process."""

from collections.abc import Iterator

from ast_grep_py import SgNode

from cortex.code.nodes import start_of
from cortex.code.references import grammar
from cortex.code.references.scanning import parse

_SCRIPT_CLASSES = "class_declaration class"
_TYPED_CLASSES = f"{_SCRIPT_CLASSES} abstract_class_declaration interface_declaration"
_CLASSES = {
    "javascript": _SCRIPT_CLASSES,
    "typescript": _TYPED_CLASSES,
    "tsx": _TYPED_CLASSES,
    "java": "class_declaration interface_declaration enum_declaration record_declaration object_creation_expression",
}


def headings(language: str, text: str) -> list[tuple[int, int, list[tuple[str, int]]]]:
    """The fields of each `Heading`."""
    found = []
    for node in parse(text, language).find_all({"rule": {"any": [{"kind": k} for k in _CLASSES[language].split()]}}):
        holder = node.parent()
        is_bound = language != "java" and holder and holder.kind() == "variable_declarator"
        variable = holder.field("name") if holder and is_bound else None
        clauses = [each for each in node.children() if each.kind() in grammar.BASE_LISTS]
        bases = list(_bases([*clauses, *node.field_children("type")]))
        found.append((start_of(node.field("name") or node), start_of(variable) if variable else -1, bases))
    return found


def _bases(nodes: list[SgNode]) -> Iterator[tuple[str, int]]:
    for node in nodes:
        kind = node.kind()
        if kind in grammar.BASE_LISTS or kind == "generic_type":
            yield from _bases(node.children())
        elif kind in ("member_expression", "nested_type_identifier"):
            yield from _bases(node.children()[-1:])
        elif node.is_named() and kind != "type_arguments" and not kind.endswith("comment"):
            yield node.text() if node.is_leaf() else "", start_of(node)
