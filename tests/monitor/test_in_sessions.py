import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from cortex import Session
from cortex.config.settings import Settings
from cortex.feedback import traces
from cortex.feedback.service import FeedbackService
from cortex.store.database import Database
from happenings import edit, pytest_run, rounds
from hook_payloads import Harness
from support import cortex, make_files, run_git

TOKEN = "ghp_" + "a1B2" * 9
TRY = "write('a.py', '{}'); sh('sh t.sh " + TOKEN + "').ok"


@pytest.fixture(autouse=True)
def failing(root):
    make_files(root, {"t.sh": f"echo 'FAILED t.py::test_x - {TOKEN}'; echo '1 failed, 2 passed in 0.1s'; exit 1"})


def said(texts):
    return [("stop" if "Stop and report" in text else "nudge" if "in a loop" in text else "") for text in texts]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("mode", "actions"), [("enforce", ["nudge", "stop"]), ("observe", ["would-nudge", "would-stop"])]
)
def test_a_loop_across_turns_and_processes(root, home, monkeypatch, mode, actions):
    monkeypatch.setenv("CORTEX_MODE", mode)
    with Session(root, id="s") as one, Session(root, id="s") as other:
        results = [(one, other)[n % 2].run(TRY.format(n)) for n in range(9)]
    assert all(result.ok for result in results)
    expected = ["", "", "", "", "nudge", "", "", "", "stop"] if mode == "enforce" else [""] * 9
    assert said(result.text for result in results) == expected
    stats = json.loads(cortex(root, "stats", "--json").stdout)
    assert (stats["turns"], stats["operations"]) == ({"ok": 9}, {"shell": 9, "write": 9})
    assert stats["interventions"] == dict.fromkeys(actions, 1)
    trace = lines(next(home.rglob("trace.jsonl")))
    assert [line["action"] for line in trace if line["action"] != "none"] == actions
    assert trace[0].keys() >= {"reflex", "mode", "action", "confidence", "value", "signals", "latencyMs", "source"}
    assert {line["label"] for line in lines(next(home.rglob("dataset.jsonl")))} == {"stuck", "not-stuck"}
    assert json.loads(next(home.rglob("metrics.json")).read_text())["evaluations"] == 27
    assert not any(TOKEN.encode() in path.read_bytes() for path in home.rglob("*.json*"))
    timeline = cortex(root, "replay", "--session", "s").stdout
    assert ("Stop and report" in timeline, TOKEN in timeline) == (True, False)


def test_the_reason_for_a_stop_is_kept_until_the_next_step(tmp_path, root):
    feedback = FeedbackService(Database(str(tmp_path / "data")), str(root), "s", Settings(), str)
    steps = [
        (feedback.after(1, [event]), feedback.stop_reason)
        for event in rounds(9, lambda n: [edit(n), pytest_run("test_x")])
    ]
    *earlier, (told, reason) = steps
    assert not any(reason for _, reason in earlier)
    assert (told[-1], reason.startswith("Stop and report")) == (f"[cortex] {reason}", True)
    feedback.after(2, [])
    assert feedback.stop_reason == ""


def test_off_records_nothing(root, home, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "off")
    with Session(root) as session:
        assert not any(said(session.run(TRY.format(n)).text for n in range(9)))
    assert not list(home.rglob("trace.jsonl"))


def test_a_loop_inside_one_program_is_one_step(session):
    program = "for n in range(15):\n    write('a.py', str(n % 2)); sh('sh t.sh')"
    assert said(session.run(program).text for _ in range(2)) == ["", ""]


def test_a_program_that_keeps_failing_is_a_loop_and_one_that_waits_is_not(session):
    assert "nudge" in said(session.run("{}['key']").text for _ in range(6))
    assert not any(said(session.run("import time; time.sleep(0.01); sh('sh t.sh').ok").text for _ in range(10)))


def test_stats_count_the_bytes_kept_out(session, root):
    make_files(root, {"big.txt": "x" * 100_000})
    session.run("len(read('big.txt')) + len(sh('cat big.txt').stdout)")
    assert "199,994" in cortex(root, "stats").stdout


def test_trace_files_move_stay_bounded_and_take_several_writers(root, monkeypatch):
    monkeypatch.setattr(traces, "LARGEST", 20_000)
    make_files(root, {"reflexkit.json": '{"dataDir": ".reflexkit", "dataset": false}'})

    def work(_):
        with Session(root) as session:
            for n in range(10):
                session.run(f"read('t.sh')[{n}]")

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(4)))
    assert sorted(path.name for path in (root / ".reflexkit").iterdir()) == ["metrics.json", "trace.jsonl"]
    assert lines(root / ".reflexkit/trace.jsonl")
    assert (root / ".reflexkit/trace.jsonl").stat().st_size <= 20_000
    assert json.loads((root / ".reflexkit/metrics.json").read_text())["evaluations"] == 40


def test_a_project_cannot_send_the_trace_through_a_link(root, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (root / "out").symlink_to(tmp_path / "elsewhere")
    make_files(root, {"reflexkit.json": '{"dataDir": "out"}'})
    assert cortex(root, "run", "-c", "read('t.sh')").returncode == 0
    assert not list((tmp_path / "elsewhere").iterdir())


def test_replay_writes_a_line_for_each_event_and_names_a_bad_one(root):
    events = msgspec.json.Encoder().encode_lines(rounds(9, lambda n: [edit(n), pytest_run("test_x")]))
    make_files(
        root, {"run.jsonl": b"\xef\xbb\xbf" + events.replace(b"\n", b"\r\n"), "bad.jsonl": events + b'\n{"tool": 3}'}
    )
    judged = [
        json.loads(line) for line in cortex(root, "replay", "run.jsonl", "--json", "--context").stdout.splitlines()
    ]
    assert [(one["index"], one["action"]) for one in judged if one["action"] != "none"] == [(9, "nudge"), (17, "stop")]
    assert judged[0].keys() >= {"stuck", "progress", "completion", "signals", "context"}
    bad = cortex(root, "replay", "bad.jsonl")
    assert (bad.returncode, "bad.jsonl, line 20" in bad.stderr) == (2, True)


@pytest.mark.parametrize("check", ["import app; print(app.x * 0)", "sh.start('sh t.sh').wait().ok"])
def test_an_import_and_a_job_count_as_runs(session, check):
    assert "nudge" in said(session.run(f"write('app.py', 'x = {n}')\n{check}").text for n in range(6))


def test_replay_takes_a_tools_name_in_any_case(root):
    def timeline(*tools):
        shell, edit = tools
        failing = {"tool": shell, "command": "pytest", "output": "1 failed in 0.1s", "exit_code": 1}
        events = [{"tool": edit, "paths": ["a.py"], "old": "a", "new": "b"}, *[failing] * 8]
        return cortex(root, "replay", "-", "--json", stdin="\n".join(map(json.dumps, events))).stdout

    assert '"nudge"' in timeline("Bash", "Edit")
    assert timeline("bash", "edit") == timeline("BASH", "EDIT") == timeline("Bash", "Edit")


NAMES = ("alpha", "beta", "gamma", "delta", "omega")


@pytest.mark.parametrize(
    "program",
    [
        "print(grep({name!r}, 'src'))",
        "write('notes.txt', '{n}'); grep({name!r}, 'src')",
        "print(sh('grep -r {name} src').stdout)  # try {n}",
    ],
)
def test_a_cycle_of_programs(session, root, program):
    make_files(root, {"src/a.py": "".join(f"def {name}(): ...\n" for name in NAMES)})
    texts = []
    for n in range(40):
        texts.append(session.run(program.format(name=NAMES[n % 5], n=n)).text)
        if n % 5 == 4:
            session.run(f"write('notes.txt', 'round {n}')")
    assert list(filter(None, said(texts))) == ["nudge", "stop"]


@pytest.mark.parametrize(
    "program",
    [
        "print(grep('absent{n}', 'src'))",
        "write('src/a.py', read('src/a.py') + '# {n}'); print('updated the file')",
        "write('m{n}.py', 'x = 1'); print(grep('alpha', 'src'))",
        "write('src/a.py', read('src/a.py') + '# {n}'); print(sh('echo 5 passed in 0.{n}s').stdout)",
        "write('src/a.py', '# {n}'); print(sh('time cat t.sh'))",
    ],
)
def test_programs_that_print_the_same_and_are_no_cycle(session, root, program):
    make_files(root, {"src/a.py": "def alpha(): ...\n"})
    results = [session.run(program.format(n=n)) for n in range(20)]
    assert all(result.ok for result in results) and not any(said(result.text for result in results))


def test_a_cycle_of_native_calls(repo):
    agent, notes = Harness("claude", repo), []
    for n in range(4):
        calls = [agent.call("Grep", {"pattern": name}) for name in NAMES] + [agent.read(repo / "t.sh")]
        for at, call in enumerate([*calls, agent.write(repo / "a.py", f"x = {n}")]):
            notes.append(agent.send(agent.ended(call, f"result {at}")).note)
    (nudge,) = filter(None, notes)
    assert "10 steps have only repeated" in nudge and "delta" in nudge


@pytest.mark.parametrize(
    "programs",
    [
        ["sh('git stash')", "sh('sh check.sh')", "sh('git stash pop')", "sh('sh check.sh')"],
        ["sh('git stash'); print(sh('sh check.sh')); sh('git stash pop'); print(sh('sh check.sh'))"],
        ["sh('git stash && sh check.sh; git stash pop')"],
    ],
)
def test_round_trips_through_a_real_stash(repo, programs):
    check = "grep -q bad a.py && echo '1 failed, 1 passed in 0.1s' && exit 1; echo '2 passed in 0.1s'"
    make_files(repo, {"a.py": "good", "check.sh": check})
    run_git(repo, "add", "-A")
    run_git(repo, "commit", "-m", "check")
    with Session(repo) as session:
        texts = [session.run(program).text for n in range(8) for program in (f"write('a.py', 'bad {n}')", *programs)]
    assert list(filter(None, said(texts))) == ["nudge", "stop"]
