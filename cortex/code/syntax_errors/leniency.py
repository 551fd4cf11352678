"""Usual slips that tree-sitter's grammars accept, and the languages' own parsers do not."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from ast_grep_py import Rule, SgNode

from cortex.code.syntax_errors.screen import Problem
from cortex_prompts import render

_FUNCTIONS = frozenset(
    (
        *("function_declaration", "function_expression", "arrow_function", "method_definition"),
        *("generator_function", "generator_function_declaration"),
    )
)


def problems(root: SgNode, language: str) -> list[Problem]:
    """For a tree without errors."""
    text, checks = root.text(), _CHECKS.get(language, {})
    if not (rules := [Rule(kind=kind) for kind, (sign, _) in checks.items() if re.search(sign, text)]):
        return []
    return sorted(problem for node in root.find_all(any=rules) for problem in checks[node.kind()][1](node))


def _line(node: SgNode) -> int:
    return node.range().start.line + 1


def _parts(node: SgNode) -> list[SgNode]:
    return [child for child in node.children() if child.kind() != "comment"]


def _lone_try(node: SgNode) -> Iterator[Problem]:
    if not (node.field("handler") or node.field("finalizer")):
        yield Problem(_line(node), render("syntax.lone_try"), node.range().end.line + 1)


def _double_comma(node: SgNode) -> Iterator[Problem]:
    for first, second in pairwise(_parts(node)):
        if first.kind() == second.kind() == ",":
            yield Problem(_line(second), render("syntax.unexpected", token=","))


def _await_without_async(node: SgNode) -> Iterator[Problem]:
    """A method's computed name and its decorators lie outside its body, and belong to the function around it."""
    if not re.match(r"await +\w", node.text()):  # `await (x)` may call a function
        return
    for inner, outer in pairwise([node, *node.ancestors()]):
        if outer.kind() in _FUNCTIONS and outer.field("body") == inner:
            if all(child.kind() != "async" for child in outer.children()):
                yield Problem(_line(node), render("syntax.await"), _line(outer))
            return


def _unlike_tags(node: SgNode) -> Iterator[Problem]:
    first, *_, last = node.children()
    opened, closed = ("".join(name.text().split()) if (name := tag.field("name")) else "" for tag in (first, last))
    if opened != closed:
        yield Problem(_line(last), render("syntax.unlike_tags", opened=opened, closed=closed), _line(first))


def _no_last_comma(node: SgNode) -> Iterator[Problem]:
    """Go reads a semicolon at the end of that line."""
    *_, last, closer = _parts(node)
    if last.kind() not in (",", "(", "{") and (line := last.range().end.line + 1) < _line(closer):
        yield Problem(line, render("syntax.missing", token=","), _line(closer))


def _outside_function(node: SgNode) -> Iterator[Problem]:
    for child in _parts(node):
        if child.kind() == "block":
            yield Problem(_line(child), render("syntax.unexpected", token="{"), max(_line(child) - 1, 1))
        elif child.kind().endswith("_statement") or child.kind() == "short_var_declaration":
            yield Problem(_line(child), render("syntax.outside_function"))


# For each kind of node: a pattern that a text with the slip matches, which spares most edits the search, and the check.
_Checks = dict[str, tuple[str, Callable[[SgNode], Iterator[Problem]]]]
_SCRIPT: _Checks = {
    "try_statement": ("try", _lone_try),
    "await_expression": ("await", _await_without_async),
    **dict.fromkeys(("arguments", "object"), (r",\s*,", _double_comma)),
}
_JSX: _Checks = {**_SCRIPT, "jsx_element": ("</", _unlike_tags)}
_CHECKS: dict[str, _Checks] = {
    "javascript": _JSX,
    "typescript": _SCRIPT,
    "tsx": _JSX,
    "go": {
        "source_file": (r"\n(?!(?:func|type|var|const|import|package)\b)[\w{]", _outside_function),
        **dict.fromkeys(("argument_list", "parameter_list"), (r"[^,(\s][ \t]*\n\s*\)", _no_last_comma)),
        "literal_value": (r"[\w\]]\{", _no_last_comma),
    },
}
