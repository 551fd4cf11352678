"""`state`: what it keeps between turns, and what it refuses."""

from cortex import Session
from support import cortex, make_files, value

IMPORTS = "from collections import *; from datetime import *; from decimal import Decimal\n"
VALUES = [
    "{1, 2}",
    "(1, [b'x'], frozenset('a'))",
    "Counter('aab')",
    "defaultdict(list, a=[1])",
    "OrderedDict(a=deque([1]))",
    "datetime(2020, 1, 2, tzinfo=timezone.utc)",
    "Path('a/b')",
    "Decimal('1.5')",
    "re.compile('a', re.I)",
    "grep('x')",
    "fs.stat('f')",
    "git.status()",
]


def test_what_programs_store_comes_back(session, repo):
    make_files(repo, {"f": "x"})
    value(session, IMPORTS + f"state.update((code, eval(code)) for code in {VALUES}); state.run = sh('echo hi')")
    check = f"[code for code in {VALUES} if (state[code], type(state[code])) != (eval(code), type(eval(code)))]"
    assert value(session, IMPORTS + check + ", state.run.stdout") == [[], "hi\n"]


def test_a_programs_own_kinds_of_data(session):
    first = """
import collections, dataclasses, enum
@dataclasses.dataclass(frozen=True, slots=True)
class Hit:
    line: int
Pair = collections.namedtuple("Pair", "a b")
Level = enum.Enum("Level", "LOW HIGH")
tree = lambda: collections.defaultdict(tree)
state.things = {Hit(1)}, Pair(1, 2), Level.HIGH, {"k": 1}.keys()
state.nested = collections.defaultdict(lambda: collections.defaultdict(int)); state.tree = tree()"""
    assert "not saved" not in session.run(first).text
    for count in (1, 2):
        code = "state.nested['a']['b'] += 1; state.tree[1][2][3]; h, p, l, k = state.things\n"
        code += "[*h][0].line, p.b, l.name, k, state.nested['a']['b'], state.nested['c']['b']"
        assert value(session, code) == [1, 2, "HIGH", ["k"], count, 0]


def test_changes_in_place_deletion_and_errors(session):
    session.run("state.seen = []; state['gone'] = 1")
    assert session.run("state.seen.append(1); del state.gone; state.setdefault('n', []).append(2); 1 / 0").error
    assert value(session, "state, 'gone' in state, len(state)") == [{"seen": [1], "n": [2]}, False, 2]
    assert "'seen'" in session.run("state.missing").error
    assert 'state["items"]' in session.run("state.items = 1").error
    value(session, "state.clear()")
    assert value(session, "list(state)") == []


def test_a_killed_turn_leaves_the_earlier_state(session):
    session.run("state.a = [1]")
    result = session.run("state.a.append(2); state.b = 1\nwhile True: pass", timeout=0.5)
    assert "state is as it was" in result.text
    assert value(session, "dict(state)") == {"a": [1]}


def test_an_unsavable_value_is_named_and_the_rest_is_saved(session):
    session.run("state.old = 1")
    result = session.run("state.good = 1; state.gen = (n for n in []); state.old = lambda: 1; state.file = sys.stdin")
    assert result.ok and all(f"state['{key}']" in result.text for key in ("gen", "old", "file"))
    assert value(session, "dict(state)") == {"old": 1, "good": 1}


def test_the_limit(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_STATE_MB", "1")
    with Session(root) as session:
        text = session.run("state.a = 'a' * 600_000; state.b = 'b' * 600_000; state.c = 1; state.d = 'd' * 10**7").text
        assert "state['b']" in text and "state['d']" in text and "limits.state_mb" in text
        assert value(session, "list(state)") == ["a", "c"]


def test_an_id_names_the_state_across_processes(root):
    with Session(root, id="chat") as session:
        session.run("state.n = 41")
    assert cortex(root, "run", "--session", "chat", "-c", "state.n + 1").stdout.strip() == "42"
    with Session(root) as one, Session(root) as other:
        one.run("state.n = 1")
        assert value(other, "len(state)") == 0
