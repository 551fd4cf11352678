"""What a step prints is on disk while it runs, masked and bounded, whichever process executes it."""

import os
from pathlib import Path

import pytest

from cortex.agents import repository, steps
from cortex.agents.engine import details, events, live_output, records
from cortex.util.masking import MASK
from saved_agents import ended, save, shell, worker
from support import eventually

WAIT = "while [ ! -e go ]; do sleep 0.05; done"


def outputs(run_id):
    started = (event["seq"] for event in events.read(run_id) if event["type"] == "step_started")
    return [output for seq in started if (output := live_output.read(run_id, seq))]


def printed(run_id):
    return "".join(block.text for output in outputs(run_id) for block in output.head + output.tail)


def test_another_process_shows_output_and_it_outlasts_a_crash_and_a_cancel(client, root, monkeypatch):
    monkeypatch.setenv("PHRASE", "quixotic jazz")
    command = f"echo out; echo err >&2; printf 'say %s' ${{PHRASE% *}}; {WAIT}; echo ' jazz'; sleep 600"
    save(root, "job", shell("say", command), secrets=["PHRASE"])
    with worker() as process:
        run_id = client.start("job")
        eventually(lambda: "say" in printed(run_id) and "err" in printed(run_id), 60)
        assert "quix" not in printed(run_id)
        (root / "go").touch()
        eventually(lambda: f"say {MASK}\n" in printed(run_id))
        process.kill()
    with client.serve():
        eventually(lambda: printed(run_id).count(f"say {MASK}\n") == 2, 60)
        assert client.cancel(run_id)
    for output in outputs(run_id):
        assert [block.text for block in output.head + output.tail if block.is_stderr] == ["err\n"]
    assert printed(run_id).count("out\n") == 2
    kinds = {event["type"] for event in events.read(run_id)}
    assert kinds <= {"run_started", "step_started", "note", "step_finished", "run_finished"}


def test_a_program_is_seen_while_it_runs_and_after_its_timeout(engine, root):
    code = "import time\nprint('begun')\ntime.sleep(600)"
    save(root, "job", {"id": "slow", "type": "program", "code": code})
    run_id = engine.start("job")
    eventually(lambda: printed(run_id) == "begun\n", 60)
    assert not records.read(run_id).finished and engine.cancel(run_id) and printed(run_id) == "begun\n"
    save(root, "job", shell("slow", "echo begun; sleep 600"), timeoutMinutes=0.05)
    assert (run := ended(engine.start("job"))).status == "timeout" and printed(run.id) == "begun\n"


def test_a_flood_keeps_both_ends_and_counts_the_rest(engine, root):
    save(root, "job", shell("flood", "seq 2000000; echo why >&2"), {"id": "done", "type": "end", "output": ""})
    (output,) = outputs((run := ended(engine.start("job"))).id)
    head, tail = ("".join(block.text for block in part if not block.is_stderr) for part in (output.head, output.tail))
    whole = "".join(f"{number}\n" for number in range(1, 2_000_001))
    assert head and tail and whole.startswith(head) and whole.endswith("\n" + tail) and "why\n" in printed(run.id)
    assert head.count("\n") + output.lines_left_out + tail.count("\n") == 2_000_000
    assert len(head) + output.bytes_left_out + len(tail) == len(whole)
    assert sum(path.stat().st_size for path in Path(records.details_directory(run.id)).iterdir()) < 250_000


@pytest.mark.parametrize(("piece", "most"), [(b"x" * 1000, 250_000), (b"\rloading 42%" * 80, 12)])
def test_output_without_a_line_end_is_bounded_too(client, root, piece, most):
    save(root, "job", shell("a", "true"))
    run_id, agent = client.start("job"), repository.load("job")
    live = live_output.LiveOutput(run_id, 1, lambda: steps.masked_stream(agent), live_output.new_ticker())
    for _ in range(3000):
        live.stdout(piece)
    live.close(False)
    output = live_output.read(run_id, 1)
    assert 0 < sum(len(block.text) for block in output.tail) <= most


def test_a_search_shows_no_line_of_a_secret_file(engine, root):
    (root / ".env").write_text("NAME=plain\n")
    (root / "notes").write_text("NAME=public\n")
    save(root, "job", shell("find", "grep -r NAME ."))
    text = printed(ended(engine.start("job")).id)
    assert "NAME=public" in text and "plain" not in text


def test_details_go_with_their_run_and_a_newer_format_is_not_misread(client, root, monkeypatch):
    monkeypatch.setattr(records, "KEPT", 2)
    save(root, "job", shell("say", "echo hello"))
    with client.serve_alone(print, adopt=[]):
        ids = [ended(client.start("job")).id for _ in range(4)]
        os.unlink(records.path(ids[2]))
    assert [os.path.exists(records.details_directory(id)) for id in ids] == [False, True, False, True]
    start = Path(records.details_directory(ids[3]), "start.json")
    start.write_text(start.read_text().replace('"format":1', '"format":2'))
    assert details.start(ids[1]) and not details.start(ids[3])


def test_a_secret_is_masked_when_the_last_piece_completes_it(client, root, monkeypatch):
    monkeypatch.setenv("PHRASE", "quixotic jazz")
    save(root, "job", shell("a", "true"), secrets=["PHRASE"])
    run_id, agent = client.start("job"), repository.load("job")
    live = live_output.LiveOutput(run_id, 1, lambda: steps.masked_stream(agent), live_output.new_ticker())
    live.stdout(b"say quixotic"), live.stderr(b"between\n"), live.stdout(b" jazz \xc3")
    live.close(False)
    output = live_output.read(run_id, 1)
    assert [block.text for block in output.head + output.tail if not block.is_stderr] == [f"say {MASK} \ufffd"]
