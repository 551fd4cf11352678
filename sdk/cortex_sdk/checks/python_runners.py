"""Read the results of pytest, and of unittest, which Django's runner also uses."""

import re
from collections import Counter
from collections.abc import Iterator

from cortex_sdk.checks.results import Tests
from cortex_sdk.checks.scanning import counts, lines, mentions, outcome

_WORDS = "passed|failed|skipped|xfailed|xpassed|errors?|deselected|warnings?|subtests [a-z]+|tests? collected"
_VERDICT = "PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS"
_PERCENT = r"\[ *\d+(?:%|/\d+)\]"
_TEST_ID = r"[^\s:]++::[^\s\[]++(?:\[.*?\])?"
_PYTEST_LINE = "|".join(
    (
        rf"(?:=++ )?(?P<summary>(?:no tests ran|\d+ (?:{_WORDS}))(?:, \d+ [a-z ]+?)*)"
        r" in \d+\.\d+(?:s| seconds)(?: \([\w:, ]+\))?(?: =+)?",
        r"=++ (?P<banner>test session starts|short test summary info|FAILURES|ERRORS|PASSES|warnings summary) =+",
        r"-++ (?P<captured>Captured) std.+",
        r"_++ (?:ERROR (?:collecting|at \w+ of) )?(?P<heading>[^_ ].*|_\w.*) _+",
        r"(?:FAILED|ERROR|SUBFAILED(?>.*?[)\]](?= [^\s:]++::)))"
        r" (?P<listed>[^\s\[]++(?:\[.*?\])?)(?: - .*| -?\.\.\.)?",
        rf"(?P<test>{_TEST_ID}) (?P<verdict>{_VERDICT})(?: .*)?",
        rf"\[gw\d+\] (?:{_PERCENT} )?(?P<worker_verdict>{_VERDICT}) (?P<worker_test>.+)",
        rf"(?:[\w./\\-]+\.(?:py|rst|txt|md|ipynb) )?(?P<marks>[.FEsxXRuy,-]++) ++(?P<percent>{_PERCENT})",
        r"ImportError while loading conftest '(?P<conftest>.+)'\.",
    )
)
_MARKS = {"PASSED": ".", "FAILED": "F", "ERROR": "E", "SKIPPED": "s", "XFAIL": "x", "XPASS": "X"}


class _PytestRun:
    """What one pytest run has shown so far. If its summary was cut off, that is all there is to count.

    The names of failures come from `listed` (the short summary), `announced` (the lines of -v) or `headings` (above
    each traceback), in that order of preference. `marks` counts the progress characters.
    """

    def __init__(self) -> None:
        self.section = ""
        self.capturing = False
        self.complete = False
        self.marks: Counter[str] = Counter()
        self.listed: list[str] = []
        self.announced: list[str] = []
        self.headings: list[str] = []

    def see(self, line: re.Match[str]) -> None:
        """Take in one line that matched `_PYTEST_LINE`."""
        if line["banner"]:
            self.section, self.capturing = line["banner"], False
        elif line["captured"]:
            self.capturing = True
        elif line["heading"] and self.section in ("FAILURES", "ERRORS"):
            self.headings.append(line["heading"])
        elif line["listed"]:
            self.listed.append(line["listed"])
        elif line["marks"]:
            self.marks.update(line["marks"])
            self.complete = line["percent"] == "[100%]"
        elif verdict := line["verdict"] or line["worker_verdict"]:
            self.marks[_MARKS[verdict]] += 1
            if verdict in ("FAILED", "ERROR"):
                self.announced.append((line["test"] or line["worker_test"]).rstrip())
        elif line["conftest"]:
            self.announced.append(line["conftest"])

    def summed_up(self, summary: str) -> list[Tests]:
        """The run's result, from its summary line. A run that only collected tests has none."""
        totals = counts([summary])
        failed = totals["failed"] + totals["error"] + totals["errors"]
        if "collected" in summary and not failed:
            return []
        names = list(dict.fromkeys(self.listed or self.announced or self.headings)) if failed else []
        return [
            Tests("pytest", totals["passed"] + totals["xpassed"], failed, totals["skipped"] + totals["xfailed"], names)
        ]

    def cut_short(self) -> list[Tests]:
        """The result of a run without a summary line."""
        listed = [name for name in self.listed if ".py::" in name or self.section == "short test summary info"]
        passed, failed, skipped = (sum(self.marks[mark] for mark in kind) for kind in (".X", "FE", "sx"))
        return outcome("pytest", self.complete, passed, failed, skipped, listed or self.announced or self.headings)


def _pytest(text: str) -> Iterator[Tests]:
    summaries = (" passed", " failed", " error", " skipped", " deselected", "xpassed", "xfailed", " warning", "s ran")
    if not (
        (" in " in text and mentions(text, *summaries))
        or mentions(text, "%]", "FAILED", "= FAILURES =", "ERROR", "loading conftest")
    ):
        return
    run, nested = _PytestRun(), False
    for line in lines(_PYTEST_LINE, text):
        starts = line["banner"] == "test session starts"
        if nested:  # a run that a test made, shown among what it printed
            nested = not line["summary"]
        elif run.capturing and (starts or line["marks"]):
            nested = True
        elif line["summary"]:
            yield from run.summed_up(line["summary"])
            run = _PytestRun()
        else:
            if starts or (line["marks"] and run.complete):
                yield from run.cut_short()
                run = _PytestRun()
            run.see(line)
    yield from run.cut_short()


_UNITTEST_LINE = "|".join(
    (
        r"(?:Ran (?P<ran>\d+) tests? in \d+\.\d+s\n\n?(?P<end>OK|FAILED|NO TESTS RAN)"
        r"|FAILED(?= \((?:failures|errors|unexpected successes)=\d))(?: \((?P<details>[a-z =,\d]+)\))?",
        r"={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?P<method>\S++)(?: \((?P<place>[\w.]*+)\))?.*",
        r"(?P<announced>\w++) \((?P<announced_place>[\w.]++)\) \.\.\. (?:FAIL|ERROR)",
    )
)


def _unittest(text: str) -> Iterator[Tests]:
    if not mentions(text, "\nRan ", "\nFAILED (", "=\nFAIL: ", "=\nERROR: ", ") ... "):
        return
    reported: list[str] = []
    announced: list[str] = []
    for line in lines(_UNITTEST_LINE, text):
        if line["method"]:
            reported.append(unittest_name(line["method"], line["place"] or ""))
        elif line["announced"]:
            announced.append(unittest_name(line["announced"], line["announced_place"]))
        else:
            yield _unittest_run(int(line["ran"] or 0), line["details"] or "", line["end"] == "FAILED", reported)
            reported, announced = [], []
    yield from outcome("unittest", False, 0, 0, 0, reported or announced)


def _unittest_run(ran: int, details: str, has_failed: bool, reported: list[str]) -> Tests:
    """One run's result. `details` is the text in brackets after OK or FAILED."""
    pairs = (detail.partition("=") for detail in details.split(", "))
    totals = Counter({word: int(number) for word, _, number in pairs if number.isdecimal()})
    failed = max(totals["failures"] + totals["errors"] + totals["unexpected successes"], int(has_failed))
    skipped = totals["skipped"] + totals["expected failures"]
    names = list(dict.fromkeys(reported)) if failed else []
    # Each failing subtest is a failure, and so is a class's or a module's fixture, but neither is a test that ran.
    fixtures = sum(name.endswith(("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")) for name in names)
    failed_tests = max(0, failed - (len(reported) - len(names)) - fixtures)
    return Tests("unittest", max(0, ran - failed_tests - skipped), failed, skipped, names)


def unittest_name(method: str, place: str) -> str:
    """A test's name as `python -m unittest` takes it. Before Python 3.11, `place` did not end with the method."""
    name = place if place.endswith(f".{method}") else f"{place}.{method}".lstrip(".")
    return name.removeprefix("unittest.loader._FailedTest.")


READERS = (_pytest, _unittest)
