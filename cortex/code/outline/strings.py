"""Where source has strings of several lines, whose white space is data and so must not be indented again."""

from ast_grep_py import SgNode, SgRoot

from cortex.code.nodes import span
from cortex.code.outline.collector import parseable

# Java's text blocks are not here, since the compiler takes their common indentation off.
_KINDS = {
    "python": ("string",),
    "javascript": ("string", "template_string"),
    "typescript": ("string", "template_string"),
    "tsx": ("string", "template_string"),
    "go": ("raw_string_literal",),
    "rust": ("string_literal", "raw_string_literal"),
    "c": ("string_literal",),
    "cpp": ("string_literal", "raw_string_literal"),
    "ruby": ("string", "heredoc_body"),
    "csharp": ("verbatim_string_literal", "interpolated_string_expression"),
    "php": ("string", "encapsed_string", "heredoc", "nowdoc"),
    "kotlin": ("string_literal",),
    "bash": ("string", "raw_string", "heredoc_redirect"),
}
# A member cannot be parsed without something around it.
_CLASS = ("class A {", "\n}")
_AROUND = {"javascript": _CLASS, "typescript": _CLASS, "tsx": _CLASS, "php": ("<?php class A {", "\n}")}


def verbatim_spans(text: str, language: str) -> list[tuple[int, int]]:
    """The offsets of such strings in a definition's source. A docstring is prose, and moves with its code."""
    if language not in _KINDS:
        return []
    before, source = "<?php " if language == "php" else "", parseable(text)
    root = SgRoot(before + source, language).root()
    if language in _AROUND and root.find(kind="ERROR"):
        opening, closing = _AROUND[language]
        if not (member := SgRoot(opening + source + closing, language).root()).find(kind="ERROR"):
            before, root = opening, member
    strings = root.find_all(any=[{"kind": kind} for kind in _KINDS[language]])
    spans = (span(node) for node in strings if "\n" in node.text() and not _is_docstring(node, language))
    return [(start - len(before), end - len(before)) for start, end in spans]


def _is_docstring(node: SgNode, language: str) -> bool:
    parent = node.parent()
    return language == "python" and parent is not None and parent.kind() in ("expression_statement", "block")
