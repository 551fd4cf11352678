"""Read test results and diagnostics from what a command printed, for `sh(...).tests` and for the monitor.

    results              the classes that are returned
    scanning             cleans the output, and finds lines in it
    python_runners       pytest and unittest
    javascript_runners   jest, vitest, mocha, bun and node
    tap                  node-tap and tape
    compiled_runners     cargo, nextest and go
    linters              tsc, eslint, ruff and mypy

Each of the last five has `READERS`: functions that take the cleaned output, and return nothing unless it is their
tool's. The output may have been cut by `head` or `tail`, so a reader counts failures in several ways and takes the
most. Patterns stay strings until a cheap substring test says that they may match, since every hook would have to
compile them.

The other modules say why tests failed. Only workers need that, so this module does not import them.

    failures             one failing test's report; `python_failures`, `javascript_failures` and `compiled_failures`
                         read them
    locating             finds the frames that are in the project's own code
    digests              groups failures by cause, and describes the causes
    messages             shortens a failure's message to the values that differ
    other_output         what is left of the output without the runner's report
    command_lines        whether a command asked for more than a test run
    excerpts             shortens any failed command's output to its errors
"""

from cortex_sdk.checks import compiled_runners, javascript_runners, linters, python_runners, tap
from cortex_sdk.checks.results import Diagnostic, Diagnostics, Tests
from cortex_sdk.checks.scanning import plain, prepared

__all__ = ["Diagnostic", "Diagnostics", "Tests", "plain", "read_diagnostics", "read_tests"]

_RUNNERS = (*python_runners.READERS, *javascript_runners.READERS, *tap.READERS, *compiled_runners.READERS)


def read_tests(output: str) -> Tests | None:
    """The test results in the output, or None if it has none.

    Several runs are added up. A run that was cut before its summary counts only if it shows a failure.
    """
    text = prepared(output)
    runs = [run for reader in _RUNNERS for run in reader(text)]
    if not runs:
        return None
    return Tests(
        "+".join(dict.fromkeys(run.runner for run in runs)),
        sum(run.passed for run in runs),
        sum(run.failed for run in runs),
        sum(run.skipped for run in runs),
        list(dict.fromkeys(name for run in runs for name in run.failing)),
    )


def read_diagnostics(output: str) -> list[Diagnostics]:
    """A report for each linter or type checker in the output. A clean tsc or eslint prints nothing, so has none."""
    text = prepared(output)
    return [found for reader in linters.READERS if (found := reader(text))]
