"""Read the diagnostics of tsc, eslint, ruff and mypy."""

from cortex_sdk.checks.results import Diagnostic, Diagnostics
from cortex_sdk.checks.scanning import captured, counts, lines, mentions

_TSC_ITEM = (
    r"(?:(?P<file>[^\s:][^:\n]*?)(?:\((?P<line>\d++),\d++\):|:(?P<pretty_line>\d++):\d++ -) )?"
    r"error (?P<code>TS\d+): (?P<message>.+)"
)
_TSC_SUMMARY = (
    r"(?:\[?[\d:]++(?:\s[AP]M)?(?:\]| -) )?Found (\d+) errors?"
    r"(?: in \d+ files\.| in the same file, starting at: .+| in \S+:\d+|\. Watching for file changes\.)"
)


def _tsc(text: str) -> Diagnostics | None:
    if not mentions(text, "error TS", "Found "):
        return None
    items = [
        Diagnostic(line["file"] or "", int(line["line"] or line["pretty_line"] or 0), line["code"], line["message"])
        for line in lines(_TSC_ITEM, text)
        if not _is_quoted(line["file"] or "")
    ]
    return _report("tsc", [int(number) for number in captured(_TSC_SUMMARY, text)], items)


_ESLINT_LINE = (
    r"(?P<file>(?:/|[A-Z]:\\).*)(?=\n ++\d+:\d+ )"
    r"| ++(?P<line>\d+):\d+ ++(?P<level>error|warning)  ++(?P<rest>.+)"
)


def _eslint(text: str) -> Diagnostics | None:
    if not mentions(text, "  error  ", "  warning  ", "\n\u2716 "):
        return None
    summaries = captured(r"\u2716 \d+ problems? \((\d+ errors?, \d+ warnings?)\)", text)
    file, items, warnings = "", [], 0
    for line in lines(_ESLINT_LINE, text):
        if line["file"]:
            file = line["file"]
        elif file or summaries:
            message, _, rule = line["rest"].rstrip().rpartition("  ")
            items.append(Diagnostic(file, int(line["line"]), rule if message else "", message.rstrip() or rule))
            warnings += line["level"] == "warning"
    if not (summaries or items):
        return None
    totals = counts(summary.replace("s", "") for summary in summaries)
    return Diagnostics("eslint", max(totals["error"], len(items) - warnings), max(totals["warning"], warnings), items)


_PYTHON_FILE = r"[^\s:][^:\n]*\.(?:pyi?|ipynb|toml)"
_RUFF_PLACE = rf"(?P<file>{_PYTHON_FILE})(?::cell \d+)?:(?P<line>\d+):\d+"
_RUFF_RULE = r"(?P<code>[A-Z]{1,5}\d{3,4}|invalid-syntax(?=:)|SyntaxError(?=:)):? (?:\[\*\] )?(?P<message>.+)"
_RUFF_SUMMARY = r"Found (\d+) errors?(?: \(\d+ fixed, (\d+) remaining\))?\.|All checks passed!"


def _ruff(text: str) -> Diagnostics | None:
    if not mentions(text, ".py:", ".pyi:", ".ipynb:", "\nFound ", "\nAll checks passed!"):
        return None
    items = [
        Diagnostic(line["file"], int(line["line"]), line["code"], line["message"])
        for form in (rf"{_RUFF_RULE}\n ++--> {_RUFF_PLACE}", f"{_RUFF_PLACE}: {_RUFF_RULE}")
        for line in lines(form, text)
        if not _is_quoted(line["file"])
    ]
    for group in lines(rf"({_PYTHON_FILE}):((?:\n ++\d+:\d+ .+)++)", text):
        for line in lines(rf" ++(?P<line>\d+):\d+ ++{_RUFF_RULE}", group[2] + "\n"):
            items.append(Diagnostic(group[1], int(line["line"]), line["code"], line["message"]))
    summaries = list(lines(_RUFF_SUMMARY, text))
    if not items and "error TS" in text:  # `tsc --build` ends with the same words
        summaries = [line for line in summaries if line[2] or not line[1]]
    return _report("ruff", [int(line[2] or line[1] or 0) for line in summaries], items)


_MYPY_ITEM = (
    r"(?P<file>[^\s:][^:\n]*\.pyi?)(?::(?P<line>\d+)(?::\d+){0,3})?: error:"
    # --pretty wraps the message
    r"(?:(?P<coded>.*(?:\n(?!\S+\.pyi?:)\S.*){0,8}?)\s\[(?P<code>[a-z-]++)\]|(?P<message> .+))"
)
_MYPY_SUMMARY = r"Found (\d+) errors? in \d+ files? \(.+\)|Success: no issues found in \d+ source files?"


def _mypy(text: str) -> Diagnostics | None:
    if not mentions(text, ": error:", "\nFound ", "\nSuccess: no issues"):
        return None
    items = []
    for line in lines(_MYPY_ITEM, text):
        # Without a line, it may be an error from argparse: "tool.py: error: ...".
        if not _is_quoted(line["file"]) and (line["line"] or "\nFound " in text):
            message = (line["coded"] or line["message"] or "").replace("\n", " ").strip()
            items.append(Diagnostic(line["file"], int(line["line"] or 0), line["code"] or "", message))
    return _report("mypy", [int(line[1] or 0) for line in lines(_MYPY_SUMMARY, text)], items)


def _is_quoted(file: str) -> bool:
    """Whether what stands before the line number is source code, a comment or a line of a diff."""
    return file.startswith(("+", "-", "#", "//", "*", ">")) or mentions(file, '"', "'", "`", "\t", " = ")


def _report(tool: str, totals: list[int], items: list[Diagnostic]) -> Diagnostics | None:
    """A tool's report from the totals in its summaries and its items. None if the output has neither."""
    return Diagnostics(tool, max(sum(totals), len(items)), 0, items) if totals or items else None


READERS = (_tsc, _eslint, _ruff, _mypy)
