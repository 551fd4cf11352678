"""Test results and diagnostics

Reading them takes time in proportion to the output, whatever is in it.
"""

from benchmarks.harness import Row, compare
from cortex_sdk.checks import read_diagnostics, read_tests

# These wake every reader, so that none is let off by its cheap first look.
_CLUES = (
    "FAILED FAIL  ... FAILED\nRan  total\n passing ( across \n# cancelled \n# pass \n run: \nok  "
    '"Action":" error TS  error  .py: : error:\n'
)
_REPEATS = ("1", " ", "=", "\r", "\x1b[", "\x1b[A", "a/", "\n", "1 passed, ", "  1) a\n       ", "FAILED a.py::b[\n")
_SMALL = 100_000


def _read(text: str) -> object:
    return read_tests(text), read_diagnostics(text)


def _growth(name: str, small: list[str], large: list[str]) -> Row:
    ours, baseline = compare(lambda: [_read(text) for text in large], lambda: [_read(text) for text in small * 10], 3)
    return Row(name, ours * 1e3, baseline * 1e3, "ms", "ten outputs of a tenth the size", 2)


def _repeats(size: int) -> list[str]:
    return [_CLUES + unit * (size // len(unit)) for unit in _REPEATS]


def measure() -> list[Row]:
    return [
        _growth("Read results from one 50 MB line", [_CLUES + "x" * 5_000_000], [_CLUES + "x" * 50_000_000]),
        _growth("Read results from hostile repeats", _repeats(_SMALL), _repeats(10 * _SMALL)),
    ]
