"""Why tests failed, and the digest of that, on the recorded output of real runners."""

import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checks import recorded
from checks.faults import NODE, PROBLEMS, output, write_project
from cortex_sdk.checks import Tests, command_lines, read_tests
from cortex_sdk.checks.digests import Run
from cortex_sdk.checks.excerpts import excerpt
from cortex_sdk.checks.locating import Project
from cortex_sdk.checks.messages import message_lines, without_repeats

CASES = [(tool, command) for tool in PROBLEMS for command in PROBLEMS[tool]]


def read(text, root="/project", command=""):
    directories = command_lines.read(command, str(root)).directories
    project = Project(
        str(root), directories, lambda path: Path(path).read_text() if Path(path).is_file() else "", lambda _: []
    )
    return Run(text, read_tests(text), project)


def replayed(tool, command, root):
    write_project("faults.txt", tool, root)
    return read(output(tool, command, root), root, command)


@pytest.mark.parametrize(("tool", "command"), CASES)
def test_each_failing_test_has_its_place_and_message(tool, command, tmp_path):
    problems = replayed(tool, command, tmp_path).problems()
    assert len(problems) == len(PROBLEMS[tool][command])
    for ending, file, line, part in PROBLEMS[tool][command]:
        (problem,) = [problem for problem in problems if problem.name.endswith(ending)]
        assert (problem.file, problem.line) == (file, line), problem
        assert part in problem.message
    tests = read_tests(output(tool, command, tmp_path))
    assert tests.runner == tool
    assert set(tests.failing) <= {problem.name for problem in problems}


@pytest.mark.parametrize(
    ("tool", "command", "place"),
    [
        ("pytest", "pytest --color=yes", 'shop/cart.py:5 in price: return item["cost"]'),
        ("pytest", "pytest -q --tb=line", 'shop/cart.py:5 in price: return item["cost"]'),
        ("unittest", "python -m unittest -b", 'shop/cart.py:5 in price: return item["cost"]'),
        ("jest", "npm test", "lib/cart.js:5 in price: return item.cost.amount;"),
        ("vitest", "vitest run", "lib/cart.mjs:5 in price: return item.cost.amount;"),
        ("mocha", "npm test", "lib/cart.js:5 in price: return item.cost.amount;"),
        ("bun", "bun test", "lib/cart.js:5 in price: return item.cost.amount;"),
        *(("node", command, "lib/cart.js:5 in price: return item.cost.amount;") for command in NODE),
        ("cargo", "cargo test --no-fail-fast", "src/lib.rs:6 in price: costs[at]"),
        ("go", "go test ./...", "cart/cart.go:3 in Price: return costs[at]"),
    ],
)
def test_a_shared_cause_is_described_once_and_debugging_output_stays(tool, command, place, tmp_path):
    run = replayed(tool, command, tmp_path)
    digest = run.digest(2400)
    assert digest.count(place) == 1
    assert "debug: label" in digest + run.other_output() or "--tb=line" in command
    assert run.other_output().replace("Stdout:", "").replace("debug: label", "").strip() == ""


@pytest.mark.parametrize("tool", recorded.TESTS)
def test_every_recorded_failure_has_a_problem(tool):
    for command, expected in recorded.TESTS[tool].items():
        for way, text in recorded.outputs(tool, command).items() if expected else ():
            problems = read(text).problems()
            assert {problem.name for problem in problems} >= set(expected[3]), (command, way)
            is_silent = any(word in command for word in ("crash", "exits"))
            assert is_silent or all(problem.message for problem in problems), (command, way)


def many_failures(count, causes):
    reports = "".join(
        f"____ test_{at} ____\nshop/m{at % causes}.py:7 : in f\n".replace(" :", ":")
        + f"    return g()\nE   KeyError: {at}\n"
        for at in range(count)
    )
    listed = "".join(f"FAILED t.py::test_{at}\n" for at in range(count))
    return f"==== FAILURES ====\n{reports}==== short test summary info ====\n{listed}{count} failed in 1.00s\n"


@pytest.mark.parametrize(("count", "causes"), [(900, 1), (900, 12), (60, 30), (900, 900)])
def test_a_digest_has_its_length_and_accounts_for_every_cause(count, causes):
    run = read(many_failures(count, causes))
    digest = run.digest(2400)
    assert len(digest) <= 2400
    shown = len(re.findall(r"(?m)^shop/m", digest))
    assert shown == causes or f"{causes - shown} more causes" in digest
    assert shown >= min(causes, 30)
    assert len(run.problems()) == count
    assert len(repr(run.problems())) < 2500


def failing(*failures):
    """pytest's output for these names, places and messages."""
    reports = "".join(f"____ {name} ____\n{place}: in f\n    g()\nE   {said}\n" for name, place, said in failures)
    listed = "".join(f"FAILED tests/t.py::{name}\n" for name, _, _ in failures)
    return f"==== FAILURES ====\n{reports}==== short test summary info ====\n{listed}{len(failures)} failed in 1.00s\n"


def test_many_failed_assertions_become_examples_and_every_cause_in_the_source_stays():
    asserted = [(f"test_{at}", f"tests/t{at % 5}.py:{at + 1}", f"assert [] == [{'x, ' * at}]") for at in range(100)]
    raised = [(f"test_raises_{at}", f"shop/m{at}.py:7", "KeyError: 1") for at in range(8)]
    odd = ("test_odd", "tests/t0.py:500", "TypeError: no length")
    digest = read(failing(*asserted, odd, *raised)).digest(2400)
    assert all(f"{place} in f: g()" in digest for _, place, _ in [*raised, odd])
    assert digest.count("assert [] ==") == 3
    assert "more causes, of " in digest
    assert len(digest) < 1200


def test_a_name_is_not_shortened_inside_its_parameters():
    digest = read(failing(*((f"test_ip[fe80::{at}]", "shop/ip.py:7", "KeyError: 1") for at in "ab"))).digest(2400)
    assert "failed: tests/t.py::test_ip[fe80::a], test_ip[fe80::b]" in digest


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("assert.throws(() => {\n  f();\n});", "assert.throws(() => { f(); });"),
        ("cases.forEach((x) => {\n  f();\n});", "cases.forEach((x) => {"),
        ("check([\n" + "  1,\n" * 20 + "]);", "check(["),
    ],
)
def test_a_statement_is_joined_unless_it_is_a_block_or_long(code, shown, tmp_path):
    (tmp_path / "a.test.js").write_text(code)
    report = "==== FAILURES ====\n____ test_a ____\na.test.js:1: Error\nE   Error\n1 failed in 1.00s\n"
    assert read(report, tmp_path).digest(2400).splitlines()[0] == f"a.test.js:1: {shown}"


@pytest.mark.parametrize("causes", [1, 8, 18])
def test_the_first_name_of_each_cause_is_whole(causes):
    failures = [(f"test_{'long_' * 12}[case{at}]", f"shop/m{at % causes}.py:7", "KeyError: 1") for at in range(50)]
    digest = read(failing(*failures)).digest(2400)
    assert all(f"tests/t.py::{name}" in digest for name, _, _ in failures[:causes])


@pytest.mark.parametrize(("tool", "command"), [case for case in CASES if "long.js" in case[1]])
def test_long_values_show_their_difference_once(tool, command, tmp_path):
    digest = replayed(tool, command, tmp_path).digest(2400)
    assert [len(re.findall(rf"(?m)^ *[-+].*{word}", digest)) for word in ("fresh", "stale")] == [2, 2]
    assert "also at test/long.js:9\n  failed: text, copy" in digest
    assert "row 2" not in digest


@pytest.mark.parametrize(
    ("tool", "command", "text", "count"),
    [
        ("tap", "RUNNER=tape node test/cart.js", "should be", 0),
        ("pytest", "pytest --color=yes", "test_label", 1),
        ("cargo", "cargo test --no-fail-fast", "labels", 1),
        ("go", "go test ./...", "TestLabel", 1),
    ],
)
def test_names_are_not_repeated(tool, command, text, count, tmp_path):
    assert replayed(tool, command, tmp_path).digest(2400).count(text) == count


def test_a_diff_goes_only_if_the_first_line_has_its_values():
    assert without_repeats("assert 'a|' == 'a|x'\n  - a|x\n  ?   -\n  + a|") == "assert 'a|' == 'a|x'"
    assert without_repeats("expected 3 to be 2 (- expected, + actual)\n- 2\n+ 3") == "expected 3 to be 2"
    for kept in ("expected [ 1, …(2) ] to equal [ 1, …(2) ]\n- 1\n+ 2", "assert 1 == 2\n + where 1 = f()"):
        assert without_repeats(kept) == kept


def test_warnings_that_tail_has_cut_are_not_other_output():
    warning = "tests/t.py::test_error\n  /project/t.py:3: UserWarning: will fail\n    warn()\n\n"
    ending = "-- Docs: https://docs.pytest.org/en/stable/\n9 passed, 9 warnings in 0.10s\n"
    assert read(f"built\n{warning * 9}{ending}").other_output() == "built"


def test_a_long_diff_keeps_both_values_where_they_differ():
    same = "x" * 500
    rows = message_lines(
        "\n".join(["not equal", *["  context"] * 30, f"- {same}old{same}", f"+ {same}new{same}"]), 4, 100
    )
    assert ["old" in rows[-2], "new" in rows[-1], len(rows)] == [True, True, 4]
    assert len(rows[-1]) < 40


def test_tests_saved_before_there_were_problems():
    saved = b"ccortex_sdk.checks.results\nTests\n(Vpytest\nI1\nI1\nI0\n(lVt.py::test_a\natR."
    tests = pickle.loads(saved)
    assert tests == Tests("pytest", 1, 1, 0, ["t.py::test_a"])
    assert [tuple(problem) for problem in tests.problems] == [("t.py::test_a", "", 0, "")]


@pytest.mark.parametrize(
    ("wants", "commands"),
    [
        ("tests", ["pytest -q", "cd a && CI=1 npm test 2>&1 | tail -20", ["python", "-m", "unittest"], "make", "tox"]),
        ("tests", ["pip install -e . && pytest -k 'a; cat b'", "go test ./... -v", "node --test", "./run_tests.sh"]),
        (
            "more",
            ["git diff; pytest", "pytest -xsv", "pytest --cov=shop", "python report.py", "ruff check . && pytest"],
        ),
        ("more", ["python -c 'import test_a'", "pytest 'unclosed", "cargo test -- --nocapture", "pytest\nls"]),
        ("file", ["cat test.log", "cd a; cat test.log; exit 1"]),
        ("all", ["cat test.log | head", "pytest | grep -i passed", "pytest --collect-only", "git log", "pytest -l"]),
    ],
)
def test_what_a_command_asks_to_see(wants, commands):
    assert [command_lines.read(command, "/project").wants for command in commands] == [wants] * len(commands)


@pytest.mark.parametrize(
    "cause",
    [
        "src/a.c:3:5: error: 'x' undeclared\n    3 |     x = 1;",
        'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\nKeyError: 1',
        "error[E0308]: mismatched types\n --> src/lib.rs:9:24",
        "2031-01-01 12:00:00 ERROR the disk is full",
        "could not reach the database",
    ],
)
def test_an_excerpt_finds_the_cause_among_noise(cause):
    noise = "".join(f"compiling errors/file{at}.c, 0 errors\n" for at in range(2000))
    shown = excerpt(f"{noise}{cause}\n{noise}stopped", 600)
    assert cause in shown
    assert shown.endswith("stopped")
    assert len(shown) <= 600


@given(st.sampled_from(CASES), st.data())
def test_damaged_output_never_raises(case, data):
    whole = output(*case)
    start, end = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))
    text = whole[:start] + data.draw(st.text(max_size=5)) + whole[end:]
    if read_tests(text):
        run = read(text)
        assert len(run.digest(1000)) <= 1000
        assert len(excerpt(run.other_output(), 300)) <= 300
        assert all(problem.line >= 0 for problem in run.problems())
