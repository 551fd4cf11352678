"""Read the results of `cargo test`, nextest and `go test`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from cortex_sdk.checks.results import Tests
from cortex_sdk.checks.scanning import captured, counts, lines, mentions, outcome

_DEEPEST_SUBTEST = 10


def _cargo(text: str) -> list[Tests]:
    """A test binary that crashed or did not compile counts as one failure."""
    if not mentions(text, "\ntest result: ", " FAILED\n", "to rerun pass", "could not compile `"):
        return []
    names = captured(r"test (.+) \.\.\. FAILED", text) + captured(r"(\S.*) --- FAILED", text)
    totals: Counter[str] = Counter()
    start = 0
    for summary in lines(r"test result: (?:ok|FAILED)\. (\d+ passed; (\d+) failed; \d+ ignored).*", text):
        totals.update(counts([summary[1]]))
        before = text[start : summary.start()].rstrip("\n").rpartition("\nfailures:")[2].split("\n")
        if int(summary[2]):
            names += [line[4:] for line in before[-int(summary[2]) :] if line.startswith("    ")]
        start = summary.end()
    # A doc-test's line number moves with every edit above it.
    names = [re.sub(r" \(line \d+\)| - should panic$", "", name) for name in names]
    rerun = r"error: (?:doc)?test failed, to rerun pass [`'](.+)[`']"
    broken = captured(rf"{rerun}\n\nCaused by:\n  process didn't exit .+ \((?!exit \w+: 101)[a-z ]+: \d.*", text)
    unbuilt = captured(r'error: could not compile (`[^`\n]+` \((?:test "[^"\n]+"|[^()\n]+ test)\)).*', text)
    broken += [name.replace("`", "") for name in unbuilt]
    failed = max(totals["failed"] + len(broken), len(captured(rerun, text)))
    return outcome("cargo", start, totals["passed"], failed, totals["ignored"], names + broken)


def _nextest(text: str) -> list[Tests]:
    if not mentions(text, " run: ", "   FAIL ["):
        return []
    summaries = captured(r" *+Summary \[ *[\d.]+s\] [\d/]+ tests? run: (.+)", text)
    totals = counts(summaries)
    failed = totals["failed"] + totals["timed"] + totals["exec"]
    names = captured(r" ++(?:FAIL|TIMEOUT|SIG[A-Z]+) \[ *[\d.]+s\] (?:\([ \d/]+\) )?\S+ (.+)", text)
    return outcome("cargo", summaries, totals["passed"], failed, totals["skipped"], names)


_GO_LINE = (
    r"(?:---| ++---(?= \w+: [^\s/]++/)) (?P<verdict>PASS|FAIL|SKIP): (?P<test>\S++) \([\d.]+s\)"
    r"|(?P<end>ok  |FAIL)[ \t]++(?P<package>\S++)[ \t]++"
    r"(?:\d+\.\d{3}s|\(cached\)|\[(?:build|setup) failed\])(?P<note>.*)"
)
_GO_EVENT = (
    r'\{(?:"Time":"[^"\n]*",)?"Action":"(pass|fail|skip)","Package":"([^"\n]+)"(?:,"Test":"((?:[^"\\\n]|\\.)++)")?.*'
)


def _go(text: str) -> Iterator[Tests]:
    """Go prints the verdicts of a package's tests, and then one line for the package."""
    if not mentions(text, "\nok  ", "\nFAIL", "--- FAIL: ", "--- PASS: "):
        return
    runs: list[Tests] = []
    tests: list[tuple[str, str]] = []
    for line in lines(_GO_LINE, text):
        if line["test"]:
            tests.append((line["verdict"], line["test"]))
        elif "[no tests to run]" in line["note"]:
            runs.append(Tests("go"))
        else:
            runs += _go_package(tests, line["package"], line["end"] == "FAIL")
            tests = []
    runs += _go_tests(tests, finished=bool(tests) and "\nPASS\n" in text[text.rfind("--- ") :])
    yield from runs
    if runs and "\nFAIL\n" in text and not any(run.failed for run in runs):
        yield Tests("go", failed=1)  # the package that failed was cut off


def _go_json(text: str) -> Iterator[Tests]:
    """Read the events of `go test -json`, in which packages are interleaved."""
    if '"Action":"' not in text:
        return
    packages: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for event in lines(_GO_EVENT, text):
        action, package, test = event.groups()
        if test:
            packages[package].append((action.upper(), test))
        elif action != "skip":
            yield from _go_package(packages.pop(package, []), package, action == "fail")
    for tests in packages.values():
        yield from _go_tests(tests, finished=False)


def _go_package(tests: list[tuple[str, str]], package: str, has_failed: bool) -> list[Tests]:
    """One package's result from its (verdict, name) pairs. Without -v, a passing package counts as one test."""
    if has_failed and all(verdict != "FAIL" for verdict, _ in tests):
        tests = [*tests, ("FAIL", package)]
    return _go_tests(tests or [("PASS", package)], finished=True)


def _go_tests(tests: list[tuple[str, str]], finished: bool) -> list[Tests]:
    """Count (verdict, name) pairs. A test that only repeats the verdict of a subtest is not counted again."""
    repeats = set()
    for verdict, name in tests:
        parts = name.split("/", _DEEPEST_SUBTEST)
        repeats.update({(verdict, "/".join(parts[:depth])) for depth in range(1, len(parts))})
    own = [test for test in tests if test not in repeats]
    totals = Counter(verdict for verdict, _ in own)
    failing = [name for verdict, name in own if verdict == "FAIL"]
    return outcome("go", finished, totals["PASS"], totals["FAIL"], totals["SKIP"], failing)


READERS = (_cargo, _nextest, _go, _go_json)
