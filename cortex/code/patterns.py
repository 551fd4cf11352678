"""Structural patterns: read one in a language, and find its matches in source text. It runs in a parser process.

ast-grep does the matching. By itself it parses a pattern as a whole file, where `f($A)` is a macro's type in C and
`fmt.Println($A)` a conversion in Go, and it accepts a pattern with syntax errors, which then matches nothing. So each
pattern is tried in a few surroundings, and ast-grep is given the first in which it is one node without errors.
"""

import functools
import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from ast_grep_py import SgNode, SgRoot

from cortex.code.nodes import descendants, span

_METAVARIABLE = re.compile(r"(?:\${1,3}[A-Z_][A-Z0-9_]*|\$\$\$)(?![\w$])")
_PLACEHOLDER = re.compile(r"(µ{1,3})([A-Z_][A-Z0-9_]*)")  # a metavariable as an identifier of every language
_ONE_ARGUMENT = re.compile(rf".+\(\s*{_PLACEHOLDER.pattern}\s*\)", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
UNNAMED = "UNNAMED__"  # with a number, the name that each bare `$$$` gets
_MAX_LEADING = 16  # items that `$$$A` can stand for in `f($$$A, $B)`
_MAX_OPTIONAL = 4  # lists in one pattern whose comma may be missing
_MAX_RECOVERED = 20  # metavariables that are tried as the cause of a syntax error

# The pattern stands at `…`. What follows it up to a `¦` may become part of its node, as a missing semicolon does.
_CLAUSES = ("try {} …", "switch (_) { …\n}", "… { $$$_ }¦")
_JAVASCRIPT = ("…", "(…)", "try {} …", "({…})", "class _ { …\n}", *_CLAUSES[1:], "<_ … />")
_PYTHON = ("…", "… $$$_¦", "…: $$$_¦")
_C = ("(…);", "…", "…;¦", "void _() { …\n}", "struct _ { …;¦ };", *_CLAUSES)
_SURROUNDINGS = {
    "python": (
        *_PYTHON,
        "{…}",
        "_(…)",
        *(statement + clause for statement in ("try: pass\n", "if _: pass\n") for clause in _PYTHON),
        "…\nclass _: _",
    ),
    "javascript": _JAVASCRIPT,
    "typescript": (*_JAVASCRIPT, "interface _ { …\n}"),
    "tsx": (*_JAVASCRIPT, "interface _ { …\n}"),
    "go": ("func _() {\n…\n}", "…\n", "var _ = _{…}\n", "func _() {\n… { $$$_ }¦\n}", "func _() { switch {\n…\n}}"),
    "rust": ("…", "…;¦", "fn _() { …\n}", "… { $$$_ }¦", "match _ { … }", "struct _ { … }"),
    "java": ("…;¦", "class _ { …\n}", "… class _ {}", *_CLAUSES),
    "c": _C,
    "cpp": _C,
}
# A name such as `std::vector<$T>` is a different node as a type than as a value, and both are meant.
_NAME = re.compile(r"[\w$][\w$.:]*(<.*>)?")
_AS_TYPE = {
    **dict.fromkeys(("typescript", "tsx"), "let _: …"),
    **dict.fromkeys(("java", "c", "cpp"), "… _;"),
    "go": "var _ …\n",
    "rust": "const _: … = 0;",
}


class Capture(NamedTuple):
    """Where a metavariable matched. Offsets count characters."""

    start: int
    end: int
    is_list: bool = False
    ends_in_comma: bool = False  # comments aside
    ends_in_comment: bool = False
    is_generator: bool = False  # in Python; its parentheses are those of the call too, if it is the only argument


class Found(NamedTuple):
    start: int
    end: int
    captures: dict[str, Capture]


class Pattern(NamedTuple):
    """A pattern as one language reads it."""

    language: str
    config: Any  # for ast-grep
    node: SgNode
    end: int  # of the pattern's own text within the node's
    names: dict[str, bool]  # whether each metavariable is a list
    words: frozenset[str]  # that every match contains
    has_wildcard: bool  # a metavariable that captures nothing, as `$_`


class _Reading(NamedTuple):
    context: str
    node: SgNode
    end: int


def is_only_metavariables(text: str) -> bool:
    return not _METAVARIABLE.sub("", text).strip()


@functools.lru_cache(maxsize=64)
def compile_pattern(text: str, language: str) -> Pattern | None:
    """None if the text is not one node in this language."""
    numbers = itertools.count()
    text = _METAVARIABLE.sub(lambda found: f"$$${UNNAMED}{next(numbers)}" if found[0] == "$$$" else found[0], text)
    text = textwrap.dedent(text.replace("\r\n", "\n")).strip()
    readings = list(_readings(text, language))
    if not readings:
        return None
    first = readings[0]
    config = _config(readings)
    try:
        SgRoot("", language).root().find(config)
    except RuntimeError:
        return None
    leaves = [node.text() for node in descendants(first.node) if node.is_leaf() and not _is_comment(node)]
    placeholders = filter(None, map(_PLACEHOLDER.fullmatch, leaves))
    names = {found[2]: len(found[1]) == 3 for found in placeholders if not found[2].startswith("_")}
    words = re.findall(r"\w+", _PLACEHOLDER.sub(" ", " ".join(leaves)), re.ASCII)
    return Pattern(language, config, first.node, first.end, names, frozenset(words), "$_" in text)


def _readings(text: str, language: str) -> Iterator[_Reading]:
    def read(spelling: str) -> _Reading | None:
        return next(filter(None, (_read(spelling, language, around) for around in _SURROUNDINGS[language])), None)

    if first := read(text):
        yield first
        others = map(read, itertools.chain(_variants(text), _requoted(text, language)))
        yield from (other for other in others if other and other.node.kind() == first.node.kind())
    if language == "python" and re.match(r"[\w$]+=\S", text) and (as_keyword := _read(text, language, "_(…)")):
        yield as_keyword
    may_be_type = language in _AS_TYPE and (not first or _NAME.fullmatch(text))
    if may_be_type and (as_type := _read(text, language, _AS_TYPE[language])):
        yield as_type
    elif not first and (recovered := _recovered(text, language)):
        yield recovered


def _recovered(text: str, language: str) -> _Reading | None:
    """A pattern such as `import $A from $B`, which has an error only because a metavariable is an identifier."""
    for found in itertools.islice(_METAVARIABLE.finditer(text), _MAX_RECOVERED):
        for stand_in in ('"s"', "T t"):
            if _read(text[: found.start()] + stand_in + text[found.end() :], language, "…\n"):
                nodes = _parse_context(text, language).children()
                return _Reading(text, nodes[0], len(text)) if len(nodes) == 1 else None
    return None


def _parse_context(context: str, language: str) -> SgNode:
    return SgRoot(_METAVARIABLE.sub(lambda found: found[0].replace("$", "µ"), context), language).root()


def _config(readings: list[_Reading]) -> Any:
    """The rule that matches any of the readings.

    ast-grep cannot match the `$` of "ls $HOME/bin", so such a token becomes a metavariable that must equal it. Python's
    `f(x for x in y)` has no list of arguments, so `f($A)` needs a second rule for it.
    """
    rules: list[Any] = []
    constraints: dict[str, dict[str, str]] = {}
    for context, node, _ in readings:
        for leaf in reversed(list(descendants(node))):
            start, end = span(leaf)
            token = context[start:end]
            if leaf.is_leaf() and not _is_comment(leaf) and token != leaf.text() and not _METAVARIABLE.fullmatch(token):
                name = f"TOKEN__{len(constraints)}"
                constraints[name] = {"regex": "^" + "".join(f"\\x{{{ord(one):x}}}" for one in token) + "$"}
                context = f"{context[:start]}${name}{context[end:]}"
        selected = {"context": context, "selector": node.kind()}
        rules.append({"pattern": context if node.kind() == "ERROR" else selected})
        if call := _ONE_ARGUMENT.fullmatch(node.text() if node.kind() == "call" else ""):
            argument = f"${call[2]}" if call[1] == "µ" else f"${call[2]}__0"
            function = {"field": "function", "pattern": context[: context.rindex("(")]}
            arguments = {"field": "arguments", "kind": "generator_expression", "pattern": argument}
            rules.append({"kind": "call", "all": [{"has": function}, {"has": arguments}]})
    return {"rule": {"any": rules}, "constraints": constraints}


def _read(text: str, language: str, surrounding: str) -> _Reading | None:
    before, _, rest = surrounding.partition("…")
    completion, _, after = rest.rpartition("¦")
    if completion.startswith(" ") and not re.search(r"[\w)\]>:]$", text):  # the body would be an operand
        return None
    context = before + text + completion + after
    nodes = list(descendants(_parse_context(context, language)))[1:]
    if any(map(_is_error, nodes)):
        return None
    start, end = len(before), len(before) + len(text)
    for stop in (end, end + len(completion)):
        if fitting := [node for node in nodes if span(node) == (start, stop) and node.is_named()]:
            node = fitting[-1]
            # ast-grep selects the first node of the kind, which must not be one of the surroundings.
            selected = next(other for other in nodes if other.kind() == node.kind())
            # `a: 1` is meant as an entry rather than a label, and a list of statements matches only from its start.
            if span(selected) == span(node) and node.kind() not in ("labeled_statement", "statement_list", "ERROR"):
                return _Reading(context, node, end)
    return None


def _is_error(node: SgNode) -> bool:
    """A metavariable may stand where no identifier can, as in a C block. A token that the parser made up is empty."""
    if node.kind() == "ERROR":
        parent = node.parent()
        in_block = parent is not None and parent.text().startswith("{")
        return not (_is_list(node) or (in_block and _PLACEHOLDER.fullmatch(node.text())))
    return node.is_leaf() and not node.text() and node.kind() != ";"


def _variants(text: str) -> Iterator[str]:
    """Other spellings of the pattern, for the lists that ast-grep would miss.

    It does not match `f(1)` with `f($A, $$$B)`, because of the comma. Nor does it backtrack, so in `f($$$A, $B)` it
    always takes the first argument for `$B`.
    """
    parts = re.split(r"(,\s*\$\$\$\w+)", text, maxsplit=_MAX_OPTIONAL)
    choices = [(part, "") if index % 2 else (part,) for index, part in enumerate(parts)]
    yield from map("".join, itertools.islice(itertools.product(*choices), 1, None))
    if found := re.search(r"\$\$\$(\w+)(?=\s*,\s*\$[A-Z_][A-Z0-9_]*\s*[,)\]}>])", text):
        for count in range(1, _MAX_LEADING + 1):
            items = ", ".join(f"${found[1]}__{index}" for index in range(count))
            yield text[: found.start()] + items + text[found.end() :]


def _requoted(text: str, language: str) -> Iterator[str]:
    """The pattern with its plain strings in the other kind of quotes, where that means the same."""
    if language in ("python", "javascript", "typescript", "tsx"):
        for quote in "'\"":
            if (other := re.sub(r"""(['"])([^'"\\$\n]*)\1""", rf"{quote}\2{quote}", text)) != text:
                yield other


def parse(source: str, language: str) -> SgNode:
    """Offsets in the tree are those of `source`, which may hold surrogates for invalid bytes."""
    return SgRoot(source if source.isascii() else _SURROGATE.sub("\ufffd", source), language).root()


def find(pattern: Pattern, root: SgNode) -> list[Found]:
    """All matches, nested ones included, in order. An outer one comes before those in it."""
    matches = {(found.start, -found.end): found for found in _find(pattern, root, 0)}
    return [matches[key] for key in sorted(matches)]


def _find(pattern: Pattern, root: SgNode, offset: int) -> Iterator[Found]:
    for node in root.find_all(pattern.config):
        start, end = _start(pattern, node), _end(pattern, node)
        captures = {name: _capture(node, name, is_list, offset) for name, is_list in pattern.names.items()}
        yield Found(start + offset, end + offset, captures)
    if pattern.language == "rust":
        yield from _in_macros(pattern, root, offset)


def _in_macros(pattern: Pattern, root: SgNode, offset: int) -> Iterator[Found]:
    """To the parser, a Rust macro's arguments are mere tokens. Most are expressions, as in `assert!` and `vec!`."""
    for macro in root.find_all(kind="macro_invocation"):
        tokens = macro.children()[-1]
        inner = tokens.text()[1:-1]
        if not all(word in inner for word in pattern.words):
            continue
        for before, after in (("[", "];"), ("{", "}")):
            if not (tree := parse(before + inner + after, "rust")).find(kind="ERROR"):
                start = offset + span(tokens)[0]
                yield from (found for found in _find(pattern, tree, start) if found.start > start)
                break


def _capture(match: SgNode, name: str, is_list: bool, offset: int) -> Capture:
    if not is_list:
        nodes = list(filter(None, [match.get_match(name)]))
    elif not (nodes := match.get_multiple_matches(name)):
        items = (match.get_match(f"{name}__{index}") for index in itertools.count())
        nodes = list(filter(None, itertools.takewhile(bool, items)))
    nodes = [node for node in nodes if node.kind() != "\n"]
    if not nodes:
        return Capture(0, 0, is_list)
    last = next((node.kind() for node in reversed(nodes) if not _is_comment(node)), "")
    leaf = nodes[-1]
    while not _is_comment(leaf) and (children := leaf.children()):
        leaf = children[-1]
    in_comment = _is_comment(leaf) and not leaf.text().startswith("/*")
    end = span(nodes[-1])[1]
    if in_comment or last == "statement_list":  # these take in the end of their line
        end -= len(text := nodes[-1].text()) - len(text.rstrip())
    is_generator = len(nodes) == 1 and last == "generator_expression"
    return Capture(span(nodes[0])[0] + offset, end + offset, is_list, last == ",", in_comment, is_generator)


# A node may have more than the pattern asks for: `async` before it, or `else` or a semicolon after it. That is no part
# of the match, so that a replacement keeps it.


def _start(pattern: Pattern, node: SgNode) -> int:
    first = pattern.node.child(0)
    if first and not first.is_named():
        node = next((child for child in node.children() if child.kind() == first.kind()), node)
    return span(node)[0]


def _end(pattern: Pattern, node: SgNode) -> int:
    """Follow the last children of the pattern's node, and their counterparts in the matched one."""
    goal = pattern.node
    while not _PLACEHOLDER.fullmatch(goal.text()):
        goals = [child for child in goal.children() if child.text() and span(child)[0] < pattern.end]
        if not goals or (_is_list(goal := goals[-1])):
            break
        peers = _peers(goal, node.children())
        index = len(peers) - 1 if any(map(_is_list, goals)) else len(_peers(goal, goals)) - 1
        if not 0 <= index < len(peers):
            break
        node = peers[index]
    return span(node)[1]


def _peers(goal: SgNode, nodes: list[SgNode]) -> list[SgNode]:
    """The nodes among which a part of the pattern has the same position as what it matched."""
    if goal.is_named():
        return [node for node in nodes if node.is_named() and not _is_comment(node)]
    return [node for node in nodes if node.kind() == goal.kind()]


def _is_list(goal: SgNode) -> bool:
    return goal.text().startswith("µµµ") and bool(_PLACEHOLDER.fullmatch(goal.text()))


def _is_comment(node: SgNode) -> bool:
    return node.kind().endswith("comment")
