"""Read why tests failed from the reports of jest, vitest, mocha, bun, `node --test`, node-tap and tape."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from cortex_sdk.checks import tap
from cortex_sdk.checks.failures import Failure, Frame, blocks, tidied
from cortex_sdk.checks.messages import difference
from cortex_sdk.checks.scanning import lines

_V8_FRAME = r"\s*+at (?:async )?(?:(.+?) \()?([^()]+|\S+):(\d+):\d+\)?(?: \{)?"
_VITEST_FRAME = r" \u276f (?:(\S+) )?(.+):(\d+):\d+"
_FRAME_WITHOUT_PLACE = r"\s++at .*(?:<anonymous>|\((?:native|index \d+|[\d:]+)\)).*|\s++----"
_CODE_FRAME = r"\s*+(?:>? *+\d+ ?)?\|(?: .*)?|\s*+\^+"
# Where node, Babel and ts-jest say that a file has a syntax or type error.
_UNPARSED = (
    r"(?m)^ *+(?:file://)?(/.+):(\d+)\n.*\n *\^+$|SyntaxError: (/.+?): .*\((\d+):\d+\)|^ *+(\S+):(\d+):\d+ - error TS"
)
_LABELS = r" *+(?:- Expected(?: +- \d+)?|\+ Received(?: +\+ \d+)?|--- expected|\+\+\+ actual)"

# Node's loose assertions print both values whole.
_LOOSE = (
    r"(?s)\s*+(\w+)(?: \[\w+\])?: (?:Expected values to be loosely deep-equal:\n\s*?\n(.+?)"
    r"\n\s*should loosely deep-equal\n|(['\"`].+?['\"`]) == (?=['\"`]))(.+)"
)


def _error(name: str, report: str, span: tuple[int, int]) -> Failure:
    """A message followed by a stack, and perhaps by the error that caused it."""
    report, *causes = re.split(r"\n *(?:\[cause\]: |Caused by: |Cause:\n)", report)
    frames = []
    if unparsed := re.search(_UNPARSED, report):
        file, number = filter(None, unparsed.groups())
        frames.append(Frame(file, int(number)))
        report = report[unparsed.end() :] if unparsed[1] else report
    said: list[str] = []
    in_stack = False
    for row in report.split("\n"):
        if found := re.fullmatch(_V8_FRAME, row) or re.fullmatch(_VITEST_FRAME, row):
            file = unquote(found[2][7:]) if found[2].startswith("file://") else found[2]
            frames.append(Frame(file.partition("?")[0], int(found[3]), _function(found[1] or "")))
            in_stack = True
        elif not in_stack and not re.fullmatch(rf"{_FRAME_WITHOUT_PLACE}|{_CODE_FRAME}", row):
            said.append(row)
    failure = Failure(name, _message(said), frames, span)
    if causes:
        failure.origin = _error(name, causes[-1], span)
    return failure


def _function(printed: str) -> str:
    name = re.sub(r"^(?:Object|Module|Function|module\.exports|exports)\.| \[as .*", "", printed)
    return "" if "<anonymous>" in name or name.startswith(("Context.", "Test.", "TestContext.")) else name


def _message(rows: list[str]) -> str:
    text = "\n".join(rows)
    own, legend, added = text.partition("+ expected - actual")  # mocha adds a diff, with signs opposite to node's
    if re.search(r"\+ actual - expected|\n\S.* !== ", own):
        text = own
    elif (loose := re.match(_LOOSE, own)) and (loose[2] or "\n" in own.strip()):
        actual, expected = (re.sub(r"(?m)^ +(?=['\"`].*\\n)", "", part) for part in (loose[2] or loose[3], loose[4]))
        if diff := legend + added or _diff(tidied(expected.split("\n")), tidied(actual.split("\n"))):
            text = f"{loose[1]}: not equal\n{diff}"
    if "Jest encountered an unexpected token" in text:
        text = text.partition("Details:")[2] or text
    text, labels = re.subn(rf"(?m)^{_LABELS}$", "", re.sub(r"(?m)^ *@@ .* @@$", "", text))
    text = re.sub(r" \[(?:ERR_ASSERTION|Error)\](?=:)| // (?:Object\.is|deep) equality| \.\.\. Lines skipped", "", text)
    first, _, rest = text.strip().partition("\n")
    return tidied([first + " (- expected, + actual)" * bool(labels), *tidied(rest.split("\n")).split("\n")])


def _diff(expected: str, actual: str) -> str:
    return f"--- expected\n{changes}" if (changes := difference(expected, actual)) else ""


def _jest(text: str, names: list[str]) -> Iterator[Failure]:
    file = ""
    ends = r"(?:PASS| PASS |Test Suites:|Summary of all failing|-{5,}\||Jest: |  console\.\w+\n| \u203a \d+ snap)"
    for found, report, span in blocks(r"  \u25cf (\S.*)|(?:FAIL| FAIL ) .*?(\S+\.[cm]?[jt]sx?)(?: \(.*)?", ends, text):
        if found[2]:
            file = found[2].removeprefix("./")
        elif found[1] != "Console":
            name = file if found[1] == "Test suite failed to run" else found[1].replace(" \u203a ", " > ")
            failure = _error(name, report, span)
            # Source maps make jest name a frame after what it calls, so the names are left to be read from the files.
            failure.frames = [frame._replace(function="") for frame in failure.frames] + [Frame(file, 0)] * bool(file)
            yield failure


def _vitest(text: str, names: list[str]) -> Iterator[Failure]:
    waiting = []  # tests with the same error are listed together, above it
    heading = (
        r" FAIL  +(?:\S+ +)??(\S+\.[cm]?[jt]sx?(?: > .+)?)(?: \[ \S+ \])?"
        r"|\u23af+ (Unhandled Rejection|Uncaught Exception) \u23af+"
    )
    for found, report, span in blocks(heading, r"\u23af{2}| Test Files ", text):
        waiting.append((found[1] or found[2], span))
        if report.strip():
            yield from (_error(name, report, (start, span[1])) for name, (start, _) in waiting)
            waiting = []


def _mocha(text: str, names: list[str]) -> Iterator[Failure]:
    summary = re.search(r"\n +\d+ failing\n", text)
    after = summary.start() if summary else 0
    # A message may hold lines that start in the first column, but after the stack such a line is another program's.
    for found, report, (start, end) in blocks(r"  \d+\) (.+(?:\n {7}.+){0,12}?):", r"  \d+ passing \(", text[after:]):
        if beyond := re.search(r"\n +at .*\n(?=\n+\S)", report):
            report, end = report[: beyond.end()], end - len(report) + beyond.end()
        yield _error(" > ".join(part.strip() for part in found[1].split("\n")), report, (after + start, after + end))
    for found in re.finditer(r"\n Exception during run: ((?:.*\n){1,40}?(?: +at .*\n)+)", text):
        yield _error("loading the tests", f"\n{found[1]}", found.span())
    for found in lines(r"not ok \d+ (.+)((?:\n  .*|\n(?=\n  ))*)", text):
        yield _error(found[1], found[2], found.span())


def _bun(text: str, names: list[str]) -> Iterator[Failure]:
    report = r"((?: *\d+ \| .*\n){1,9} *\^\n(?:(?!\(fail\)|\(pass\)|\u2717| *\d+ \| ).*\n){1,400}+)?"
    for found in lines(rf"{report}(?:\(fail\)|\u2717) (.+?)(?: \[[\d.]+m?s\])?(\n  \^ .+)?", text):
        if found[1] or found[3]:
            yield _error(found[2], (found[1] or found[3]).replace("\nerror: ", "\n"), found.span())
    for found in lines(r"(\S+):\n\n# Unhandled error between tests\n-+((?:\n(?!-{9}).*)+)\n-+", text):
        yield _error(found[1], found[2], found.span())


def _node(text: str, names: list[str]) -> Iterator[Failure]:
    crashes = list(re.finditer(tap.CRASH, text))
    for failure in [*_in_tap(text, with_groups=False), *_in_spec(text)]:
        if re.match("'?test failed", failure.message) and crashes:  # a file that did not load says why above
            crash = crashes.pop(0)
            yield _error(failure.name, re.sub(r"\n# ?", "\n", crash[0]), crash.span())
            failure.name = ""
        yield failure


def _in_spec(text: str) -> Iterator[Failure]:
    """The reports in the list at the end of node's spec output, or without that list those below each test."""
    recapped = "\n\u2716 failing tests:\n" in text
    heading = r"(?:test at (.+):(\d+):\d+\n)?( *+)\u2716 (.+) \([\d.]+ms\)"
    for found, report, span in blocks(heading, r"\S| *[\u2714\u25b6\u2139\ufe63] ", text):
        failure = _error(found[4], report, span)
        if found[1]:
            failure.frames.append(Frame(found[1], int(found[2])))
        elif recapped and span[0] < text.rfind("\n\u2716 failing tests:\n"):
            failure = Failure("", span=span)
        yield failure


def _in_tap(text: str, with_groups: bool) -> Iterator[Failure]:
    for point in tap.points(text) if "not ok " in text else ():
        if point.verdict != "failed":
            continue
        given = tap.fields(point.details)
        stack = re.sub(r"\(\n\s*|\n\s*(?=\()", " ", given.get("stack", ""))  # node-tap folds long lines
        places = [*stack.split("\n"), given.get("location", ""), given.get("at", "")]
        trace = "".join(f"\n at {place.strip().removeprefix('at ')}" for place in places)
        name = tap.full_name(point) if with_groups else point.name
        frames = _error(name, trace, point.span).frames
        at = dict(re.findall(r"(?m)^(file|line)(?:Name|Number)?: (.+)", given.get("at", "")))
        if "file" in at and at.get("line", "").isdecimal():
            frames.append(Frame(at["file"], int(at["line"])))
        yield Failure(name, _message(_said(point.name, given).split("\n")), frames, point.span)


def _said(name: str, given: dict[str, str]) -> str:
    """The message of a TAP result with these fields."""
    kind = given.get("name") or given.get("type", "")
    kind = f"{kind}: " * kind.endswith("Error")
    error = given.get("error") or name
    if "diff" in given:
        return f"{kind}{error}\n{given['diff']}"
    expected, actual = given.get("expected", ""), given.get("actual", "")
    is_comparison = re.fullmatch(r"==|(?!not)\w*[eE]qual", given.get("operator", "")) and "+ actual - " not in error
    # A loose assertion's message only quotes the two values, and would be read together with what is added below it.
    title = "not equal" if re.match(_LOOSE, kind + error) else error
    if is_comparison and "\n" in expected + actual and (diff := _diff(expected, actual)):
        return f"{kind}{title}\n{diff}"
    if "\n" in error or (given.get("operator") == "!=" and " != " in error):  # its `expected` is the unwanted value
        return kind + error
    keys = ("expected", "wanted", "pattern", "actual", "found", "exitCode", "signal")
    values = [f"{key}: {given[key]}" for key in keys if given.get(key, "") not in ("", "~")]
    if "operator" not in given:
        values = [value for value in values if not value.endswith(": null")]
    return "\n".join(values if values and re.fullmatch(tap.UNNAMED, error) else [kind + title, *values])


def _tap(text: str, names: list[str]) -> Iterator[Failure]:
    yield from _in_tap(text, with_groups=True)
    if (crash := tap.crash(text)) and crash[0] in names:
        yield _error(crash[0], crash[1][0], crash[1].span())


READERS = {"jest": _jest, "vitest": _vitest, "mocha": _mocha, "bun": _bun, "node": _node, "tap": _tap}
