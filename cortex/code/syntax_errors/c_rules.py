"""Syntax errors in C and C++ that no macro and no preprocessor branch would explain.

tree-sitter fails on much valid code in these languages, so its word is not enough. These rules look at tokens, and know
the usual slips: a missing bracket, quote, operand or semicolon. A word may be a macro that stands for anything, and the
arguments of a call may be a macro's, so each rule rests on keywords, literals and punctuation.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cortex.code.syntax_errors.screen import Problem
from cortex.code.syntax_errors.tokens import CLOSERS, Token, bracket_problems, indentation, quote_problems, tokenize
from cortex_prompts import render

_CONDITIONAL = re.compile(r"#\s*(if|el|endif)(\s+(?:0|false)\s*(?:$|/[/*]))?")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)([\s\S]*)")
_OBJECTIVE_C = re.compile(r"^\s*(@(interface|protocol|implementation|class)|#import)\b", re.MULTILINE)
_ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "|=", "&=", "^=", "<<=", ">>="))
_BINARY = _ASSIGNMENTS | {"+", "-", "/", "%", "|", "||", "==", "!=", "<=", "<", "?", ".", "->"}
_NEVER_FIRST = frozenset((";", ")", "]", ",", "}", "=", "/", "%", "==", "!=", "||", "?"))  # of an operand
_JUMPS = frozenset(("return", "break", "continue", "goto", "throw"))
_STATEMENTS = _JUMPS | {"if", "for", "while", "do", "switch", "else", "case"}
_TYPES = frozenset(("int", "char", "long", "short", "float", "double", "unsigned", "bool", "size_t", "void", "auto"))
_RECORDS = frozenset(("struct", "class", "enum", "union"))
_SPECIFIERS = frozenset(("static", "inline", "const", "constexpr", "consteval", "virtual", "explicit", "friend"))
_SCOPES = _RECORDS | {"namespace", "extern"}
_CONTINUATIONS = frozenset(("const", "noexcept", "requires", "override", "final", "try", "throw", "asm", "and", "or"))
_DECLARATIONS = _TYPES | _RECORDS | {"typedef", "template", "namespace", "using", "extern", "}"}


def problems(text: str) -> Iterator[Problem]:
    every, lines = tokenize(text, "c"), text.split("\n")
    macros = {found[1]: found[2] for one in every if one.kind == "directive" and (found := _DEFINITION.match(one.text))}
    branches = _branches(every)
    live = sorted((token for branch in branches for token in branch), key=lambda token: token.line)
    # A branch that is never compiled may hold prose, with apostrophes.
    yield from quote_problems([token for token in live if token.text != "'" or lines[token.line - 1].endswith(";")])
    yield from _unbalanced(branches, lines, macros)
    yield from _unclosed_conditionals(every, len(lines))
    if not _OBJECTIVE_C.search(text):
        slips: set[Problem] = set()
        for tokens in (_configured(every, first=True), _configured(every, first=False)):
            slips.update(_missing_operands(tokens), _missing_semicolons(tokens, lines, set(macros)))
        yield from sorted(slips)


def lost_semicolons(text: str, old: str) -> Iterator[Problem]:
    """The lines that an edit left as they were but for their semicolon, unless they may be a macro's call."""
    lines = text.split("\n")
    ends = {token.line: token for token in _configured(tokenize(text, "c"), first=True)}
    old_lines = set(old.split("\n"))
    gone = old_lines.difference(lines)
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        if f"{line};" in gone and line not in old_lines and number in ends and ends[number].kind != "directive":
            is_macro = (call := re.fullmatch(r"\s*(\w+)\s*(\(.*)?", line)) and not _is_plain(call[1])
            if not is_macro and (following in old_lines or not following) and following.strip() != "{":
                yield Problem(number, render("syntax.missing", token=";"))


def _configured(tokens: Sequence[Token], first: bool) -> list[Token]:
    """What the compiler sees if each `#if` takes its first branch, or else if each takes its second."""
    kept = []
    branches: list[int] = []  # for each open `#if`, the branches still to skip; below 0 after the one that is taken
    for token in tokens:
        if token.kind == "directive" and (found := _CONDITIONAL.match(token.text)):
            if found[1] == "if":
                branches.append(0 if first and not found[2] else 1)
            elif branches and found[1] == "el":
                branches[-1] -= 1
            else:
                del branches[-1:]
        if not any(branches):
            kept.append(token)
    return kept


def _branches(tokens: Sequence[Token]) -> list[list[Token]]:
    """The tokens outside any `#if`, then those of each branch without its inner ones. `#if 0` is left out."""
    branches: list[list[Token]] = [[]]
    opened = [(branches[0], True)]  # with whether the branch can be compiled
    for token in tokens:
        if token.kind != "directive":
            opened[-1][0].append(token)
        elif found := _CONDITIONAL.match(token.text):
            if found[1] != "if" and len(opened) > 1:
                opened.pop()
            if found[1] != "endif":
                opened.append(([], opened[-1][1] and not found[2]))
                branches += [opened[-1][0]] if opened[-1][1] else []
    return branches


def _unbalanced(branches: list[list[Token]], lines: Sequence[str], macros: dict[str, str]) -> Iterator[Problem]:
    """A branch may hold half a pair of brackets, but then another has the other half. So may a macro."""
    used = {token.text for branch in branches for token in branch}.intersection(macros)
    bodies = [tokenize(macros[name].replace("#", " "), "c") for name in used]
    for kind in CLOSERS:
        uneven = [branch for branch in branches if _depth(branch, kind)]
        if uneven and not any(_depth(body, kind) for body in bodies):
            depths = [_depth(branch, kind) for branch in uneven]
            if min(depths) > 0 or max(depths) < 0:
                yield from bracket_problems(uneven[0], lines, kind)


def _unclosed_conditionals(tokens: Sequence[Token], last_line: int) -> Iterator[Problem]:
    opened = []
    for token in tokens:
        if token.kind == "directive" and (found := _CONDITIONAL.match(token.text)):
            if found[1] == "if":
                opened.append(token.line)
            elif found[1] == "endif":
                del opened[-1:]
    if opened:
        yield Problem(opened[-1], render("syntax.unclosed_if"), last_line)


def _depth(tokens: Sequence[Token], kind: str) -> int:
    return sum((token.text == kind) - (token.text == CLOSERS[kind]) for token in tokens)


def _missing_operands(tokens: Sequence[Token]) -> Iterator[Problem]:
    in_call: list[bool] = []  # for each open bracket, whether it may lie in a macro's arguments
    may_name_type = False  # in this statement, so that a star may come last
    for (before, token), after in zip(pairwise(tokens), tokens[2:], strict=False):
        if token.text in CLOSERS:
            is_call = token.text == "(" and before.kind == "word" and before.text not in _STATEMENTS
            in_call.append(any(in_call[-1:]) or (is_call and not before.text.islower()))
        elif token.text in (")", "]", "}"):
            del in_call[-1:]
        may_name_type = before.text in ("using", "->", "operator", "friend") or (may_name_type and before.text != ";")
        is_qualifier = token.text == "&&" and before.text in (")", "const", "volatile")  # of a method
        is_value = before.kind == "number" or (after.text == ";" and not may_name_type and not is_qualifier)
        is_binary = token.text in _BINARY or (token.text in ("*", "&&") and is_value)
        follows_operand = before.kind in ("word", "number", "string") or before.text in (")", "]")
        is_name = before.text == "operator" or (before.text, token.text) == ("]", "->")
        if is_binary and follows_operand and not is_name and after.text in _NEVER_FIRST and not any(in_call[-1:]):
            yield Problem(token.line, render("syntax.missing_operand", token=token.text), after.line)
        elif not any(in_call[-1:]) and (before.text, token.text, after.text) == ("<", "<", ";"):
            yield Problem(token.line, render("syntax.missing_operand", token="<<"), after.line)
        elif not any(in_call[-1:]) and _are_misplaced(token, after):
            yield Problem(after.line, render("syntax.unexpected", token=after.text[:20]), token.line)


def _are_misplaced(token: Token, after: Token) -> bool:
    """Two tokens of a line that never follow each other."""
    if token.line != after.line:
        return False
    if token.text in ("if", "while", "switch", "for") and after.kind == "word":
        return _is_plain(after.text) and after.text not in ("constexpr", "consteval", "not", "each", "co_await")
    return (token.kind, after.kind) in (("number", "number"), ("string", "number")) or token.text == after.text == "="


def _missing_semicolons(tokens: Sequence[Token], lines: Sequence[str], macros: set[str]) -> Iterator[Problem]:
    statement: list[Token] = []  # its tokens so far, without what is inside brackets
    outer: list[list[Token]] = []
    for token, after in pairwise([*tokens, Token("word", "typedef", len(lines) + 1)]):
        if token.text in CLOSERS:
            outer.append([*statement, token])
            statement = []
            continue
        if token.text in (")", "]", "}") and outer:
            statement = outer.pop()
        statement.append(token)
        if token.kind == "directive" or token.text in (";", "else", "do") or _ends_head(statement):
            statement = []
        elif (after.line > token.line or after.text == "}") and _lacks_semicolon(statement, after, outer, lines):
            if macros.isdisjoint((statement[0].text, after.text)):
                yield Problem(token.line, render("syntax.missing", token=";"))
            statement = []
        elif token.text == "}" and not _is_value(statement):
            statement = []


def _ends_head(statement: Sequence[Token]) -> bool:
    """Whether this is all of an `if (...)` or a label, so that a statement begins next."""
    first, last = statement[0].text, statement[-1].text
    if last == ":":
        return first == "case" or (len(statement) == 2 and first not in _RECORDS)
    return last == ")" and first in ("if", "for", "while", "switch")


def _is_value(statement: Sequence[Token]) -> bool:
    words = [token.text for token in statement]
    has_assignment = not _ASSIGNMENTS.isdisjoint(words) and "operator" not in words and "template" not in words
    return words[0] in _JUMPS or has_assignment


def _lacks_semicolon(
    statement: Sequence[Token], after: Token, outer: Sequence[Sequence[Token]], lines: Sequence[str]
) -> bool:
    """`statement` ends a line or a block, and `after` comes next. `outer` has what precedes each open bracket."""
    words, last = [token.text for token in statement], statement[-1]
    if (after.kind != "word" and after.text != "}") or after.text in _CONTINUATIONS or _is_in_list(words, outer):
        return False
    if last.text == "}" and not _is_value(statement):
        head = words[1:] if words[0] == "typedef" else words
        is_initialized = head[0] in _TYPES and statement[0].line == last.line
        return (head[0] in _RECORDS or is_initialized) and "(" not in head and after.text in _DECLARATIONS
    name = statement[-3] if last.text == ")" and len(words) > 2 else last
    is_constant = name is last and len(words) > 1 and (words[-2] in _BINARY or words[-2] == "return")
    is_macro = any(
        one.kind == "word" and not _is_plain(one.text) for one in ((after,) if is_constant else (name, after))
    )
    first, following = lines[statement[0].line - 1], lines[min(after.line, len(lines)) - 1]
    is_continued = after.line <= len(lines) and indentation(following) > indentation(first)
    if is_macro or is_continued or (last.kind == "mark" and last.text not in (")", "]", "}", "++", "--")):
        return False
    if _is_value(statement) or last.text in ("++", "--"):
        return True
    if (
        words[0] == "template"
        or name.kind == "number"
        or name.text in _DECLARATIONS | _SPECIFIERS
        or words.count("(") > 1
    ):
        return False
    if words[0] == "(" or words[-3:-1] == [">", "::"]:  # a long type, whose variable is on the next line
        return False
    if any(map(_begins_function, outer)):
        return len(words) > 1 and (name.kind in ("word", "string") or last.text == "]") and _is_plain(words[0])
    # A declaration. In an old-style definition, the parameters' types follow their names, and a body follows them.
    is_old_style = last.text == ")" and after.line == last.line + 1 and re.search(r"\(\w+(, *\w+)*\)", first)
    begins_next = after.text in _DECLARATIONS and after.line <= len(lines)
    return statement.index(name) > 0 and begins_next and not is_old_style


def _is_in_list(words: Sequence[str], outer: Sequence[Sequence[Token]]) -> bool:
    """Whether these words stand where no semicolon is due: in arguments, an initializer, an enum or a requirement."""
    if words[0] in (".", "[") or ("," in words and words[0] not in _TYPES):
        return True
    if any(head[-1].text != "{" or any(token.text in ("enum", "requires") for token in head) for head in outer):
        return True
    while len(outer) > 1 and len(outer[-1]) == 1 and outer[-1][0].line == outer[-2][-1].line:  # as in `T{{`
        outer = outer[:-1]
    # Braces straight after a name, a bracket or an equals sign hold values, unless they begin a record or a namespace.
    head = [token.text for token in outer[-1]] if outer else []
    is_scope = not _SCOPES.isdisjoint(head) and "=" not in head
    return len(head) > 1 and not is_scope and not _begins_function(outer[-1])


def _begins_function(head: Sequence[Token]) -> bool:
    words = [token.text for token in head]
    return len(words) > 1 and words[-2] in (")", "const", "override", "noexcept") and "namespace" not in words


def _is_plain(name: str) -> bool:
    """Whether a name is written as a variable's or a function's, and not as a macro's."""
    return name == "NULL" or not re.search(r"^_|[A-Z]{2}[A-Z_0-9]*$|^[A-Z]([A-Z_0-9]|$)|_[A-Z]", name)
