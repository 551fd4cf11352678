"""Read test results and diagnostics from what a command printed.

Patterns stay strings until a cheap substring says that they may match, since every hook process would compile them.
"""

from cortex_sdk.checks import compiled_runners, javascript_runners, linters, python_runners
from cortex_sdk.checks.results import Diagnostic, Diagnostics, Tests
from cortex_sdk.checks.scanning import plain, prepared

__all__ = ["Diagnostic", "Diagnostics", "Tests", "plain", "read_diagnostics", "read_tests"]

_RUNNERS = (*python_runners.READERS, *javascript_runners.READERS, *compiled_runners.READERS)


def read_tests(output: str) -> Tests | None:
    """Several runs are added up. A run that was cut before its summary counts only if it shows a failure."""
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
    """One for each tool that is recognised. A clean run of tsc or eslint prints nothing, and so is not."""
    text = prepared(output)
    return [found for reader in linters.READERS if (found := reader(text))]
