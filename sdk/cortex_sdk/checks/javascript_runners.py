"""Read the results of jest, vitest, mocha, bun and `node --test`. A file that does not load counts as a failure."""

from collections.abc import Iterator

from cortex_sdk.checks.results import Tests
from cortex_sdk.checks.scanning import captured, counts, lines, mentions, outcome

_SCRIPT = r"\S+\.[cm]?[jt]sx?"
_JEST_COUNTS = r" ++((?:\d+ [a-z]+, )*+\d+ (?:of \d+ )?total)"
_JEST_LINE = (
    rf"(?:FAIL| FAIL ) ++(?:\S++ ++)?(?P<file>{_SCRIPT})(?: \([\d.]+ ?m?s.*)?|  \u25cf (?P<test>\S.*)"
    r"| ++\u2715 (?P<crossed>.+?)(?: \(\d+ ?ms\))?"
)
_VITEST_COUNTS = r"  (no tests|\d+ [a-z]++(?: fail)?(?: \| \d+ [a-z]++(?: fail)?)*+ \(\d+\))"


def _jest(text: str) -> list[Tests]:
    if not mentions(text, " total\n", "FAIL "):
        return []
    summaries = captured(f"Tests:{_JEST_COUNTS}", text)
    totals, suites = counts(summaries), counts(captured(f"Test Suites:{_JEST_COUNTS}", text))
    files, names, marked_failed, not_loaded = [], [], [], []
    for line in lines(_JEST_LINE, text):
        if line["file"]:
            files.append(line["file"].removeprefix("./"))
        elif line["crossed"]:
            marked_failed.append(line["crossed"])
        elif line["test"] == "Test suite failed to run":
            not_loaded += files[-1:]
        elif line["test"] != "Console":
            names.append(line["test"].replace(" \u203a ", " > "))
    failed = max(totals["failed"] + len(set(not_loaded)), suites["failed"], len(set(files)))
    failing = (names or marked_failed) + not_loaded if failed else []
    return outcome("jest", summaries, totals["passed"], failed, totals["skipped"] + totals["todo"], failing)


def _vitest(text: str) -> list[Tests]:
    if not mentions(text, "Tests  ", "FAIL  ", " \u276f "):
        return []
    summaries = captured(f"(?: {{6}})?Tests{_VITEST_COUNTS}", text)
    totals, files = counts(summaries), counts(captured(f" ?Test Files{_VITEST_COUNTS}", text))
    start = r" FAIL  ++(?:\S++ ++)??"
    names = captured(rf"{start}({_SCRIPT} > .+)", text)
    not_loaded = captured(rf"{start}({_SCRIPT}) \[ \S+ \]", text)
    suites = sum(map(int, captured(r"\u23af++ Failed Suites (\d+) \u23af+", text))) or len(not_loaded)
    unhandled = sum(map(int, captured(r" {5}Errors  (\d+) errors?", text))) if summaries else 0
    unhandled = unhandled or sum(map(int, captured(r"Vitest caught (\d+) unhandled .+", text)))
    by_file = counts(captured(rf" \u276f (?:\S++ ++)??{_SCRIPT} +\((\d+ tests? \| \d+ failed).*", text))
    failed = max(max(totals["failed"], by_file["failed"]) + suites, files["failed"]) + unhandled
    if not names and (failed or "\n RUN  v" in text):
        names = captured(r" ++\u00d7 (.+?)(?: \d+ms)?", text)
    skipped = totals["skipped"] + totals["todo"] + totals["expected"]
    return outcome("vitest", summaries, totals["passed"], failed, skipped, names + not_loaded)


def _mocha(text: str) -> list[Tests]:
    if not mentions(text, " passing (", "\n      at ", "Exception during run: "):
        return []
    summaries = captured(r"(?:  )?(\d+ passing \(\d+[a-z]+\)(?:\n  \d+ pending)?(?:\n  \d+ failing)?)", text)
    totals = counts(summaries)
    # The failures come after the summary, so `tail` leaves only them, and their numbers say how many there are.
    error_follows = "" if totals["failing"] else r"(?=\n\n? {5,6}\w*Error\b)"
    reports = list(lines(rf"  (\d+)\) (.+(?:\n {{7}}.+){{0,12}}?):{error_follows}", text))
    names = [" > ".join(part.strip() for part in report[2].split("\n")) for report in reports]
    failed = totals["failing"] or max((int(report[1]) for report in reports), default=0)
    not_loaded = text.count("\n Exception during run: ")
    return outcome("mocha", summaries, totals["passing"], failed + not_loaded, totals["pending"], names)


def _bun(text: str) -> list[Tests]:
    if not mentions(text, " across ", "\nbun test v", "\n(fail) "):
        return []
    summaries = captured(r"((?: ?\d+ [a-z].*\n){1,9})Ran \d+ tests? across \d+ files?\..*", text)
    totals = counts(summaries)
    cross = r"|\u2717" if totals["fail"] or "\nbun test v" in text else ""
    names = captured(rf"(?:\(fail\){cross}) (.+?)(?: \[[\d.]++m?s\])?", text)
    names += captured(rf"({_SCRIPT}):\n\n# Unhandled error between tests", text)
    failed = max(totals["fail"], totals["error"] + totals["errors"])  # a file that does not load is counted as both
    finished = any(" pass\n" in summary for summary in summaries)
    return outcome("bun", finished, totals["pass"], failed, totals["skip"] + totals["todo"], names)


def _node(text: str) -> list[Tests]:
    if not mentions(text, "\n# cancelled ", "\n\u2139 cancelled ", "\nTAP version ", "\n# Subtest: ", "\u2716 "):
        return []
    fields = "".join(rf"[#\u2139] {word} (\d+)\n" for word in ("fail", "cancelled", "skipped"))
    summaries = list(lines(rf"(?:[#\u2139] pass (\d+)\n)?{fields}[#\u2139] todo (\d+)", text))
    passed, failed, cancelled, skipped, todo = (sum(int(line[at] or 0) for line in summaries) for at in range(1, 6))
    finished = any(line[1] for line in summaries)
    return outcome(
        "node",
        finished,
        passed,
        failed + cancelled,
        skipped + todo,
        [*_failures_in_tap(text), *_failures_in_spec(text)],
    )


def _failures_in_tap(text: str) -> Iterator[str]:
    """The failing tests in node's TAP output, except to-dos and those that fail only through a subtest."""
    for line in lines(r" *+not ok \d+ - (.+)\n ++---\n ++duration_ms: .+((?:\n ++\w+: .*){0,4})", text):
        if "'subtestsFailed'" not in line[2] and " # TODO" not in line[1]:
            yield line[1].replace("\\#", "#")


def _failures_in_spec(text: str) -> list[str]:
    """The failing tests in node's spec output: from the list at its end, else from the marked lines."""
    marked_failed = r"\u2716 (.+) \([\d.]++ms\)"
    if recapped := captured(rf"test at .+\n{marked_failed}", text):
        return recapped
    groups = set(captured(r" *+\u25b6 (.+)", text))
    return [name for name in captured(f" *+{marked_failed}", text) if name not in groups]


def _mocha_tap(text: str) -> list[Tests]:
    if "\n# pass " not in text:
        return []
    summaries = list(lines(r"# pass (\d+)\n# fail (\d+)\n1\.\.(\d+)", text))
    passed, failed, planned = (sum(int(line[at]) for line in summaries) for at in (1, 2, 3))
    names = captured(r"not ok \d+ (.+)", text) if failed else []
    return outcome("mocha", summaries, passed, failed, max(0, planned - passed - failed), names)


READERS = (_jest, _vitest, _mocha, _mocha_tap, _bun, _node)
