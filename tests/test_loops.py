"""The example agents in examples/loops run against a scripted model, through the real provider SDKs."""

import os
import subprocess
import sys

import pytest

from cortex import tool_schema
from scripted_model import Call, ScriptedModel, Status
from support import CHECKOUT, make_files


@pytest.mark.parametrize(
    ("example", "name", "api"),
    [
        ("with_anthropic.py", "scripted", "anthropic"),
        ("with_openai.py", "scripted", "chat"),
        ("with_pydantic_ai.py", "anthropic:scripted", "anthropic"),
        ("with_pydantic_ai.py", "openai-responses:scripted", "responses"),
    ],
)
def test_an_example_loop_edits_keeps_state_and_goes_on_after_mistakes(root, home, example, name, api):
    make_files(root, {"a.txt": "old\n"})
    steps = [
        Call("code_mode", {"code": "edit('a.txt', 'old', inputs['to']); state.n = 6", "inputs": {"to": "new"}}),
        Status(429),
        Call("code_mode", {"timeout": 5}),
        Call("code_mode", {"code": "sh('git push --force')"}),
        Call("code_mode", {"code": "state.n * 7", "description": "ignored"}),
        "All done.",
    ]
    with ScriptedModel(steps) as model:
        env = {"HOME": str(home), "PATH": os.environ["PATH"], "ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy"}
        env |= {"ANTHROPIC_BASE_URL": model.url, "OPENAI_BASE_URL": f"{model.url}/v1"}
        command = [sys.executable, CHECKOUT / "examples" / "loops" / example, name, "Change it."]
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "All done.\n"), done.stderr
    assert (root / "a.txt").read_text() == "new\n"
    assert (model.requests[0].api, model.requests[0].tools) == (
        api,
        {"code_mode": tool_schema("anthropic")["description"]},
    )
    for told, expected in zip(model.results, ["a.txt", "code must be a string", "no-force-push", "42"], strict=True):
        assert expected in told
