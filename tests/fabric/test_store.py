import contextlib
import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.fabric import Fabric, FabricError, NoAnswer, canonical_json, message_features
from support import CHECKOUT

DAY = 86_400
F = {"lang": "en", "has_code": True}


class Clock:
    now = 1_700_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reflexes.db"


@pytest.fixture
def fabric(path, clock):
    with Fabric(path, clock=clock) as opened:
        yield opened


def practise(fabric, outcomes, response="coder", features=F):
    return [fabric.observe("R", features, response, success=outcome == "+") for outcome in outcomes][-1]


def down(features):
    raise ConnectionError("no network")


@pytest.mark.parametrize(
    ("outcomes", "strength", "served", "hardened"),
    [
        ("-", 0, False, False),
        ("++++", 4 / 5, False, False),
        ("+++++", 5 / 6, True, False),
        ("-" + "+" * 8, 0.8, True, False),
        ("+" * 8, 8 / 9, True, False),
        ("+" * 9, 0.9, True, True),
        ("+" * 9 + "-", 9 / 11, True, True),
        ("+" * 40 + "--", 40 / 43, False, False),
        ("+" * 40 + "-+-", 41 / 44, True, True),
        ("+" * 40 + "--+", 41 / 44, True, True),
    ],
)
def test_strength(fabric, clock, outcomes, strength, served, hardened):
    record = practise(fabric, outcomes)
    clock.now += 1
    assert (record.strength, record.served, record.hardened) == (strength, served, hardened)
    hit = fabric.lookup("R", F)
    assert (hit and (hit.response, hit.strength, hit.hardened)) == (("coder", strength, hardened) if served else None)


def test_only_soft_reflexes_decay_and_are_pruned(fabric, clock):
    practise(fabric, "+" * 7, "soft")
    practise(fabric, "+" * 9, "hard", {})
    clock.now += 14 * DAY
    assert [reflex.strength for reflex in fabric.reflexes()] == [0.9, 7 / 16]
    assert (fabric.lookup("R", F), fabric.maintain()) == (None, [])
    clock.now += 14 * DAY
    assert [reflex.response for reflex in fabric.maintain()] == ["soft"]
    assert [reflex.response for reflex in fabric.reflexes()] == [fabric.lookup("R", {}).response] == ["hard"]


def test_a_rival_has_its_own_record(fabric):
    practise(fabric, "+" * 6)
    assert practise(fabric, "+", "writer").hits == 1
    assert fabric.lookup("R", F).response == "coder"
    practise(fabric, "+" * 6, "writer")
    assert fabric.lookup("R", F).response == "writer"
    assert fabric.lookup("I", F) is None


def test_equal_features_are_one_key(fabric):
    practise(fabric, "+++++", features={"a": {"x": 1, "y": [0.5, 0]}, "b": 10**16})
    assert fabric.lookup("R", {"b": 1e16, "a": {"y": (0.5, -0.0), "x": 1.0}})
    for other in (True, "1", 1.5):
        assert not fabric.lookup("R", {"a": {"x": other, "y": [0.5, 0]}, "b": 10**16})


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.dictionaries(st.text(), DATA, max_size=4), st.floats(-1e17, 1e17), st.integers(-12, 20))
def test_the_fast_hash_is_the_hash_of_the_canonical_encoding(features, number, exponent):
    for given_features in (features, {"n": number}, {"n": [1.25 * 10.0**exponent]}):
        expected = blake2b(b"R" + canonical_json.canonical(given_features), digest_size=16).digest()
        assert canonical_json.trigger_of("R", given_features) == expected


def test_the_canonical_encoding_is_fixed():
    assert canonical_json.canonical({"é": [1.0, 1e-5, None], "a": "\n"}) == '{"a":"\\n","é":[1,1e-05,null]}'.encode()


@pytest.mark.parametrize("response", [None, False, 2.0, "", "1", "\udc80", 10**30, {"b": [1], "a": {}}])
def test_any_json_value_comes_back(fabric, response):
    practise(fabric, "+++++", response, {"file": "\udcff"})
    assert repr(fabric.lookup("R", {"file": "\udcff"}).response) == repr(response)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("X", F, 1), "one of R, I"),
        (("R", ["a"], 1), "must be a dict"),
        (("R", {1: 2}, 1), "keys must be strings"),
        (("R", {"a": float("nan")}, 1), "no nan"),
        (("R", {"a": {1}}, 1), "a set is not"),
        (("R", F, b"x"), "a bytes is not"),
        (("R", F, 1, "no"), "True or False"),
    ],
)
def test_bad_input_names_its_cause(fabric, arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fabric.observe(*arguments)
    assert fabric.reflexes() == []


def test_route_learns_from_the_chain_and_use_delays_decay(fabric, clock):
    asked = []
    chain = [down, lambda _: None, lambda features: asked.append(features) or "coder"]
    for _ in range(20):
        assert fabric.route("R", F, fallback=chain) == "coder"
        clock.now += DAY / 2
    assert asked == [F] * 5


def test_a_fallback_whose_answer_varies_is_not_served(fabric):
    for answer in "ab" * 10:
        assert fabric.route("R", F, lambda _, answer=answer: answer) == answer


def test_with_every_fallback_down_only_hardened_reflexes_answer(fabric, clock):
    practise(fabric, "+" * 9 + "-+-")
    practise(fabric, "+" * 8, features={})
    clock.now += 400 * DAY
    assert fabric.route("R", F, [down, down]) == "coder"
    with pytest.raises(NoAnswer, match="no network"):
        fabric.route("R", {}, [down])


def test_processes_lose_no_count_and_see_each_other(path):
    code = "import sys; from cortex.fabric import Fabric\nwith Fabric(sys.argv[1]) as f:\n"
    code += "    for _ in range(200): f.observe('R', {}, 'x')"
    children = [subprocess.Popen([sys.executable, "-c", code, path]) for _ in range(4)]
    with Fabric(path) as fabric:
        fabric.lookup("R", {})
        assert [child.wait() for child in children] == [0] * 4
        assert fabric.lookup("R", {}).strength == 800 / 801


def test_threads_share_one_fabric(fabric):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: (fabric.observe("R", {"n": n % 2}, n % 2), fabric.lookup("R", F)), range(400)))
    assert [reflex.hits for reflex in fabric.reflexes()] == [200, 200]


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_store_is_set_aside(path, start):
    with Fabric(path) as fabric:
        practise(fabric, "+++++")
    path.write_bytes(damaged := path.read_bytes()[:start].ljust(path.stat().st_size, b"x"))
    notices = []
    with Fabric(path, on_notice=notices.append) as fabric:
        assert fabric.lookup("R", F) is None
        assert practise(fabric, "+").hits == 1
    (aside,) = path.parent.glob("*.damaged-*-????")
    assert aside.read_bytes() == damaged
    assert [str(aside) in notice for notice in notices] == [True]


def test_without_on_notice_damage_is_a_warning_of_the_fabrics_logger(path, caplog):
    path.write_bytes(b"rubbish" * 1000)
    Fabric(path).close()
    (warning,) = [record for record in caplog.records if record.levelname == "WARNING"]
    assert (warning.name, "was damaged" in warning.message) == ("cortex.fabric", True)


def test_a_newer_or_foreign_or_closed_store_is_refused(path, tmp_path):
    (closed := Fabric(path)).close()
    with pytest.raises(FabricError, match="closed"):
        closed.lookup("R", F)
    cases = (path, "PRAGMA user_version = 99", "newer"), (tmp_path / "other.db", "CREATE TABLE t (a)", "something else")
    for file, statement, cause in cases:
        with contextlib.closing(sqlite3.connect(file)) as connection:
            connection.execute(statement)
        before = file.read_bytes()
        with pytest.raises(FabricError, match=cause):
            Fabric(file)
        assert file.read_bytes() == before


def test_the_original_table_is_converted(path, clock):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "CREATE TABLE reflexes (id INTEGER PRIMARY KEY, type TEXT NOT NULL, key_hash TEXT UNIQUE NOT NULL, "
            "features TEXT NOT NULL, response TEXT NOT NULL, strength REAL DEFAULT 0.5, hits INT DEFAULT 0, misses "
            "INT DEFAULT 0, hardened INT DEFAULT 0, created_at INT NOT NULL, last_used INT NOT NULL)"
        )
        rows = [(1, "a", json.dumps(F)), (2, "b", "not JSON")]
        connection.executemany("INSERT INTO reflexes VALUES (?, 'R', ?, ?, 'coder', 0.95, 19, 0, 1, 5, 5)", rows)
    with Fabric(path, clock=clock) as fabric:
        assert fabric.lookup("R", F).hardened
        assert practise(fabric, "+").hits == 20


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Why does `make` fail", ("en", True, True, "short")),
        ("这个 API 怎么用\uff1f", ("zh", False, True, "short")),
        ("See https://example.com/?a=1 for the import duties. " * 9, ("en", False, False, "long")),
    ],
)
def test_message_features(text, expected):
    assert tuple(message_features(text, "chat").values()) == (*expected, "chat")


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("restart_service", "5: restart by model, up: True\noutage 6: restart by reflex, up: True"),
        ("file_note", "journal.md: 10 notes\nsnippets.md: 10 notes\nthe model was asked 10 times"),
        ("warm_cache", "5: sales was cold\nday 6: sales was warm\nday 7: sales was warm\nday 8: stock was cold"),
    ],
)
def test_examples(name, ending):
    assert ending in subprocess.check_output([sys.executable, CHECKOUT / f"examples/fabric/{name}.py"], text=True)
