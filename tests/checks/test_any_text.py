"""The readers of test output find nothing in other text, and never raise."""

import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checks.recorded import EXPECTED, outputs
from cortex_sdk.checks import plain, read_diagnostics, read_tests

REAL = [output for tool in EXPECTED for command in EXPECTED[tool] for output in outputs(tool, command).values()]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "3 passed, 1 failed",
        "All 12 tests passed in 3.5s on my laptop",
        "a1b2c3d Fix the 2 failed tests\nd4e5f6a test: 5 passed in 0.12s",
        "ERROR app.py - the server went away\nFAILED to connect\nOK\nPASS\nFAIL\nok  then",
        "Steps:\n  1) Install:\n     run make\n  2) Enjoy",
        "  ● nginx.service - a web server\n✗ not logged in",
        "usage: tool.py [-h]\ntool.py: error: unrecognized arguments: -x",
        "Downloading ... [ 45%]\n[100%] Built target shop",
        "Fetching index ... [100%]",
        "error: could not compile `shop` (lib) due to 1 previous error",
    ],
)
def test_ordinary_text(text):
    assert (read_tests(text), read_diagnostics(text)) == (None, [])


def test_the_source_of_test_runners():
    sources = [*Path(sysconfig.get_path("stdlib"), "unittest").glob("*.py"), *Path(__file__).parent.glob("*.py")]
    sources += Path(pytest.__file__).parent.with_name("_pytest").glob("*.py")
    assert len(sources) > 40
    assert [path for path in sources if read_tests(path.read_text()) or read_diagnostics(path.read_text())] == []


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[1;31mred\x1b(B\x1b[m\r\n", "red\n"),
        ("10%\r20%\rdone\r\r\nnext", "done\nnext"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07", "link"),
        ("kept\nrunning\n\x1b[1A\x1b[Kdone\n", "kept\ndone\n"),
        ("cut \x1b", "cut "),
    ],
)
def test_plain(output, shown):
    assert plain(output) == shown


@st.composite
def damaged(draw):
    output = draw(st.sampled_from(REAL))
    start, end = sorted(draw(st.integers(0, len(output))) for _ in range(2))
    return output[:start] + draw(st.text(max_size=5) | st.sampled_from(["9" * 5000, "²", "\ud800"])) + output[end:]


@given(st.lists(damaged() | st.text(), max_size=6).map("".join))
def test_nothing_raises(output):
    assert not {"\x1b", "\r"} & set(plain(output))
    if found := read_tests(output):
        assert min(found.passed, found.failed, found.skipped) >= 0
        assert len(set(found.failing)) == len(found.failing)
    assert all(each.errors + each.warnings >= len(each.items) for each in read_diagnostics(output))
