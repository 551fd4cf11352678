"""Syntax errors in the languages with braces, by tree-sitter's grammars.

A grammar lags behind its language. So a text that it rejects is parsed again with the valid forms that it does not know
rewritten, line for line, and only what is still rejected counts. For a dialect that is far from the grammar, only
brackets and quotes are checked.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ast_grep_py import SgNode, SgRoot

from cortex.code.nodes import start_of
from cortex.code.syntax_errors import c_rules, leniency
from cortex.code.syntax_errors.grammar_gaps import is_dialect, rewritings
from cortex.code.syntax_errors.screen import Problem
from cortex.code.syntax_errors.tokens import Token, bracket_problems, quote_problems, tokenize
from cortex_prompts import render

_MAX_ERRORS = 100
_MAY_BE_EMPTY = frozenset(
    (
        *("program", "source_file", "translation_unit"),
        *("string_content", "raw_string_content", "raw_string_literal_content", "doc_comment"),
    )
)
_OPERATORS = frozenset(("=", "+", "-", "*", "/", "&&", "||", "==", "+="))
_STATEMENTS = frozenset(("const", "let", "var", "func", "type", "export", "return", "}"))
_JSX = re.compile(r"</[\w.]*>|/>")


def is_accepted(text: str, language: str) -> bool:
    root = _parsed(text, language)
    return not _errors(root, language) and not leniency.problems(root, language)


def lost_semicolon(text: str, old: str, language: str) -> Problem | None:
    """In C and C++, an edit is further evidence: it took a semicolon away, and the parser misses that."""
    if (problem := next(c_rules.lost_semicolons(text, old), None)) is None:
        return None
    now, before = (len(_errors(_parsed(one, language), language)) for one in (text, old))
    return problem if now > before else None


def problems(text: str, language: str) -> Iterator[Problem]:
    if not (errors := _errors(root := _parsed(text, language), language)):
        yield from leniency.problems(root, language)
        return
    if language in ("c", "cpp"):
        yield from c_rules.problems(text)
        return
    tokens, lines = tokenize(text, language), text.split("\n")
    # The text between JSX tags may hold lone quotes and parentheses.
    has_jsx = language in ("javascript", "tsx") and _JSX.search(text)
    if is_dialect(text, language):
        yield from [] if has_jsx else quote_problems(tokens)
        yield from bracket_problems(tokens, lines, "{" if has_jsx else "([{")
        for token, after in pairwise(tokens):
            if token.text == "=" and after.text == ";" and language != "rust":  # a macro may take that
                yield Problem(token.line, render("syntax.missing_operand", token="="))
        return
    # Types in JavaScript are Flow's, which are mostly written like TypeScript's.
    for grammar in (language, "tsx") if language == "javascript" else (language,):
        for rewritten in rewritings(text, grammar):
            if not (others := _errors(_parsed(rewritten, grammar), grammar)):
                return
            # The valid forms are gone from the reading that gets furthest.
            errors = max(errors, others, key=lambda nodes: (nodes[0].range().start.line, -len(nodes)))
    found = [_described(node, tokens) for node in errors[:_MAX_ERRORS]]
    first = min(found[0].line, found[0].reach)
    quotes = [one for one in quote_problems(tokens) if not has_jsx or first <= one.line <= found[0].line + 1]
    yield from quotes[:1] or bracket_problems(tokens, lines)
    yield from found


def _parsed(text: str, language: str) -> SgNode:
    return SgRoot(text + "\n", language).root()


def _errors(root: SgNode, language: str) -> list[SgNode]:
    """The outermost ERROR nodes and the MISSING ones. ast-grep shows the latter only as nodes without text."""
    nodes = root.find_all({"rule": {"any": [{"kind": "ERROR"}, {"regex": "^$"}]}})
    errors, end = [], -1
    for node in nodes:
        if node.kind() not in _MAY_BE_EMPTY and start_of(node) >= end and not _is_in_macro(node, language):
            errors.append(node)
            end = node.range().end.index
    return errors


def _is_in_macro(node: SgNode, language: str) -> bool:
    """A Rust macro takes any tokens, as long as its brackets are balanced."""
    if language != "rust" or (parent := node.parent()) is None or re.search(r"""[][(){}"]|^$""", node.text()):
        return False
    return parent.kind().startswith("token_")


def _described(node: SgNode, tokens: Sequence[Token]) -> Problem:
    start, end = node.range().start.line + 1, node.range().end.line + 1
    at = bisect_left(tokens, start, key=lambda token: token.line)
    previous, is_code = tokens[at - 1] if at else None, at < len(tokens) and tokens[at].line == start
    if previous and previous.text in _OPERATORS and is_code and tokens[at].text in _STATEMENTS:
        return Problem(previous.line, render("syntax.missing_operand", token=previous.text), end)
    if previous and not is_code:  # the parser puts what is missing after any comments
        start = previous.line
    if node.kind() != "ERROR":
        missing = render("syntax.missing_value") if node.is_named() else render("syntax.missing", token=node.kind())
        return Problem(start, missing, end)
    if end - start > 1 and (inner := next((one for one in node.find_all(kind="ERROR") if one != node), None)):
        return _described(inner, tokens)._replace(reach=end)
    return Problem(start, render("syntax.invalid"), end)
