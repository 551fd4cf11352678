"""Languages whose types and functions a table of node kinds finds."""

from ast_grep_py import SgNode

from cortex.code.nodes import child_of
from cortex.code.outline.collector import Collector

_KINDS = {
    "ruby": {"class": "class", "module": "module", "method": "function", "singleton_method": "function"},
    "csharp": {
        "namespace_declaration": "namespace",
        "class_declaration": "class",
        "struct_declaration": "struct",
        "record_declaration": "record",
        "interface_declaration": "interface",
        "enum_declaration": "enum",
        "method_declaration": "function",
        "local_function_statement": "function",
        "constructor_declaration": "constructor",
        "property_declaration": "field",
    },
    "php": {
        "class_declaration": "class",
        "interface_declaration": "interface",
        "trait_declaration": "trait",
        "enum_declaration": "enum",
        "function_definition": "function",
        "method_declaration": "function",
    },
    "kotlin": {"class_declaration": "class", "object_declaration": "class", "function_declaration": "function"},
    "swift": {
        "class_declaration": "class",
        "protocol_declaration": "interface",
        "function_declaration": "function",
        "protocol_function_declaration": "function",
        "init_declaration": "constructor",
    },
    "bash": {"function_definition": "function"},
}
_NAMES = ("type_identifier", "simple_identifier", "identifier")
_BODIES = ("class_body", "enum_class_body", "function_body", "accessor_list")
_TYPES = ("class", "struct", "record", "interface", "trait", "enum", "module")


def collect(out: Collector) -> None:
    out.visit(out.parse(), dict.fromkeys(_KINDS[out.language], _definition))


def _definition(node: SgNode, out: Collector) -> None:
    kind = _KINDS[out.language][node.kind()]
    if kind == "function" and out.scope.kind in _TYPES:
        kind = "method"
    if name := node.field("name") or child_of(node, _NAMES):
        header = next((child for child in node.children() if child.kind() not in ("attribute_list", "comment")), None)
        body = node.field("body") or child_of(node, _BODIES)
        out.add(node, name, kind, body, name=out.text_of(name).replace("::", "."), header=header)
