"""Group a run's failures by their cause, and describe the causes in a given number of characters."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cortex_prompts import render
from cortex_sdk.checks import compiled_failures, javascript_failures, python_failures
from cortex_sdk.checks.excerpts import clipped, masked
from cortex_sdk.checks.failures import Failure, Frame
from cortex_sdk.checks.locating import Project
from cortex_sdk.checks.messages import in_one_line, message_lines, without_repeats
from cortex_sdk.checks.other_output import other_output
from cortex_sdk.checks.results import Problem, Problems, Tests
from cortex_sdk.checks.scanning import prepared

_READERS = python_failures.READERS | javascript_failures.READERS | compiled_failures.READERS
TEST_FILE = r"(?:^|/)(?:tests?|__tests__|specs?)[/.]|(?:^|/)(?:test_|conftest)[^/]*$|[._](?:test|spec)\.\w+$"
_FEW = 6  # so many failing lines are each shown, even if their messages are alike
_MANY_CAUSES, _MANY_FAILURES = 12, 40  # more of both in the tests' own lines are taken for one mistake
_EXAMPLES = 4
_LONGEST_NAME = 300
_CAUSES_WITH_CONTEXT, _CONTEXT_LINES = 2, 5
# Such a frame only says that the test is running.
_DECLARATION = r"(?:[\w.]+\.)?(?:test|it|describe|Run)\(.*\{$|\w+\.end\(\);?$"
_BLOCK = r"(?!.*(?:assert|expect|throws)).*\{$"  # such as a loop's first line

_Cause = list[Failure]


class _Detail(NamedTuple):
    """How much is said about one cause."""

    lines: int  # of the message; with 0, the whole cause takes one line
    width: int
    callers: int
    variants: int  # messages with other values
    names: int
    printed: int  # characters that the test printed


_FULL = _Detail(12, 240, 2, 2, 4, 500)
_USUAL = _Detail(7, 180, 1, 1, 3, 200)
_SHORT = _Detail(4, 140, 0, 0, 2, 80)
_SHORTEST = _Detail(3, 100, 0, 0, 1, 0)
_LINE = _Detail(0, 100, 0, 0, 1, 0)
_BARE_LINE = _Detail(0, 60, 0, 0, 0, 0)
# For the causes in the project's source and for those in its tests, from the longest digest to the shortest.
_DETAILS = (
    (_FULL, _FULL),
    (_USUAL, _USUAL),
    (_USUAL, _SHORT),
    (_SHORT, _SHORT),
    (_SHORTEST, _SHORTEST),
    (_SHORTEST, _LINE),
    (_LINE, _LINE),
)


class Run:
    """The failures in a command's output, with their frames in the project."""

    def __init__(self, output: str, tests: Tests, project: Project) -> None:
        self._text, self._runners, self._project = prepared(output, keep_quoted=True), tests.runner.split("+"), project
        readers = [_READERS[runner] for runner in self._runners] if tests.failed else []
        reports = [failure for reader in readers for failure in reader(self._text, tests.failing)]
        self._spans = [report.span for report in reports]
        distinct: dict[object, Failure] = {}  # runners repeat their reports in a list at the end
        for report in reports:
            if report.name and (report.message or report.frames):
                distinct.setdefault((report.name, report.message, *report.frames), report)
        self.is_explained = bool(distinct)
        explained = {failure.name for failure in distinct.values()}
        self.failures = [*distinct.values(), *(Failure(name) for name in tests.failing if name not in explained)]
        order = {name: at for at, name in enumerate(tests.failing)}
        self.failures.sort(key=lambda failure: order.get(failure.name, len(order)))
        for failure in self.failures:
            for part in filter(None, (failure, failure.origin)):
                part.frames = project.own_frames(part)
                part.message = part.message.replace(f"{project.root}/", "")
            failure.frames = failure.frames or (failure.origin.frames if failure.origin else [])

    def problems(self) -> Problems:
        found: dict[object, Problem] = {}
        for failure in self.failures:
            named = re.match(r"(\S+\.\w+)(?:::| > | - |$)", failure.name) if "unittest" not in self._runners else None
            place = failure.frames[0] if failure.frames else Frame(self._project.path(named[1]) if named else "", 0)
            message = "\n".join(message_lines(failure.message, 40, 1000))
            if failure.origin:
                message += "\n" + render("results.caused_by", message=failure.origin.message.partition("\n")[0])
            # Python's tests have unique names, but one can fail twice. Elsewhere two tests can have one name.
            is_unique = failure.is_part or self._runners[0] in python_failures.READERS
            key = failure.name if is_unique else id(failure)
            found.setdefault(key, Problem(failure.name, place.file, place.line, message))
        return Problems(found.values())

    def other_output(self) -> str:
        return other_output(self._text, self._runners, self._spans)

    def digest(self, length: int) -> str:
        """The causes, in as much detail as fits. Those that were raised outside the tests' own lines come first."""
        causes = _grouped(([failure] for failure in self.failures), _cause)
        in_source = [cause for cause in causes if self._is_in_source(cause[0])]
        in_tests = [cause for cause in causes if not self._is_in_source(cause[0])]
        # One mistake often fails many tests in the same way, each at a line of its own.
        if len(causes) > _FEW:
            in_tests = _grouped(in_tests, lambda failure: masked(in_one_line(failure.message)))
            in_source, in_tests = (sorted(part, key=len, reverse=True) for part in (in_source, in_tests))
        else:
            in_tests = _grouped(in_tests, self._wording)
        fitting = (text for text in self._digests(in_source, in_tests, length) if len(text) <= length)
        digest = next(fitting, "") or self._crowded(in_source + in_tests, length)
        # The mistake is often just above the line that raised, and seeing it saves the model a turn.
        for cause in in_source[:_CAUSES_WITH_CONTEXT]:
            if len(longer := digest + self._context(cause[0].frames[0])) <= length:
                digest = longer
        return digest

    def _context(self, frame: Frame) -> str:
        rows = [f"{number}:{clipped(row, 120)}" for number, row in self._project.lines_above(frame, _CONTEXT_LINES)]
        return "\n".join(["", render("results.above", file=frame.file, line=frame.line), *rows]) if rows else ""

    def _digests(self, in_source: list[_Cause], in_tests: list[_Cause], length: int) -> Iterator[str]:
        """Ever shorter digests with each cause in the source: first with each in the tests too, then with examples."""
        is_one_mistake = len(in_tests) > _MANY_CAUSES and sum(map(len, in_tests)) > _MANY_FAILURES
        if not is_one_mistake and len(in_source + in_tests) * 20 <= length:
            for of_source, of_tests in _DETAILS[2 if len(in_tests) > _FEW else 0 :]:
                yield "\n".join(self._described(in_source, of_source) + self._described(in_tests, of_tests))
            yield self._packed(in_source + in_tests, length)
        if len(in_tests) > _EXAMPLES and len(in_source) * 20 <= length:
            varied = _varied(in_tests)
            examples, rest = varied[:_EXAMPLES], _left_out(varied[_EXAMPLES:])
            for of_source, of_tests in _DETAILS[2:]:
                rows = self._described(in_source, of_source) + self._described(examples, of_tests._replace(names=1))
                yield "\n".join([*rows, rest])
            if in_source:
                rest = _left_out(in_tests)
                yield f"{self._packed(in_source, length - len(rest) - 1)}\n{rest}"

    def _packed(self, causes: list[_Cause], length: int) -> str:
        """A bare line for each cause, and more about the first ones with the room that is left."""
        rows = self._described(causes, _BARE_LINE)
        left = length - len("\n".join(rows))
        for at, cause in enumerate(causes):
            (longer,) = self._described([cause], _SHORTEST)
            if (left := left - len(longer) + len(rows[at])) < 0:
                break
            rows[at] = longer
        return "\n".join(rows)

    def _crowded(self, causes: list[_Cause], length: int) -> str:
        """The first causes, as far as they fit: two in some detail, and the others in one line each."""
        count = 2 if length > 1000 else 0
        rows = self._described(causes[:count], _SHORTEST) + self._described(causes[count : length // 20], _BARE_LINE)
        left = length - 130
        shown = [clipped(row, max(left, 80)) for row in rows[:1]]
        for row in rows[1:]:
            if sum(map(len, shown)) + len(shown) + len(row) > left:
                break
            shown.append(row)
        rest = causes[len(shown) :]
        return "\n".join([*shown, clipped(_left_out(rest), 128)] if rest else shown)

    def _is_in_source(self, failure: Failure) -> bool:
        if not failure.frames or re.search(TEST_FILE, failure.frames[0].file):
            return False
        frame = failure.frames[0]  # Rust's tests are in the files that they test
        return not (frame.file.endswith(".rs") and _is_named_after(failure, self._project.filled(frame)))

    def _wording(self, failure: Failure) -> object:
        """What copies of one assertion have in common, if they fail with the same values."""
        source = self._project.filled(failure.frames[0]).source if failure.frames else ""
        return (source, failure.message, failure.printed) if source else id(failure)

    def _described(self, causes: list[_Cause], detail: _Detail) -> list[str]:
        if detail.lines:
            return ["\n  ".join(self._rows(cause, detail)) for cause in causes]
        return [self._one_line(cause, detail) for cause in causes]

    def _rows(self, cause: _Cause, detail: _Detail) -> Iterator[str]:
        first = cause[0]
        names = self._names(cause, detail)
        yield self._place(first, first.frames[0], detail.width) if first.frames else names
        message = without_repeats(first.message)
        title, _, below = message.partition("\n")
        if message := below if below and first.name.endswith(f" > {title}") else message:
            yield from message_lines(message, detail.lines, detail.width)
        if origin := first.origin:
            yield render("results.caused_by", message=clipped(origin.message.partition("\n")[0], detail.width))
            if origin.frames and origin.frames[0][:2] != first.frames[0][:2]:
                yield "  " + self._place(first, origin.frames[0], detail.width)
        if detail.variants:
            variants = dict.fromkeys(in_one_line(failure.message) for failure in cause[:50])
            for variant in list(variants)[1 : 1 + detail.variants]:
                yield render("results.variant", message=clipped(variant, detail.width // 2 + 20))
        if detail.callers:
            # The test's own line shows the input, and the nearest caller often holds the mistake.
            callers = first.frames[1:]
            test = next((frame for frame in callers if re.search(TEST_FILE, frame.file)), None)
            for frame in dict.fromkeys([*callers[: detail.callers - 1], *([test] if test else callers[-1:])]):
                if not re.match(_DECLARATION, self._project.filled(frame).source):
                    yield render("results.caller", place=self._place(first, frame, detail.width // 2))
            places = list(dict.fromkeys(_line_of(failure) for failure in cause if failure.frames))[1:]
            if places:
                yield render("results.other_places", places=_listed(places, detail.names))
        if first.printed and detail.printed:
            yield render("results.printed", text=clipped(first.printed, detail.printed).replace("\n", "\n    "))
        if first.frames:
            yield render("results.failed", names=names)

    def _place(self, failure: Failure, frame: Frame, width: int) -> str:
        """`file:line in function: source`, as far as those are known. The test's name is given elsewhere."""
        frame = self._project.filled(frame)
        place = f"{frame.file}:{frame.line}" if frame.line else frame.file
        in_test_file = re.search(TEST_FILE, frame.file)
        is_test = _is_named_after(failure, frame) and (in_test_file or frame.file.endswith(".rs"))
        if frame.function not in ("", "<module>") and not is_test:
            place += f" in {frame.function}"
        if not frame.source:
            return place
        # Formatters break a long assertion after its first bracket, so its first line alone says nothing.
        is_assertion = (is_test or in_test_file) and not re.match(_BLOCK, frame.source)
        return f"{place}: {clipped(self._project.statement(frame) if is_assertion else frame.source, width)}"

    def _one_line(self, cause: _Cause, detail: _Detail) -> str:
        first = cause[0]
        text = clipped(in_one_line(first.message), detail.width)
        if not first.frames:
            return f"{text} [{self._names(cause, _LINE)}]".lstrip()
        return f"{_line_of(first)}: {text}" + (f" [{self._names(cause, detail)}]" if detail.names else "")

    def _names(self, cause: _Cause, detail: _Detail) -> str:
        """The first test's name whole, to run it again. The others leave out what they share with the one before."""
        names = list(dict.fromkeys(failure.name.removeprefix(f"{self._project.root}/") for failure in cause))
        shown = [clipped(names[0], _LONGEST_NAME)]
        for previous, name in pairwise(names[: detail.names]):
            path = re.split(r"[ \[]", name)[0]  # a `::` after this is part of a value
            separators = re.finditer(r"::| > |\.(?=test)", name)
            ends = (found.end() for found in separators if found[0] != "::" or found.end() <= len(path))
            name = name[max((end for end in ends if previous[:end] == name[:end]), default=0) :]
            if sum(map(len, shown)) + len(name) > detail.width:
                break
            shown.append(name)
        return _listed(shown + names[len(shown) :], len(shown))


def _grouped(causes: Iterable[_Cause], key: Callable[[Failure], object]) -> list[_Cause]:
    """Join the causes whose first failures have the same key."""
    groups: dict[object, _Cause] = {}
    for cause in causes:
        groups.setdefault(key(cause[0]), []).extend(cause)
    return list(groups.values())


def _cause(failure: Failure) -> object:
    """What failures with one cause have in common: the frame and the kind of error, whatever the values."""
    if not failure.frames or not failure.frames[0].line:
        return masked(in_one_line(failure.message)), *failure.frames[:1]
    return *failure.frames[0][:2], _kind(failure)


def _kind(failure: Failure) -> str:
    """The exception's class or the compiler's code; "" for an assertion."""
    found = re.match(r"(?!AssertionError)[\w.]*(?:Error|Exception|Warning|Exit)\b|error\[\w+", failure.message)
    return found[0] if found else ""


def _varied(causes: list[_Cause]) -> list[_Cause]:
    """The causes with the most varied first: one of each kind of error, then one from each file."""
    seen: Counter[str] = Counter()

    def rank(cause: _Cause) -> tuple[bool, int]:
        kind, file = _kind(cause[0]), _file_of(cause[0])
        seen.update([kind, f"/{file}"])
        return seen[kind] > 1, seen[f"/{file}"]

    return sorted(causes, key=rank)


def _left_out(causes: list[_Cause]) -> str:
    files = Counter(_file_of(failure) for cause in causes for failure in cause)
    text = render("results.more_causes", count=f"{len(causes):,}", failures=f"{files.total():,}")
    counted = [f"{file} ({count:,})" for file, count in files.most_common() if file]
    return f"{text}: {_listed(counted, 3)}" if counted else text


def _is_named_after(failure: Failure, frame: Frame) -> bool:
    return frame.function in re.split(r"::|[./]", failure.name.partition("[")[0])


def _file_of(failure: Failure) -> str:
    return failure.frames[0].file if failure.frames else ""


def _line_of(failure: Failure) -> str:
    file, line, *_ = failure.frames[0]
    return f"{file}:{line}" if line else file


def _listed(items: list[str], most: int) -> str:
    left = len(items) - most
    return ", ".join(items[:most]) + (render("results.more_tests", count=f"{left:,}") if left > 0 else "")
