"""Group a run's failures by their cause, and describe the causes in a given number of characters."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cortex_prompts import render
from cortex_sdk.checks import compiled_failures, javascript_failures, python_failures
from cortex_sdk.checks.excerpts import clipped, masked, message_lines
from cortex_sdk.checks.failures import Failure, Frame
from cortex_sdk.checks.locating import Project
from cortex_sdk.checks.other_output import other_output
from cortex_sdk.checks.results import Problem, Problems, Tests
from cortex_sdk.checks.scanning import prepared

_READERS = python_failures.READERS | javascript_failures.READERS | compiled_failures.READERS
_TEST_FILE = r"(?:^|/)(?:tests?|__tests__|specs?)/|(?:^|/)(?:test_|conftest)[^/]*$|[._](?:test|spec)\.\w+$"
_FEW = 6  # so many failing lines are each shown, even if their messages are alike
_DECLARATION = r"(?:[\w.]+\.)?(?:test|it|describe|Run)\(.*\{$"  # such a frame only says that the test is running


class _Detail(NamedTuple):
    """How much is said about one cause."""

    lines: int  # of the message
    width: int
    callers: int
    variants: int  # messages with other values
    names: int
    printed: int  # characters that the test printed


_DETAILS = (
    _Detail(12, 240, 2, 2, 4, 500),
    _Detail(7, 180, 1, 1, 3, 200),
    _Detail(4, 140, 0, 0, 2, 80),
    _Detail(3, 100, 0, 0, 1, 0),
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
        """The causes, in as much detail as fits. Those that were raised outside the tests' own files come first."""
        grouped: dict[object, list[Failure]] = {}
        for failure in self.failures:
            grouped.setdefault(_cause(failure), []).append(failure)
        causes = sorted(grouped.values(), key=lambda same: not _is_in_source(same[0]))
        if len(causes) > _FEW:
            causes = _joined(causes)
        for detail in _DETAILS:
            if len(causes) * 40 <= length and len(text := self._described(causes, detail)) <= length:
                return text
        return self._crowded(causes, length)

    def _crowded(self, causes: list[list[Failure]], length: int) -> str:
        """One line for each cause, as far as they fit. If not all do, the first two get their usual lines."""
        rows = [self._one_line(same) for same in causes[: length // 20]]
        if length > 1000 and sum(len(row) + 1 for row in rows) > length - 70:
            rows[:2] = [clipped(self._described([same], _DETAILS[1]), length // 3) for same in causes[:2]]
        shown: list[str] = []
        left = length - 70
        for row in rows:
            if (left := left - len(row) - 1) < 0 and shown:
                break
            shown.append(row if left >= 0 else clipped(row, max(length - 70, 80)))
        if rest := causes[len(shown) :]:
            shown.append(render("results.more_causes", count=f"{len(rest):,}", tests=f"{sum(map(len, rest)):,}"))
        return "\n".join(shown)

    def _described(self, causes: list[list[Failure]], detail: _Detail) -> str:
        return "\n".join("\n  ".join(self._rows(same, detail)) for same in causes)

    def _rows(self, same: list[Failure], detail: _Detail) -> Iterable[str]:
        first = same[0]
        names = _names(same, detail.names, detail.width)
        yield self._place(first.frames[0], detail.width) if first.frames else names
        if first.message:
            yield from message_lines(first.message, detail.lines, detail.width)
        if origin := first.origin:
            yield render("results.caused_by", message=clipped(origin.message.partition("\n")[0], detail.width))
            if origin.frames and origin.frames[0][:2] != first.frames[0][:2]:
                yield "  " + self._place(origin.frames[0], detail.width)
        variants = dict.fromkeys(_values(failure.message) for failure in same[:50])
        for variant in list(variants)[1 : 1 + detail.variants]:
            yield render("results.variant", message=clipped(variant, detail.width // 2 + 20))
        if detail.callers:
            # The test's own line shows the input, and the nearest caller often holds the mistake.
            callers = first.frames[1:]
            test = next((frame for frame in callers if re.search(_TEST_FILE, frame.file)), None)
            for frame in dict.fromkeys([*callers[: detail.callers - 1], *([test] if test else callers[-1:])]):
                if not re.match(_DECLARATION, self._project.filled(frame).source):
                    yield render("results.caller", place=self._place(frame, detail.width // 2))
        if first.printed and detail.printed:
            yield render("results.printed", text=clipped(first.printed, detail.printed).replace("\n", "\n    "))
        if first.frames:
            yield render("results.failed", names=names)

    def _place(self, frame: Frame, width: int) -> str:
        """`file:line in function: source`, as far as those are known."""
        file, line, function, source = self._project.filled(frame)
        place = f"{file}:{line}" if line else file
        if function not in ("", "<module>"):
            place += f" in {function}"
        return f"{place}: {clipped(source, width)}" if source else place

    def _one_line(self, same: list[Failure]) -> str:
        first = same[0]
        place = f"{first.frames[0].file}:{first.frames[0].line}: " if first.frames else ""
        names = _names(same, 1, 200).removeprefix(f"{first.frames[0].file}::" if first.frames else "")
        return f"{place}{clipped(_values(first.message), 100)} [{clipped(names, 60)}]".lstrip()


def _cause(failure: Failure) -> object:
    """What failures with one cause have in common: the frame and the kind of error, whatever the values."""
    if not failure.frames or not failure.frames[0].line:
        return masked(failure.message.partition("\n")[0]), *failure.frames[:1]
    kind = re.match(r"(?!AssertionError)[\w.]*(?:Error|Exception|Warning|Exit)\b|error\[\w+", failure.message)
    return *failure.frames[0][:2], kind and kind[0]


def _joined(causes: list[list[Failure]]) -> list[list[Failure]]:
    """One mistake often fails many tests in the same way, each at a line of its own. This makes those one cause."""
    alike: dict[object, list[Failure]] = {}
    for same in causes:
        key = id(same) if _is_in_source(same[0]) else masked(_values(same[0].message))
        alike.setdefault(key, []).extend(same)
    return sorted(alike.values(), key=lambda same: (not _is_in_source(same[0]), -len(same)))


def _is_in_source(failure: Failure) -> bool:
    return bool(failure.frames) and not re.search(_TEST_FILE, failure.frames[0].file)


def _values(message: str) -> str:
    """A message in one line. Where its first line is a general phrase, the values below stand for it."""
    first, *rest = message_lines(message, 4, 200)
    is_general = re.search(r"^expect\(|(?:equal|failed|:|actual\))$", first)
    if rest and (is_general or rest[0].startswith("expected: ")):
        return " ".join(row.strip() for row in rest if not re.fullmatch(r"\s*\+ \w+ - \w+", row))
    return first


def _names(same: list[Failure], most: int, width: int) -> str:
    """The tests' names. Each leaves out the file and the groups that it shares with the one before."""
    names = list(dict.fromkeys(failure.name for failure in same))
    shown: list[str] = []
    previous = ""
    for name in names[:most]:
        if sum(map(len, shown)) > width * 3 // 4:
            break
        shared = [
            found.end()
            for found in re.finditer(r"::| > |\.(?=test)", name)
            if previous[: found.end()] == name[: found.end()]
        ]
        shown.append(clipped(name[max(shared, default=0) :], width))
        previous = name
    left = len(names) - len(shown)
    return ", ".join(shown) + (render("results.more_tests", count=f"{left:,}") if left else "")
