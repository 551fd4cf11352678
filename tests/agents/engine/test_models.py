"""`llm` and `decide` steps through `cortex agent run`, against a scripted model."""

import json

from agents.services import code
from agents.stepping import isolated, walk  # noqa: F401
from cortex.agents import repository
from cortex.agents.engine import events
from saved_agents import save
from scripted_model import Call, ScriptedModel
from support import cortex, make_files, tree_of


def run(root, *words):
    done = cortex(root, "agent", "run", "job", "--json", *words)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_a_models_decision_chooses_the_route(root):
    questions = {"bad": {"type": "noul", "instructions": "Is it bad?"}}
    route = [{"when": "v.bad.noul >= 0.5", "next": "red"}]
    steps = [
        {"id": "v", "type": "decide", "state": "{{input}}", "questions": questions, "route": route},
        {"id": "green", "type": "end", "output": "fine at {{v.bad.noul}}"},
        {"id": "red", "type": "end", "status": "failed", "output": "bad at {{v.bad.noul}}"},
    ]
    with ScriptedModel([Call("final_result", {"bad": 0.9}), Call("final_result", {"bad": 0.1})]) as model:
        save(root, "job", *steps, model="local", baseUrl=f"{model.url}/v1")
        runs = [run(root, "--input", text) for text in ("2 failed", "9 passed")]
    assert [(status, record["output"]) for status, record in runs] == [(1, "bad at 0.9"), (0, "fine at 0.1")]
    assert "2 failed" in model.requests[0].body["messages"][-1]["content"]


def test_a_proven_program_is_replayed_and_a_failed_replays_files_are_rolled_back(root):
    program = code("write('out', read('source')); os.remove('old'); sh('echo x >> log; mkdir -p new; touch new/a')")

    def prepare(model, source):
        make_files(root, {"source": source, "old": "kept", "out": "before", "log": "first\n"})
        (root / "new/a").unlink(missing_ok=True)
        save(root, "job", prompt="Copy it.", verify="grep -q good out", model="local", baseUrl=f"{model.url}/v1")

    with ScriptedModel([program, "Copied."] * 5) as model:
        prepare(model, "good")
        status, record = run(root)
        assert (status, record["output"], record["toolCalls"]) == (0, "Copied.", 1)
        for number in range(4):
            prepare(model, "good")
            assert walk(repository.load("job"), run=str(number)).ok
        prepare(model, "good")
        assert (run(root)[0], len(model.requests), (root / "out").read_text()) == (0, 10, "good")

    seen = []
    with ScriptedModel([lambda _: seen.append(tree_of(root)) or code("write('out', 'good now')"), "Mended."]) as model:
        prepare(model, "bad")
        before = tree_of(root)
        status, record = run(root)
    assert (status, record["output"], seen) == (0, "Mended.", [before])
    log = events.read(record["id"])
    assert [event["status"] for event in log if event["type"] == "tool_result"] == ["ok", "ok"]
    assert [event["notRolledBack"] for event in log if event["type"] == "replay_failed"] == [[]]
    assert [(root / name).read_text() for name in ("old", "log", "out")] == ["kept", "first\n", "good now"]
    assert not (root / "new/a").exists()
