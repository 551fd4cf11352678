import re
import sys

import pytest

from cortex import Session
from support import make_files, tree_of, value


@pytest.mark.parametrize("ending", ["1/0", "while True: pass", "sh('git push --force')", "os._exit(3)"])
def test_an_atomic_turn_that_fails_leaves_nothing(session, root, ending):
    make_files(root, {"a": "old"})
    before = tree_of(root)
    value(session, "state.n = [1]")
    result = session.run(
        f"state.n.append(2); write('a', 'new'); sh('mkdir d; touch d/b')\n{ending}", atomic=True, timeout=2
    )
    assert (result.ok, result.changed, tree_of(root)) == (False, [], before)
    assert "Rolled back, so these are as before the turn: a, d/b." in result.text
    assert value(session, "state.n") == [1]
    session.undo(int(re.search(r"cortex undo (\d+)", result.text)[1]))
    assert (root / "a").read_text() == "new"


def test_an_atomic_turn_that_succeeds_stays(session, root):
    assert session.run("write('a', '1'); state.x = 1", atomic=True).changed == ["a"]
    assert value(session, "[read('a'), state.x]") == ["1", 1]


def test_three_fixes_are_tried_and_the_best_is_kept(session, root):
    make_files(root, {"m.py": "def f(a, b): return a - b\n"})
    program = """
scores = {}
for sign in '*+/':
    with transaction() as t:
        edit('m.py', '-', sign)
        scores[sign] = sh([inputs['python'], '-c', 'import m; open("log", "w"); assert m.f(2, 3) == 5']).ok
        assert f'+def f(a, b): return a {sign} b' in t.diff()
        assert t.rollback() == ['log', 'm.py']
edit('m.py', '-', max(scores, key=scores.get))
scores
"""
    result = session.run(program, inputs={"python": sys.executable})
    assert (result.value, result.changed) == ({"*": False, "+": True, "/": False}, ["m.py"]), result.text
    session.undo()
    assert list(tree_of(root)) == ["m.py"]
    assert "a - b" in (root / "m.py").read_text()


def test_blocks_nest_with_state(session):
    program = """
seen = []
def look(): seen.append([read('a').strip(), state.n])
write('a', '0'); state.n = 0
with transaction() as outer:
    sh('echo 1 > a'); state.n = 1
    try:
        with transaction():
            sh('echo 2 > a'); write('a', '3'); state.n = 2
            raise KeyError
    except KeyError:
        look()
    with transaction():
        write('a', '4'); state.n = 4
    look()
    outer.rollback()
    look()
    sh('echo 5 > a')
look()
seen
"""
    assert value(session, program) == [["1", 1], ["4", 4], ["0", 0], ["5", 0]]


def test_a_diff_hides_secret_files(root):
    make_files(root, {".env": "K=before", "go.sh": "echo K=after > .env; cp .env copy"})
    with Session(root) as session:
        diff = value(session, "with transaction() as t:\n    sh('sh go.sh')\n    return t.diff()")
    assert "b/.env" in diff
    assert "K=" not in diff


def test_a_timeout_rolls_back_the_open_block_only(session, root):
    program = "with transaction(): write('kept', '')\nwith transaction():\n    write('a', ''); sh('touch b; sleep 60')"
    result = session.run(program, timeout=2)
    assert (result.status, result.changed, list(tree_of(root))) == ("timeout", ["kept"], ["kept"])
