"""The readers, on the recorded output of real test runners and linters."""

import pytest

from checks.recorded import DIAGNOSTICS, TESTS, outputs
from cortex_sdk.checks import read_diagnostics, read_tests


def cases(table):
    return pytest.mark.parametrize(("tool", "command"), [(tool, command) for tool in table for command in table[tool]])


def tail(output, count):
    return "".join(output.splitlines(keepends=True)[-count:])


def head(output, count):
    return "".join(output.splitlines(keepends=True)[:count])


@cases(TESTS)
def test_counts_and_names(tool, command):
    expected = TESTS[tool][command]
    for way, output in outputs(tool, command).items():
        found = read_tests(output)
        assert (found and (found.runner, found.passed, found.failed, found.skipped, sorted(found.failing))) == (
            expected and (tool, *expected[:3], sorted(expected[3]))
        ), way
        assert read_diagnostics(output) == []


@cases(DIAGNOSTICS)
def test_diagnostics(tool, command):
    for way, output in outputs(tool, command).items():
        (found,) = read_diagnostics(output)
        items = [(item.file, item.line, item.code) for item in found.items]
        assert (found.tool, found.errors, found.warnings, items) == (tool, *DIAGNOSTICS[tool][command]), way
        assert read_tests(output) is None


@cases({tool: [command for command in TESTS[tool] if "-json" not in command] for tool in TESTS})
def test_cutting_the_output_does_not_change_pass_or_fail(tool, command):
    output = outputs(tool, command)["pipe"]
    whole = read_tests(output)
    several_runs = tool == "go" or command == "make test"  # a part of these can be a whole passing run
    cuts = (tail,) if several_runs else (tail, head)
    for count in range(1, output.count("\n") + 1):
        for cut in cuts:
            left = cut(output, count)
            within_summary = tool == "mocha" and left.endswith(("ms)\n", " pending\n"))
            if (found := read_tests(left)) and found.total and not within_summary:
                assert (found.runner, found.ok) == (tool, whole.ok), (cut.__name__, count)


@cases({tool: [command for command, expected in TESTS[tool].items() if expected] for tool in TESTS})
def test_two_runs_add_up(tool, command):
    output = outputs(tool, command)["pipe"]
    once, twice = read_tests(output), read_tests(output * 2)
    assert (twice.passed, twice.skipped, twice.failing) == (2 * once.passed, 2 * once.skipped, once.failing)
    assert once.failed <= twice.failed <= 2 * once.failed


@pytest.mark.parametrize(
    ("tool", "command", "cut", "count", "failed", "name"),
    [
        ("pytest", "pytest -q", tail, 2, 3, "test_red.py::test_query"),
        ("pytest", "pytest -v", head, 13, 2, "test_red.py::TestCart::test_total"),
        ("unittest", "python -m unittest -v", head, 6, 1, "test_red.Cart.test_query"),
        ("jest", "jest green red", tail, 25, 2, "query"),
        ("vitest", "vitest run green red --reporter default", head, 9, 2, "query"),
        ("mocha", "mocha green.js red.js -R spec", tail, 18, 2, "cart > total"),
        ("bun", "bun test green red ", tail, 8, 2, "query"),
        ("node", "node --test --test-reporter spec green.js red.js", tail, 14, 1, "query"),
        ("cargo", "cargo test", tail, 5, 1, "cart::total"),
        ("go", "go test ./green ./red", tail, 5, 1, "TestQuery"),
    ],
)
def test_what_a_cut_leaves(tool, command, cut, count, failed, name):
    found = read_tests(cut(outputs(tool, command)["pipe"], count))
    assert found.failed == failed
    assert name in found.failing


def test_go_fails_when_tail_leaves_only_passing_packages():
    assert read_tests(tail(outputs("go", "go test ./broken ./green")["pipe"], 2)).failed == 1


def test_every_tool_in_one_output():
    green = "".join(outputs(tool, next(iter(TESTS[tool])))["pipe"] for tool in TESTS)
    linted = "".join(outputs(tool, list(DIAGNOSTICS[tool])[1])["pipe"] for tool in DIAGNOSTICS)
    found = read_tests(linted + green)
    assert (found.runner, found.passed, found.ok) == ("+".join(TESTS), 18, True)
    errors = {each.tool: each.errors for each in read_diagnostics(green + linted)}
    assert errors == {"tsc": 3, "eslint": 1, "ruff": 2, "mypy": 2}


@pytest.mark.parametrize(
    ("tool", "command", "message"),
    [
        ("tsc", "tsc --noEmit red.ts other.ts --pretty true", "Cannot find name 'missing'."),
        ("eslint", "eslint red.js", "'missing' is not defined"),
        ("ruff", "ruff check --select F red.py ", "Undefined name `missing`"),
        ("mypy", "mypy red.py --pretty", 'Name "missing" is not defined'),
    ],
)
def test_messages_and_totals(tool, command, message):
    output = outputs(tool, command)["pipe"]
    (whole,), (cut,) = read_diagnostics(output), read_diagnostics(tail(output, 5 if tool == "tsc" else 2))
    assert whole.items[-1].message == message
    assert (cut.tool, cut.errors) == (tool, whole.errors)


@pytest.mark.parametrize("prefix", ["    ", "+", "# ", "notes.txt:12:", "     7\t", '    assert "'])
def test_quoted_results_are_not_results(prefix):
    for tool in TESTS | DIAGNOSTICS:
        output = outputs(tool, next(iter((TESTS | DIAGNOSTICS)[tool])))["pipe"]
        for text in ("".join(prefix + line for line in output.splitlines(True)), f"# Use\n```\n{output}```\n"):
            assert (read_tests(text), read_diagnostics(text)) == (None, []), tool
