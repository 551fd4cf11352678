"""How much `view` shows around each match of a search.

A few matches are code that is about to be changed, and get their definitions. Many are a survey, and get little more
than their lines. Matches in tests and in prose do not take that away from the few in the code itself.
"""

import re
from collections import Counter
from collections.abc import Mapping

from cortex.code.languages import outline_language
from cortex.report.views.source import Source, Span

FEW = 3
WIDE, NARROW = 10, 4  # lines on each side
_CODE, _TEST, _PROSE = range(3)
_CONTEXTS = ((10, 2), (24, 1))  # up to so many matches get so many lines on each side
_TESTS = re.compile(r"(?:^|[/_.])(?:tests?|specs?|examples?|bench\w*)[/_.]|Tests?\.\w+$")
_IMPORT = re.compile(
    r"\s*(?:import\s|from\s+\S+\s+import\b|(?:pub\s+)?use\s|using\s|#\s*include\b|(?:export\s.*|\}\s*)from\s+['\"]"
    r"|(?:const|let|var)\s.*=\s*require\(|[\w$]+,$)"  # the last is one name in a list of several lines
)


def spans_around(matches: Mapping[Source, set[int]]) -> dict[Source, list[Span]]:
    """`matches` has the matching lines of each file."""
    kinds = {(source, line): _kind(source, line) for source, lines in matches.items() for line in lines}
    counts = Counter(kinds.values())
    in_code = counts["definition"] + counts["code"]
    rivals = {"definition": in_code, "code": in_code, "test": in_code + counts["test"]}
    spans: dict[Source, list[Span]] = {source: [] for source in matches}
    for (source, line), kind in kinds.items():
        count = rivals.get(kind, len(kinds))
        context = next((lines for most, lines in _CONTEXTS if count <= most), 0)
        if kind == "import" and len(kinds) > 1:
            span = source.beside(line, 0)
        elif kind == "prose":
            span = source.beside(line, 0 if rivals["test"] else NARROW if count <= FEW else context)
        elif count <= FEW:
            span = source.around(line, WIDE if len(kinds) <= FEW else NARROW)
        elif kind == "definition" and counts[kind] <= FEW:
            span = source.around(line, NARROW)
        else:
            span = source.beside(line, context)
        spans[source].append(span)
    return spans


def rank(name: str) -> int:
    """Files with matches are shown in this order, so that the code is the last to be left out."""
    return _PROSE if not outline_language(name) else _TEST if _TESTS.search(name) else _CODE


def _kind(source: Source, line: int) -> str:
    if rank(source.name) == _PROSE:
        return "prose"
    if _IMPORT.match(source.line(line)) and not source.is_in_function(line):
        return "import"
    if rank(source.name) == _TEST:
        return "test"
    return "definition" if source.starts_definition(line) else "code"
