"""What a command printed besides a test runner's own report: the tests' debugging output, or another tool's.

Lines are taken away only where they have a form that the runner is known to print, so an unknown line always stays.
"""

import re
from collections.abc import Iterable

_SCRIPT = r"\S+\.[cm]?[jt]sx?"
_PERCENT = r" *+\[ *\d+(?:%|/\d+)\]"
_VERDICT = r"(?:SUB)?(?:PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)"
_TAP = (
    r"TAP version \d+| *+(?:not )?ok \d+.*(?:\n +---(?:\n(?! +\.\.\.\n|\S).*+)*+\n +\.\.\.)?| *+1\.\.\d+.*| *+\}"
    r"| *+# (?:Subtest.*|time=.*|failed \d.*|(?:todo|skip): \d+|\{ total: .*|ok)"
    r"|[#\u2139] (?:tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) +[\d.]+"
)
_WRAPPERS = (
    r"> \S+@\S* \S+.*\n> .*|> \w*test\S*\n> .*"
    r"|npm (?:ERR!|error) (?:Test failed|Lifecycle|code|path|command|workspace|loc).*|npm notice(?: .*)?"
    r"|make(?:\[\d+\])?: (?:\*\*\* \[.*|\w+ing directory .*)|yarn run v.*|Done in [\d.]+s\.| ELIFECYCLE .*"
)
# For each runner, its whole lines.
_OWN_LINES = {
    "pytest": (
        r"=+ test session starts =+(?:\n(?!collect).+){0,12}?(?=\ncollect|\ncreated: |\n\n)|collect(?:ing|ed) .*"
        r"|created: \d.*|\d+ workers \[.*|scheduling tests via .*|bringing up nodes\.\.\."
        r"|=+ warnings summary.*(?:\n(?!-- Docs: |===).*+)*+(?:\n-- Docs: .*)?"
        r"|=+ (?:FAILURES|ERRORS|short test summary info) =+|!+ (?:Interrupted: \d|stopping after|xdist).*"
        r"|(?:=+ )?(?:\d+ [a-z ]+, )*\d+ [a-z ]+ in \d+\.\d+s.*"
        rf"|(?:\S+\.\w+ )?[.FEsxXRu,]*+(?:{_PERCENT})?|(?:\[gw\d+\] (?:\[.{{4,12}}\] )?)?{_VERDICT}\b.*"
        rf"|[^\s:]++::\S.*? {_VERDICT}\b.*|[^\s:]++::\S++(?: .*\])? ?"
    ),
    "unittest": (
        r"[.FEsxu]+|-{70}|Ran \d+ tests? in .*|(?:OK|FAILED)(?: \(.*\))?| *\w+ \([\w.]+\)(?: .*)?|ok|FAIL|ERROR"
        r"|.* \.\.\. (?:ok|FAIL|ERROR|skipped .*|expected failure)|(?:Creating|Destroying) test database .*"
        r"|Found \d+ test\(s\)\.|System check identified no issues.*"
    ),
    "jest": (
        r" ?(?:PASS|FAIL) .*(?:\n(?:  (?!\u25cf|console\.).*))*+|(?:Test Suites|Tests|Snapshots|Time): .*"
        r"|Ran all test suites.*|Summary of all failing tests|  \u25cf Console| +console\.\w+| +at .*:\d+:\d+\)?"
    ),
    "vitest": (
        r" (?:RUN|DEV)  v.*| +[\u2713\u00d7\u276f\u2193\u2192] .*|\u23af.*"
        r"| *(?:Test Files|Tests|Start at|Duration|Errors)  .*|std(?:out|err) \| .*|[\u00b7x*-]+"
    ),
    "mocha": (
        r"(?:  .*\n){0,12}? +(?:[\u2714\u2713-]|\d+\)) .*|  [.,!\u2024]+|  \d+ (?:passing \(.*|pending|failing)|" + _TAP
    ),
    "bun": (
        rf"bun test v.*|{_SCRIPT}:|(?:\((?:pass|fail|skip|todo)\)|[\u2713\u2717\u00bb]) .*|Ran \d+ tests? across .*"
        r"| ?\d+ (?:pass|fail|skip|todo|errors?|filtered out|expect\(\) calls|tests? failed:)"
    ),
    "node": rf" *+[\u2714\u2716\u25b6\ufe63] .*|{_TAP}",
    "tap": rf"# .*|{_TAP}",
    "cargo": (
        r" +(?:Compiling|Finished|Running|Doc-tests|Downloaded|Downloading|Updating|Locking|Blocking|Starting) .*"
        r"|running \d+ tests?|test .+ \.\.\. (?:ok|FAILED|ignored.*)|test result: .*|failures:(?:\n    .+)*+"
        r"|[.Fi]+(?: \d+/\d+)?|\S.* --- FAILED|error: (?:(?:doc)?test failed, to rerun|could not compile|test run f).*"
        r"|error: \d+ targets? failed:(?:\n    .+)*+|note: (?:run with `RUST_BACKTRACE|Some details are omitted).*"
        r"|warning: build failed, wait.*|For more information about.*|Some errors have detailed.*|all doctests ran .*"
        r"| +(?:PASS|FAIL|Summary) \[.*|warning: .*\n +--> .*(?:\n.+)*+|warning: `.+ generated \d+ warning.*"
    ),
    "go": (
        r" *+(?:=== (?:RUN|CONT|NAME|PAUSE) |--- (?:PASS|FAIL|SKIP): ).*| {4,}+\S+\.go:\d+: .*(?:\n {8}.*)*+"
        r'|(?:ok  |FAIL|\?   )\t(?!.*coverage: ).*|PASS|FAIL|exit status \d+|\{"(?:Time|ImportPath|Action)":.*'
    ),
}
# For the runners that leave a line unfinished while a test runs, what stands before the test's own output.
_PREFIXES = {
    "pytest": r"[^\s:]++::\S++ |[\w./-]+\.py [.FEsx]*+|\.[.FEsx]*+(?=[^./])",
    "mocha": r"  [.,!\u2024]{2,}",
    "node": "# ",
}


def other_output(text: str, runners: Iterable[str], reports: Iterable[tuple[int, int]]) -> str:
    """The text without the spans of the `reports` of failures, and without the lines that the runners always print."""
    kept, at = [], 0
    for start, end in sorted(reports):
        kept.append(text[at : max(at, start)])
        at = max(at, end)
    text = "\n".join([*kept, text[at:], ""])
    text = _without_cut_warnings(text)
    gone = "\n\0"  # so that only the blank lines next to a line that was taken away go with it
    for runner in runners:
        text = re.sub(rf"\n(?=.|\n  )(?:{_OWN_LINES[runner]}|{_WRAPPERS})(?<!\n)(?=\n)", gone, text)
        if runner in _PREFIXES:
            text = re.sub(rf"\n(?:{_PREFIXES[runner]})", "\n", text)
    return re.sub(r"\n++(?:\0\n++)+|\n{3,}", "\n", text).strip("\n").rstrip()


def _without_cut_warnings(text: str) -> str:
    """The text without the end of pytest's list of warnings, where `tail` has cut its heading off."""
    above, link, below = text.partition("\n-- Docs: https://docs.pytest.org/")
    if not link or "= warnings summary" in above:
        return text
    rows = above.split("\n")
    while rows and re.match(r"$|  |\S+\.\w+:", rows[-1]):
        rows.pop()
    return "\n".join(rows) + "\n" + below.partition("\n")[2]
