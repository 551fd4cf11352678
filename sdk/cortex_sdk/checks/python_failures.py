"""Read why tests failed from the reports of pytest and unittest."""

import re
from collections import defaultdict
from collections.abc import Iterator

from cortex_sdk.checks.failures import Failure, Frame, blocks, tidied
from cortex_sdk.checks.python_runners import unittest_name
from cortex_sdk.checks.scanning import lines

_CHAIN = (
    r"\n(?:E +)?(?:The above exception was the direct cause of|During handling of the above exception,) .*"
    r"|\n *\+[-+]+ \d+ -+(?=\n)"
)
_NATIVE_FRAME = r'(?:E)? +File "(.+)", line (\d+)(?:, in (.+))?'
_PYTEST_FRAME = r"((?:[^\s>E]|E\S)[^:]*\.\w+|<[^>]+>):(\d+):(?: in (\S+)| \w*)?|file (.+), line (\d+)"
_DOCTEST_RAISED = ": UnexpectedException"
_ADVICE = r" *+(?:Use -v+ to get|Omitting \d+ identical|Full diff:|Skipping \d+ identical|Diff is \d+ char|[\^~]+$)"
_CALLED = r"\s*\+ +(?:where|and) +<(?:function|built-in|bound method|module|class)[^=]*> = [\w.]+$"
_SUMMARY = r"(?:=+ )?(?:\d+ [a-z ]+, )*\d+ [a-z ]+ in \d+\.\d+s.*"
_SECTION_END = r"={3,} .+ ={3,}|!{3,} .+ !{3,}|-+ (?:coverage:|generated ).+"
_KNOWN_SECTION = r"FAILURES|ERRORS|PASSES|summary|coverage|slowest|Hypothesis|generated|!!!"
_HEADING = r"_+ (ERROR (?:collecting|at \w+ of) )?((?:[^_ ]|_\w).*) _+"
_ONE_LINE = r"\n(/[^:\n]+):(\d+): (.+)"


def exception(name: str, report: str) -> Failure:
    """The last exception in a report, in Python's style or any of pytest's, with the first of its chain."""
    is_group = "Exception Group Traceback" in report
    if is_group:
        report = re.sub(r"\n +[|+](?: |(?=\n))|\n +\+-+(?=\n)", "\n", report)
    parts = [_traceback(name, part) for part in re.split(_CHAIN, report)]
    if is_group:  # the group itself only says how many there are
        parts = [part for part in parts if not re.search(r"\(\d+ sub-exceptions?\)", part.message)][:1] or parts
    if len(parts) > 1:
        parts[-1].origin = parts[0]
    return parts[-1]


def _traceback(name: str, report: str) -> Failure:
    rows = report.split("\n")
    marked = [row[1:] for row in rows if row.startswith("E  ")]
    frames: list[Frame] = []
    function = source = ""
    after_frames = 0
    for at, row in enumerate(rows):
        below = rows[at + 1] if at + 1 < len(rows) else ""
        if found := re.fullmatch(_NATIVE_FRAME, row):
            # Among pytest's marked lines, only a SyntaxError's place is a frame. Others are part of the message.
            if not row.startswith("E") or not found[3]:
                has_source = below.lstrip("E").startswith("    ") and not re.fullmatch(_NATIVE_FRAME, below)
                frames.append(Frame(found[1], int(found[2]), found[3] or "", below[1:].strip() if has_source else ""))
                after_frames = at + 1
                marked = [later[1:] for later in rows[at + 2 :] if later.startswith("E  ")] if row[0] == "E" else marked
        elif found := re.fullmatch(_PYTEST_FRAME, row):
            if found[3] or found[4]:
                function, source = found[3] or "", below.strip() if below.startswith("  ") else ""
            frame = Frame(found[1] or found[4], int(found[2] or found[5]), function, source.strip("?"))
            # A doctest's example is named after the traceback, although it is the outermost frame.
            frames.insert(0 if row.endswith(_DOCTEST_RAISED) else len(frames), frame)
            function = source = ""
        elif row.startswith(">   ") and not source:
            source = row[1:].strip()
        elif not function and (found := re.match(r"    (?:async )?def (\w+)", row)):
            function = found[1]
    if not marked and after_frames:
        start = next((at for at in range(after_frames, len(rows)) if rows[at][:1].strip()), len(rows))
        marked = [row for row in rows[start:] if not row.endswith(_DOCTEST_RAISED)]
    elif not marked:  # a doctest, a strict xfail or a crashed worker
        marked = [row for row in rows if not re.fullmatch(rf"{_PYTEST_FRAME}|\d{{3,}} .*|\[gw\d+\] .*", row)]
    message = tidied(row for row in marked if not re.match(f"{_ADVICE}|{_CALLED}", row))
    message = re.sub(r"<(?:function|built-in method) ([\w.]+) (?:of \w+ object )?at 0x\w+>(?=\()", r"\1", message)
    return Failure(name, message.replace("AssertionError: assert ", "assert ", 1), frames[::-1])


def _pytest_reports(text: str) -> Iterator[tuple[str, str, str, tuple[int, int]]]:
    """The verdict, heading, text and span of each report. With --tb=line, one without a heading holds them all."""
    verdict, heading, start, body, is_captured, is_nested = "", "", 0, 0, False, False
    for line in lines(rf"{_HEADING}|({_SUMMARY})|({_SECTION_END})|(-+ Captured .+)", text):
        if is_nested or (is_captured and "test session starts" in line[0]):  # a run that the test itself made
            is_nested = not line[3]
        elif line[5]:
            is_captured = True
        elif not (is_captured and line[4]) or re.search(_KNOWN_SECTION, line[4]):  # a test may print a banner too
            if verdict:
                yield verdict, heading, text[body : line.start()], (start, line.start())
            if not line[2]:
                verdict = "FAILED" if " FAILURES " in line[0] else "ERROR" if " ERRORS " in line[0] else ""
            elif not verdict and not start:  # `tail` has cut the banner off
                verdict = "ERROR" if line[1] else "FAILED"
            heading, start, body, is_captured = line[2] or "", line.start() + (not line.start()), line.end(), False
    if verdict:
        yield verdict, heading, text[body:], (start, len(text))


def _pytest(text: str, names: list[str]) -> Iterator[Failure]:
    listed = {
        line[2]: (line[1], line[3] or "") for line in lines(r"(FAILED|ERROR) ([^\s\[]+(?:\[.*?\])?)(?: - (.*))?", text)
    }
    by_heading: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        path, bracket, parameters = name.partition("[")
        by_heading[(path.partition("::")[2] or path).replace("::", ".") + bracket + parameters].append(name)
    explained = set()
    for verdict, heading, report, span in _pytest_reports(text):
        if heading:
            failures = [_pytest_failure(heading.removeprefix("[doctest] "), report, by_heading)]
        else:
            failed = [name for name in names if listed.get(name, ("FAILED",))[0] == verdict]
            places = zip(failed, re.findall(_ONE_LINE, report), strict=False)
            failures = [Failure(name, said, [Frame(file, int(number))]) for name, (file, number, said) in places]
        for failure in failures:
            failure.span = span
            explained.add(failure.name)
            yield failure
    for found, report, span in blocks(r"ImportError while loading conftest '(.+)'\.", r"(?=\n)", text):
        failure = exception(found[1], report)
        failure.span = span
        yield failure
    yield from (Failure(name, listed[name][1]) for name in names if name in listed and name not in explained)


def _pytest_failure(heading: str, report: str, by_heading: dict[str, list[str]]) -> Failure:
    report, *captured = re.split(r"\n-+ Captured .+", report)
    failure = exception(heading, report)
    if heading not in by_heading and (whole := re.sub(r" [(\[].*", "", heading)) in by_heading:
        heading, failure.is_part = whole, True
    if candidates := by_heading.get(heading):
        # Tests in different files can have one heading.
        in_report = (name for name in candidates if name.partition("::")[0] in report)
        failure.name = next(in_report, candidates[0])
        if len(candidates) > 1 and not failure.is_part:
            candidates.remove(failure.name)
    failure.printed = tidied("".join(captured).split("\n"))
    return failure


def _unittest(text: str, names: list[str]) -> Iterator[Failure]:
    heading = r"={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+)(?: \(([\w.]*)\))?(.*)"
    for found, report, span in blocks(heading, r"-{70}\nRan \d", text):
        report, *captured = re.split(r"\nStd(?:out|err):(?=\n)", report.partition("-" * 70)[2])
        failure = exception(unittest_name(found[1], found[2] or ""), report)
        failure.message = failure.message or "unexpected success"
        failure.span, failure.is_part, failure.printed = span, bool(found[3]), tidied("".join(captured).split("\n"))
        yield failure


READERS = {"pytest": _pytest, "unittest": _unittest}
