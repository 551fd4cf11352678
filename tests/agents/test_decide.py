"""The `decide` step and `cortex decide`."""

import json

import pytest

from agents.services import noul, score, typesafe
from agents.stepping import isolated, load, walk  # noqa: F401
from cortex.util.masking import MASK
from scripted_model import Call, ScriptedModel
from support import cortex

BAD = {"bad": {"type": "noul", "instructions": "Bad?"}}
KIND = {"type": "choice", "choice": "b", "confidence": 0.8, "probabilities": {"a": 0.2, "b": 0.8}}


def deciding(root, questions=BAD, **keys):
    return load({"id": "v", "type": "decide", "state": {"log": "{{input}}"}, "questions": questions}, cwd=root, **keys)


def test_without_a_service_or_a_model_the_step_fails(root):
    result = walk(deciding(root))
    assert (result.ok, result.value, "TYPESAFE_API_KEY" in result.error) == (False, {}, True)


def test_typesafe_comes_before_the_model_and_gets_no_secret(root, monkeypatch):
    monkeypatch.setenv("HOOK", "plum-fig")
    with typesafe(monkeypatch, {"bad": noul(0.9)}) as requests:
        assert walk(deciding(root, model="openai/x", secrets=["HOOK"]), "a plum-fig").value == {"bad": noul(0.9)}
    assert (requests[0]["state"], requests[0]["questions"]) == ({"log": f"a {MASK}"}, BAD)


def test_a_models_answers_have_typesafes_shape(root):
    questions = {
        **BAD,
        "model_config": {"type": "choice", "instructions": "?", "criteria": ["a", "b"]},
        "size": {"type": "score", "instructions": "?", "criteria": ["low", "mid", "high"]},
    }
    answers = {"bad": 1, "model_config": {"a": 0.2, "b": 0.8}, "size": {"0": 0, "1": 0.25, "2": 0.75}}
    unsound = {**answers, "model_config": {"a": 0, "b": 0}}
    with ScriptedModel([Call("final_result", unsound), Call("final_result", answers)]) as model:
        value = walk(deciding(root, questions, model="local", baseUrl=f"{model.url}/v1")).value
    assert (value["bad"], value["model_config"]) == (noul(1), KIND)
    assert (value["size"]["score"], value["size"]["legend"]["2"]) == (1.75, "high")


@pytest.mark.parametrize(("answers", "asked"), [([0.9, 0.91, 0.89, 0.9, 0.92], 5), ([0.1, 0.9] * 4, 8)])
def test_the_fabric_serves_only_steady_answers_for_the_same_state(root, monkeypatch, answers, asked):
    with typesafe(monkeypatch, *({"bad": noul(answer)} for answer in answers)) as requests:
        got = [walk(deciding(root), "same").value["bad"]["noul"] for _ in range(8)]
        assert (len(requests), got) == (asked, (answers + answers[:1] * 3)[:8])
        walk(deciding(root), "other")
        assert len(requests) == asked + 1
    listed = cortex(root, "fabric", "list").stdout
    assert 'When `typesafe` is asked `Bad?` about `{"log": "other"}` -> Answer `bad` with ' in listed


def test_cortex_decide(root, monkeypatch):
    (root / "state.json").write_text('{"a": 1}')
    asking = [
        "decide",
        "--state",
        "@state.json",
        "--choice",
        "kind: a|b",
        "Which?",
        "--score",
        "How?",
        "--levels",
        "x: 1|y|z",
    ]
    assert cortex(root, *asking).returncode == 2
    with typesafe(monkeypatch, {"kind": KIND, "score": score(2)}) as requests:
        assert cortex(root, *asking).stdout.splitlines()[0] == "kind: b, confidence 0.80 (a 0.20, b 0.80)"
        assert json.loads(cortex(root, *asking, "--json").stdout)["answers"]["score"]["score"] == 2
        assert cortex(root, "decide", "--state", "-", "--noul", "Unanswered?", stdin="text").returncode == 1
    assert [request["state"] for request in requests] == [{"a": 1}, {"a": 1}, "text"]
    assert [question["criteria"] for question in requests[0]["questions"].values()] == [
        {"a": None, "b": None},
        ["x: 1", "y", "z"],
    ]


def test_a_state_may_lie_in_the_home_directory(root, home, monkeypatch):
    (home / "state.json").write_text('{"a": 1}')
    with typesafe(monkeypatch, {"noul": noul(0.9)}) as requests:
        assert cortex(root, "decide", "--state", "@~/state.json", "--noul", "Bad?").returncode == 0
    assert requests[0]["state"] == {"a": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_state_may_start_with_a_byte_order_mark(root, monkeypatch, encoding):
    (root / "state.json").write_text('{"a": "café"}', encoding)
    with typesafe(monkeypatch, {"noul": noul(0.9)}) as requests:
        assert cortex(root, "decide", "--state", "@state.json", "--noul", "Bad?").returncode == 0
    assert requests[0]["state"] == {"a": "café"}


def test_a_binary_state_is_refused(root, monkeypatch):
    (root / "state.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    with typesafe(monkeypatch, {"noul": noul(0.9)}) as requests:
        done = cortex(root, "decide", "--state", "@state.png", "--noul", "Bad?")
    assert (done.returncode, done.stderr, requests) == (2, "cortex: --state @state.png: not text\n", [])
