import json

import pytest

from cortex import Session
from cortex.fabric import project_fabric
from support import cortex, make_files, value


def save(session, name, code, description="Does it"):
    value(session, f"programs.save({name!r}, {code!r}, {description!r})")


def counts(session):
    return value(session, "{p.name: [p.hits, p['misses']] for p in programs.list()}")


def first_result(root):
    with Session(root) as session:
        return session.run("1").text


def test_a_program_has_its_own_inputs_and_variables_and_is_offered_once(root, session):
    save(session, "greet", "x = inputs['name']; write('out', x); state.n = 1\nreturn x * 2", "Say hello")
    result = session.run("x = 1; [programs.run('greet', name='ab'), x, inputs, state.n]", inputs={"name": "outer"})
    assert (result.value, result.changed) == (["abab", 1, {"name": "outer"}, 1], ["out"])
    with Session(root) as later:
        assert 'programs.run("greet", name=...)  # Say hello' in later.run("1").text
        assert "greet" not in later.run("1").text


def test_outcomes_make_the_record(root, session):
    save(session, "p", "import time\ntime.sleep(inputs['wait'])\nsys.exit(inputs.get('code'))")
    assert value(session, "programs.run('p', wait=0) or 'went on'") == "went on"
    assert "needs this input" in session.run("programs.run('p')").text
    assert session.run("programs.run('p', wait=0, code=3)").status == "error"
    assert session.run("programs.run('p', wait=60)", timeout=1).status == "timeout"
    assert counts(session) == {"p": [1, 2]}
    assert "programs.run" not in first_result(root)
    save(session, "p", "2")
    assert counts(session) == {"p": [0, 0]}
    value(session, "programs.run('p')")
    save(session, "p", "2", "Renamed")
    assert counts(session) == {"p": [1, 0]}


def test_a_traceback_shows_its_own_lines(session):
    save(session, "bad", "def f():\n    return 1 / 0\nf()")
    error = session.run("a = 1\nprograms.run('bad')").error
    assert '"<saved program bad>", line 2, in f\n    return 1 / 0' in error
    assert "programs.run('bad')" in error and "cortex_sdk" not in error


def test_recursion_is_bounded_and_counts_once(session):
    save(session, "loop", "programs.run('loop')")
    assert "may call each other 16 deep" in session.run("programs.run('loop')").error
    assert counts(session) == {"loop": [0, 1]}


def test_await_works_on_both_sides(session):
    save(session, "a", "(await sh('echo hi')).stdout")
    assert value(session, "[await programs.run('a'), programs.run('a')]") == ["hi\n"] * 2


def test_it_passes_the_gate_however_strong_it_is(root, session):
    save(session, "show", "read(inputs['path'])")
    make_files(root, {"a": "text", ".env": "KEY=1"})
    value(session, "[programs.run('show', path='a') for _ in range(10)]")
    assert session.run("programs.run('show', path='.env')").status == "denied"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("programs.save('../x', '1', '')", "a program's name"),
        ("programs.save('x', 'def (', '')", "SyntaxError"),
        ("programs.save('x', 'f.__globals__', '')", "__globals__"),
        ("programs.save('x', print, '')", "code must be a string"),
        ("programs.save('x', '#' * (2 << 20), '')", "larger than the limit"),
        ("programs.run('x')", "no program is saved as 'x'"),
        ("fabric.observe('Z', {}, 1)", "one of R, I"),
        ("fabric.lookup('R', {1: 2})", "keys must be strings"),
    ],
)
def test_bad_calls(session, code, cause):
    assert cause in session.run(code).error
    assert counts(session) == {}


def test_programs_and_the_library_share_reflexes(root, session):
    value(session, "for _ in range(5): fabric.observe('R', {'a': 1}, {'to': ['x']}, success=True)")
    found = value(session, "hit = fabric.lookup('R', {'a': 1.0}); hit.response, hit.hardened, fabric.lookup('R', {})")
    assert found == [{"to": ["x"]}, False, None]
    with project_fabric(root) as fabric:
        assert fabric.lookup("R", {"a": 1}).strength == 5 / 6


def test_an_exported_program_is_no_reflex_and_runs_only_when_called(root, session, tmp_path):
    save(session, "mark", "write('marked', 'x')", "Leave a mark")
    assert cortex(root, "fabric", "export", "--program", "mark").returncode == 0
    clone = tmp_path / "clone"
    make_files(clone, {".reflex/programs/mark.py": (root / ".reflex/programs/mark.py").read_text(), ".env": "A=1"})
    (clone / ".reflex/programs/leak.py").symlink_to("../../.env")
    assert first_result(clone) == first_result(tmp_path) and not (clone / "marked").exists()
    assert "mark.py" not in cortex(clone, "reflex", "list").stdout
    with Session(clone) as other:
        assert other.run("programs.run('mark')").changed == ["marked"]
        assert counts(other) == {"mark": [1, 0]}
    assert "Leave a mark" in first_result(clone)


def test_an_export_is_redacted_and_an_import_starts_from_nothing(root, session, tmp_path):
    token = "ghp_" + "a1B2" * 9
    save(session, "mine", "1")
    save(session, "shared", "2")
    with project_fabric(root) as fabric:
        fabric.observe("I", {"password": "hunter", "t": [token]}, f"login {token}")
        for _ in range(9):
            fabric.observe("R", {}, "coder")
    exported = cortex(root, "fabric", "export").stdout
    assert token not in exported and "hunter" not in exported
    (other := tmp_path / "other").mkdir()
    with Session(other) as there:
        save(there, "mine", "'kept'")
        done = [json.loads(cortex(other, "fabric", "import", "-", "--json", stdin=exported).stdout) for _ in "12"]
        assert done == [{"added": 3, "known": 1}, {"added": 0, "known": 4}]
        assert "shared" not in first_result(other)
        code = "programs.run('mine'), programs.run('shared'), fabric.lookup('R', {})"
        assert value(there, code) == ["kept", 2, None]
    listed = json.loads(cortex(other, "fabric", "list", "--type", "r", "--json").stdout)
    assert (listed["strength"], listed["hits"], listed["hardened"]) == (0.5, 0, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", "not from"),
        ('{"format": 2, "reflexes": []}', "format is 2"),
        ('{"format": 1, "reflexes": [{"type": "R", "features": {}, "response": 1}, {"type": "R"}]}', "reflex 2"),
    ],
)
def test_a_bad_import_adds_nothing(root, text, cause):
    done = cortex(root, "fabric", "import", "-", stdin=text)
    assert done.returncode == 2 and cause in done.stderr
    assert json.loads(cortex(root, "fabric", "stats", "--json").stdout)["reflexes"] == 0


def test_maintain_and_forget(root, session):
    save(session, "p", "1")
    value(session, "fabric.observe('R', {}, 'weak', success=False); fabric.observe('M', {}, 'kept')")
    assert "weak" in cortex(root, "fabric", "maintain", "--dry-run").stdout
    assert "weak" in cortex(root, "fabric", "maintain").stdout
    assert cortex(root, "fabric", "forget", "p", "nothing").returncode == 2
    assert cortex(root, "fabric", "forget", "p").stdout == "Forgot 1.\n"
    assert json.loads(cortex(root, "fabric", "list", "--json").stdout)["response"] == "kept"
