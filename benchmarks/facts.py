"""Test results and diagnostics

Parsing a command's output for them should take time in proportion to its size, whatever it holds. So each row compares
a large output with ten outputs of a tenth the size. The repeats are short strings that could make a parser backtrack.
"""

from benchmarks.harness import Row, compare
from cortex_sdk.checks import read_diagnostics, read_tests

# Each parser first looks for a marker of its tool, and stops if there is none. These markers make them all run.
_MARKERS = (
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
    return [_MARKERS + unit * (size // len(unit)) for unit in _REPEATS]


def measure() -> list[Row]:
    return [
        _growth("Read results from one 50 MB line", [_MARKERS + "x" * 5_000_000], [_MARKERS + "x" * 50_000_000]),
        _growth("Read results from hostile repeats", _repeats(_SMALL), _repeats(10 * _SMALL)),
    ]
