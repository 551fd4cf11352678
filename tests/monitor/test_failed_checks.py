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


def red(*names):
    return "".join(f"FAILED {name} - assert 0\n" for name in names) + f"{len(names)} failed, 1 passed in 0.12s\n"


A, B, G = "tests/test_a.py::test_a", "tests/test_b.py::test_b[1]", "test_g.py::test_g"
CARGO_RED = "running 2 tests\ntest a::b ... FAILED\n\ntest result: FAILED. 1 passed; 1 failed; 0 ignored; 0 measured\n"
UNITTEST_RED = "=" * 70 + "\nFAIL: test_a (tests.test_a.Case.test_a)\n\nRan 2 tests in 0.001s\n\nFAILED (failures=1)\n"


@pytest.mark.parametrize(
    ("first", "output", "reruns", "others"),
    [
        (
            "pytest -q test_g.py",
            red(G),
            ["pytest", "pytest .", "pytest tests test_g.py", f"pytest '{G}'", "pytest -k test_g", "pytest test_*.py"],
            ["pytest -q tests", "pytest tests/", "pytest tests/test_g.py", "pytest -k other", "pytest -m slow"],
        ),
        (
            "pytest test_g.py",
            red(G),
            ["make test", "./run_tests.sh", "uv run pytest -n 2 --tb short 2>&1 | tail", "cd /repo && pytest"],
            ["cd api && pytest", "pytest --ignore test_g.py", f"pytest --deselect={G}", "make test-e2e", "pytest test"],
        ),
        (
            "pytest tests/test_a.py",
            red(A),
            ["pytest tests", "pytest ./tests/", "cd tests; pytest", "pytest /repo/tests", "pytest --ignore=docs"],
            ["pytest tests/unit", f"pytest {A}b", "pytest tests/test_a.py::test_b", "python test_b.py"],
        ),
        ("pytest", red(A, B), ["pytest tests", f"pytest {A}\npytest tests/test_b.py"], [f"pytest {A}", "pytest docs"]),
        ("cd api && pytest", red(A), ["pytest api", "pytest"], ["cd web && pytest", "pytest tests"]),
        ("pytest tests/unit > log", "", ["pytest tests", "pytest -x tests/unit"], ["pytest tests/e2e"]),
        ("python -m unittest", UNITTEST_RED, ["python -m unittest tests.test_a"], ["python -m unittest tests.test_b"]),
        ("npm run test:unit", "", ["npm test", "yarn test:unit"], ["npm run test:e2e", "pytest", "cargo test"]),
        ("npx jest src/a.test.js", "", ["npx jest src", "npm test"], ["npx jest lib", "npm test -- lib"]),
        ("go test ./a", "", ["go test ./...", "go test -v ./a/..."], ["go test ./b", "go test -run B ./..."]),
        ("cargo test", CARGO_RED, ["cargo test -q", "cargo test a::b"], ["cargo test other", "cargo test -p other"]),
    ],
    ids=range(11),
)
def test_only_a_pass_that_includes_the_failed_tests_clears_them(first, output, reruns, others):
    def is_cleared(by):
        is_pytest = "pytest" in first or "pytest" in by
        return not failed_checks([Command(first, output, 1), Command(by, GREEN if is_pytest else "", 0)])

    assert [command for command in reruns + others if is_cleared(command)] == reruns


def test_failed_tests_can_be_rerun_one_by_one():
    ran = [Command("pytest", red(A, B), 1), *(Command(f"pytest '{name}'", "1 passed in 0.1s", 0) for name in (A, B))]
    assert (failed_checks(ran[:2]), failed_checks(ran)) == (["tests"], [])
