"""The monitor classifies a command by the parser's tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.monitor import commands


@pytest.mark.parametrize(
    ("command", "role", "changes", "hides_exit"),
    [
        ("cd a &&\n  pytest \\\n  -q &&\n  echo done", "tests", False, False),
        ("pytest; echo done", "tests", False, True),
        ("pytest &", "tests", False, True),
        ("if ! pytest; then git restore .; fi", "tests", True, True),
        ("out=$(pytest)", "tests", False, False),
        ("make 2>&1 | tee build.log", "build", False, True),
        ("echo 'a; pytest > b' # ; make", "look", False, False),
        ("find . \\( -name a -o -name b \\)", "look", False, False),
        ("for f in a b; do cat $f; done > all.txt", "look", True, False),
        ("cat > a.md <<E\n`\nmake\nE\npytest", "tests", True, False),
        ("python - <<E\nprint(1)\nE\n", "run", False, False),
        ("python -c '" + "x = 1\n" * 1000 + "'", "run", False, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_kind_of_a_command(command, role, changes, hides_exit):
    kind = commands.read(command)
    assert (kind.role, kind.changes, kind.hides_exit) == (role, changes, hides_exit)


@pytest.mark.parametrize("edit", ["sed -i s/a/b/ c && ", "cat > c <<E &&\ntext\nE\n"])
def test_a_check_after_an_edit_is_the_same_check(edit):
    assert commands.read(f"{edit}time pytest 2>&1 | tail -5").normalized == commands.read("time pytest").normalized


def test_the_simple_commands_of_a_command():
    assert commands.simple_commands("a 'b; c' && d $(e | f) > g") == ["a Q", "d Q >g", "e", "f"]


@given(st.lists(st.sampled_from([*"'\"`$(){}[]<>|&;\\\n #=a\0", "<<", "for ", "case ", "psql "])).map("".join))
def test_any_text_is_classified(text):
    assert commands.read(text).role in ("run", "wait", "look")
