"""Read TAP, which node-tap and tape print, and node and mocha can print."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from cortex_sdk.checks.results import Tests
from cortex_sdk.checks.scanning import captured, lines, outcome

_LINE = (
    r"(?P<indent> *+)(?:# (?P<subtest>Subtest: )?(?P<title>.+)"
    r"|(?P<verdict>ok|not ok) \d++ ?(?:- )?(?P<name>.*)"
    r"(?P<details>\n *+---(?:\n(?!(?P=indent)  \.\.\.\n|\S).*+)*+\n +\.\.\.)?)"
)

# What tape and node-tap call a comparison that was given no name.
UNNAMED = r"should be (?:(?:strictly|loosely|deeply) )*(?:equal|equivalent)(?: strictly)?"
# How node reports an exception that nothing caught.
CRASH = r"\n(?:# )?(?:file://)?(?:/|node:).+:\d+\n(?:.*\n){1,80}?(?:# )?Node\.js v[\d.]+"


class Point(NamedTuple):
    """An `ok` or `not ok` line."""

    verdict: str  # "passed", "failed" or "skipped"
    name: str
    groups: list[str]  # the titles of the tests around it
    details: str  # the YAML below it
    span: tuple[int, int]


def points(text: str) -> Iterator[Point]:
    """The results, except those that only repeat the verdict of their subtests."""
    groups: dict[int, str] = {}  # by their indent
    inner: dict[int, bool] = {}  # for each indent with results in the open groups, whether one failed
    for line in lines(_LINE, text):
        depth = len(line["indent"])
        if line["title"]:
            if line["subtest"] or (not depth and "\n# Subtest: " not in text[:4000]):  # tape has plain comments
                groups[depth if line["subtest"] else -1] = line["title"]
            continue
        name, *remark = re.split(r"(?:^| )# (?=time=|(?i:skip|todo))", line["name"], maxsplit=1)
        groups = {at: title for at, title in groups.items() if at < depth}
        if line["name"].endswith(" {") and remark:  # node-tap's buffered form, whose subtests follow
            groups[depth] = name
            continue
        is_skipped = bool(remark) and not remark[0].startswith("time=")
        has_failed = line["verdict"] == "not ok" and not is_skipped
        below = [inner.pop(at) for at in list(inner) if at > depth]
        inner[depth] = inner.get(depth, False) or has_failed
        if not below or (has_failed and not any(below)):
            verdict = "failed" if has_failed else "skipped" if is_skipped else "passed"
            yield Point(verdict, name.replace("\\#", "#"), list(groups.values()), line["details"] or "", line.span())


def full_name(point: Point) -> str:
    own = [] if point.groups and re.fullmatch(UNNAMED, point.name) else [point.name]
    return " > ".join(dict.fromkeys([*point.groups, *own]))


def crash(text: str) -> tuple[str, re.Match[str]] | None:
    """The name of the test in which an exception ended tape's run, and node's report of it."""
    found = re.search(CRASH, text) if "\nNode.js v" in text else None
    titles = captured("# (.+)", text) if found else []
    return (f"{titles[-1]} (ended the run)", found) if found and titles else None


def fields(details: str) -> dict[str, str]:
    """The top-level keys of a result's YAML, with their values as text."""
    body = textwrap.dedent("\n".join(details.split("\n")[2:-1]))
    found = {}
    for key, value, below in re.findall(r"(?m)^(\w+): *(.*)((?:\n(?: .*|$))*)", body):
        if re.fullmatch(r"[|>][-+\d]*|", value):
            found[key] = textwrap.dedent(below).strip("\n")
        else:
            is_quoted = key not in ("expected", "actual", "found", "wanted") and re.fullmatch(r"(['\"`]).*\1", value)
            found[key] = (value[1:-1] if is_quoted else value) + below
    return found


def _tap(text: str) -> list[Tests]:
    """Each assertion of node-tap or tape counts as a test, as it does in their own summaries."""
    if "\nTAP version 1" not in text or "duration_ms" in text:  # the latter is node's
        return []
    endings = r"1\.\.\d+.*\n(?:# .*\n){0,4}?# (?:time=.+|\{ total: .+|pass  \d+)"
    found = list(points(text))
    passed, failed, skipped = (
        sum(point.verdict == word for point in found) for word in ("passed", "failed", "skipped")
    )
    names = [full_name(point) for point in found if point.verdict == "failed"]
    is_finished = any(lines(endings, text))
    if not is_finished and (ended := crash(text)):
        return outcome("tap", False, passed, failed + 1, skipped, [*names, ended[0]])
    if not (is_finished or any(point.details for point in found)):  # node's output starts in the same way
        return []
    return outcome("tap", is_finished, passed, failed, skipped, names)


READERS = (_tap,)
