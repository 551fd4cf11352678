"""Warnings about routes that no run can take."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex.agents import dead_routes, routing
from cortex.agents.validation import parse

QUESTIONS = {
    "yes": {"type": "noul", "instructions": "?"},
    "kind": {"type": "choice", "instructions": "?", "criteria": ["bug", "flake"]},
    "level": {"type": "score", "instructions": "?", "criteria": ["low", "middle", "high"]},
}
STEPS = {
    "shell": {"run": "true"},
    "program": {"code": "1"},
    "llm": {"prompt": "Go"},
    "call": {"agentId": "job"},
    "decide": {"state": "", "questions": QUESTIONS},
}


def step(kind, *whens, id="s", **keys):
    return {"id": id, "type": kind, **STEPS[kind], "route": [{"when": one, "next": "end"} for one in whens], **keys}


def warned(*steps):
    agent = parse(json.dumps({"model": "openai/x", "steps": steps}).encode(), "job")
    return dict(dead_routes.find(agent))


ON_FAILURE = [
    *(("shell", f"s.ok {rest}") for rest in ("== false", "!= true", '== "false"', "contains fal", "matches ^f")),
    *(("shell", f"s.exitCode{rest}") for rest in ("", " != 0", " > 0", ">=1", " == 2", " == '1'", " == null", " < 0")),
    *(("program", f"s.{rest}") for rest in ("ok == false", "status != ok", "status == timeout", "error")),
    *(("program", f"s.error {rest}") for rest in ("contains KeyError", "!= ''", "matches /boom/i")),
    *(("llm", f"s.{rest}") for rest in ("ok != true", "status == failed", "status != succeeded")),
    *(("call", f"s.{rest}") for rest in ("ok == false", "status == failed", "status == timeout", "error")),
    ("decide", "s.kind.choice == null"),
]


@pytest.mark.parametrize(("kind", "when"), ON_FAILURE)
def test_a_route_on_failure_needs_allow_failure(kind, when):
    ((place, message),) = warned(step(kind, when)).items()
    assert place == "steps[0].route[0].when" and 'failure of s ends the run; give that step "allowFailure"' in message
    assert warned(step(kind, when, allowFailure=True)) == {}
    # The same holds under another name, and for a later step that reads the result.
    assert list(warned(step(kind, when, id="first", **{"as": "s"}))) == [place]
    assert list(warned(step(kind), step("shell", when, id="later", allowFailure=True))) == ["steps[1].route[0].when"]
    assert warned(step(kind, allowFailure=True), step("shell", when, id="later")) == {}


@pytest.mark.parametrize("success", ["s.ok", "s.ok == true", "s.ok != false", "s.exitCode == 0", "s.exitCode < 1"])
def test_the_branch_that_is_left_after_a_route_on_success_needs_it_too(success):
    repair = step("shell", id="repair")
    for place, steps in {
        "steps[0].route[1].when": [step("shell", success, "default")],
        "steps[0].next": [step("shell", success, next="repair"), repair],
        "steps[0].route": [step("shell", success), repair],
    }.items():
        assert list(warned(*steps)) == [place] and "allowFailure" in warned(*steps)[place]
        assert warned(steps[0] | {"allowFailure": True}, *steps[1:]) == {}
    assert warned(step("shell", success)) == {}
    assert warned(step("shell", route=[{"when": success, "next": "repair"}]), repair) == {}


@pytest.mark.parametrize(
    ("kind", "whens", "words"),
    [
        ("decide", ["s.kind.choice == bugs"], "s.kind.choice is bug or flake"),
        ("decide", ["s.kind.choice contains net"], "bug or flake"),
        ("decide", ["s.kind.choice > 1"], "bug or flake"),
        ("decide", ["s.yes.noul >= 70"], "from 0 to 1"),
        ("decide", ["s.yes.noul == true"], "from 0 to 1"),
        ("decide", ["s.kind.probabilities.bug < 0"], "from 0 to 1"),
        ("decide", ["s.level.score > 2"], "from 0 to 2"),
        ("decide", ["s.level.score == high"], "from 0 to 2"),
        ("decide", ["s.yes.noul > 0.5", "s.yes.noul > 0.9"], "route[0] comes first"),
        ("decide", ["s.yes.noul > 0.5", "s.yes.noul <= 0.5", "s.yes.noul < 2"], "cover every case"),
        ("shell", ["s.ok == False"], "s.ok is true or false"),
        ("shell", ["s.ok == 0"], "true or false"),
        ("shell", ["s.exitCode == 256"], "up to 255"),
        ("shell", ["s.stdout == null"], "s.stdout is text"),
        ("shell", ["s.ok", "s.ok == true"], "route[0] comes first"),
        ("shell", ["s.ok == false", "s.exitCode == 2"], "route[0] comes first"),
        ("shell", ["s.ok", "s.ok == false", "input"], "cover every case"),
        ("shell", ["s", "default"], "always holds"),
        ("shell", ["s.stdout matches .*", "input"], "always holds"),
        ("shell", ["s.stdout matches a+$", "s.stdout matches 'a+$'"], "route[0] comes first"),
        ("shell", ["s.stdout contains FAIL", "s.stdout contains FAILED"], "route[0] comes first"),
        ("shell", ["s.stdout != a", "s.stdout == b"], "route[0] comes first"),
        ("shell", ["input.size > 5", "s.ok", "input.size >= 10"], "route[0] comes first"),
        ("program", ["s.status == succeeded"], "s.status is ok or error"),
        ("llm", ["s.status == ok"], "succeeded or failed"),
        ("llm", ["s.toolCalls < 0"], "a count"),
    ],
)
def test_a_route_that_cannot_hold_or_is_shadowed(kind, whens, words):
    ((place, message),) = warned(step(kind, *whens, allowFailure=True)).items()
    assert place == f"steps[0].route[{len(whens) - 1}].when" and words in message


@pytest.mark.parametrize(
    ("kind", "whens"),
    [
        ("shell", ["s.stderr contains warning", "s.stdout contains FAIL", "s.stdout", "default"]),
        ("shell", ["s.stdout contains FAILED", "s.stdout contains FAIL", "s.stdout matches FAIL|ERROR"]),
        ("shell", ["s.stdout contains 6", "s.stdout > 5", "s.stdout <= 5", "default"]),
        ("shell", ["s.stdout.ok == false", "s.stdout.error", "input == null1", "input.ref == null"]),
        ("shell", ["s.stdout == true", "s.stdout == 1", "s.stdout >= 1e999"]),
        ("program", ["s.value contains a", "s.value contains ab", "s.value == null", "s.changed"]),
        ("decide", ["s.kind.choice == bug", "s.kind.choice == flake", "default"]),
        ("decide", ["s.yes.noul > 0.9", "s.yes.noul > 0.5", "s.level.score == 2", "s.level.score == 0.5"]),
        ("llm", ["s.replayed", "s.reflexBlocks > 0", "s.output contains failed"]),
    ],
)
def test_routes_that_can_be_taken_have_no_warning(kind, whens):
    assert warned(step(kind, *whens)) == {}


def test_a_step_that_may_be_skipped_and_choices_that_are_filled_in_have_no_warning():
    skipping = step("shell", id="first", route=[{"when": "input", "next": "last"}])
    assert warned(skipping, step("shell"), step("shell", "s.ok != true", id="last")) == {}
    filled = {"kind": QUESTIONS["kind"] | {"criteria": ["{{input}}", "other"]}}
    assert warned(step("decide", "s.kind.choice == any", questions=filled)) == {}


WORDS = ["", "a", "ab", "b a", "0", "3", "3.0", "30", "-1", "0.5", "true", "false", "null", "[]", "1e999"]
TESTS = st.one_of(
    st.just(""),
    st.builds(" {} {}".format, st.sampled_from(["==", "!=", "contains"]), st.sampled_from(WORDS[1:])),
    st.builds(" {} '{}'".format, st.sampled_from(["==", "!=", "contains", "matches"]), st.sampled_from(WORDS[:-2])),
    st.builds(" {} {}".format, st.sampled_from([">", ">=", "<", "<="]), st.sampled_from([-1, 0, 0.5, 3, 30])),
)
TEXTS = [f"{before}{word}{after}" for word in [*WORDS, "4", "3e1", "x"] for before in ("", "a") for after in ("", "\n")]
VALUES = {"output": TEXTS, "value": [*TEXTS, None, True, False, 0, 3, 0.25, [], ["a"], ["ab", 3], {"a": 1}]}


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(list(VALUES)), st.lists(TESTS, min_size=1, max_size=4))
def test_a_route_that_some_value_takes_is_never_reported(key, tests):
    whens = [f"s.{key}{test}" for test in tests]
    reported = dict(dead_routes.find(parse(json.dumps({"steps": [step("program", *whens)]}).encode(), "job")))
    for value in VALUES[key]:
        taken = next((at for at, when in enumerate(whens) if routing.parse(when).holds({"s": {key: value}})), None)
        assert f"steps[0].route[{taken}].when" not in reported, value
