"""Which checks a turn's commands leave failing."""

import pytest

from cortex.monitor.failed_checks import Command, failed_checks

RED = "FAILED tests/test_a.py::test_a - assert 0\n1 failed, 7 passed in 0.12s\n"
GREEN = "8 passed in 0.10s\n"
MYPY = 'a.py:1: error: Name "x" is not defined  [name-defined]\nFound 1 error in 1 file (checked 1 source file)\n'
CARGO = "error[E0425]: cannot find value `x` in this scope\nerror: could not compile `a` due to 1 previous error\n"


@pytest.mark.parametrize(
    ("ran", "failing"),
    [
        ([("pytest", RED, 1)], ["tests"]),
        ([("pytest -q > /dev/null", "", 1)], ["tests"]),
        ([("pytest | tail -3", RED, 0)], ["tests"]),
        ([("pytest || true", RED, 0)], ["tests"]),
        ([("uv run pytest", RED, None)], ["tests"]),
        ([("sh ci.sh", RED, 0)], ["tests"]),
        ([("npm test", "", 1)], ["tests"]),
        ([("./run_tests.sh", "nope", 1)], ["tests"]),
        ([("python3 tests/test_a.py", "AssertionError", 1)], ["tests"]),
        ([("cd api && pytest --cov", GREEN, 1)], ["tests"]),
        ([("pytest", GREEN, 0), ("pytest", RED, 1)], ["tests"]),
        ([("pytest", RED, 1), ("ruff check", "All checks passed!", 0)], ["tests"]),
        ([("pytest", RED, 1), ("pytest tests/test_b.py", "2 passed in 0.1s", 0)], ["tests"]),
        ([("pytest", RED, 1), ("pytest tests/test_a.py -k other", "1 passed in 0.1s", 0)], ["tests"]),
        ([("pytest", RED, 1), ("pytest", GREEN, 0)], []),
        ([("pytest -x", RED, 1), ("python -m pytest -q | tail", GREEN, 0)], []),
        ([("pytest", RED, 1), ("pytest tests/test_a.py", "2 passed in 0.1s", 0)], []),
        ([("./run_tests.sh", "nope", 1), ("./run_tests.sh", "fine", 0)], []),
        ([("grep -r needle .", "", 1), ("rg test src", "", 1), ("git diff --exit-code", "+a", 1)], []),
        ([("pytest | grep FAILED", "", 1)], []),
        ([("pytest && grep TODO a.py", GREEN, 1)], []),
        ([("pytest && git commit -m done", GREEN + "nothing to commit", 1)], []),
        ([('test "$a" = b', "", 1), ("test -f x", "", 1), ("python latest.py", "", 1)], []),
        ([("cat old.log", RED, 0)], []),
        ([("mypy .", MYPY, 1)], ["typecheck"]),
        ([("pytest; mypy . | tail", GREEN + MYPY, 0)], ["typecheck"]),
        ([("pytest && make build", GREEN, 2)], ["build"]),
        ([("ruff check .", "", 1), ("pytest", RED, 1)], ["tests", "lint"]),
        ([("cargo build 2>&1 | tail", CARGO, 0)], ["build"]),
        ([("cargo build", CARGO, 101), ("cargo build 2>&1 | tail", "Finished dev", 0)], []),
    ],
    ids=lambda value: "; ".join(one if isinstance(one, str) else one[0] for one in value),
)
def test_the_last_run_of_each_check_counts(ran, failing):
    assert failed_checks(map(Command._make, ran)) == failing
