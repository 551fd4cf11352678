"""Rust's definitions. An `impl` block has the name of its type, which so qualifies the block's methods."""

import re

from ast_grep_py import SgNode

from cortex.code.nodes import span
from cortex.code.outline.collector import COMMENTS, Collector, Visitor

_KINDS = {
    "function_item": "function",
    "function_signature_item": "function",
    "struct_item": "struct",
    "union_item": "union",
    "enum_item": "enum",
    "enum_variant": "variant",
    "field_declaration": "field",
    "trait_item": "trait",
    "mod_item": "module",
    "type_item": "type",
    "associated_type": "type",
    "const_item": "constant",
    "static_item": "variable",
    "macro_definition": "macro",
}
# A macro such as `cfg_io! { ... }` that wraps items. The grammar would take them for mere tokens.
_ITEM_MACRO = re.compile(
    r"^([ \t]*)(\w+! *\{)\s*\n(?=\s*(?:///|#!?\[|(?:pub|impl|fn|mod|use|struct|enum|trait|unsafe|async)\b))", re.M
)


def collect(out: Collector) -> None:
    # `extern {` has a body of items too, and no name.
    out.source = _ITEM_MACRO.sub(_as_extern_block, out.source)
    out.visit(out.parse(), _VISITORS)


def _as_extern_block(found: re.Match[str]) -> str:
    return found[0].replace(found[2], "extern{".ljust(len(found[2])), 1) if len(found[2]) >= 7 else found[0]


def _first_attribute(node: SgNode) -> SgNode | None:
    first, before = None, node.prev()
    while before and ((kind := before.kind()) == "attribute_item" or kind in COMMENTS):
        first, before = before if kind == "attribute_item" else first, before.prev()
    return first


def _item(node: SgNode, out: Collector) -> None:
    kind, name, body = _KINDS[node.kind()], node.field("name"), node.field("body")
    if kind == "function" and out.scope.kind in ("impl", "trait"):
        kind = "method"
    elif kind == "macro":
        body = name and name.next()
    elif body and body.kind() == "ordered_field_declaration_list":  # the fields of a tuple are part of the signature
        body = None
    if name and name.text() != "_":
        out.add(node, name, kind, body, first=_first_attribute(node))


def _impl(node: SgNode, out: Collector) -> None:
    if not (name := node.field("type")):
        return
    while inner := name.field("type") or name.field("name"):  # &'a mut shop::Cart<T>
        name = inner
    start, end = span(name)
    spelled = " ".join(out.text[start:end].split())
    out.add(node, name, "impl", node.field("body"), name=spelled, first=_first_attribute(node))


_VISITORS: dict[str, Visitor] = {**dict.fromkeys(_KINDS, _item), "impl_item": _impl}
