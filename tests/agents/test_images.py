"""Images on their way to the model of a saved agent, through each provider's HTTP API."""

import base64
import json

import pytest

from agents.services import code
from agents.stepping import isolated, load, walk  # noqa: F401
from cortex.agents.steps import images
from sample_images import png
from scripted_model import ScriptedModel, Status

DATA = base64.b64encode(png()).decode()
URL = f"data:image/png;base64,{DATA}"


def ask(root, script):
    with ScriptedModel(script, then="Done.") as model:
        return walk(load(prompt="Look.", cwd=root, model="local", baseUrl=f"{model.url}/v1")), model


@pytest.mark.parametrize(
    ("name", "api", "kind", "expected"),
    [
        ("anthropic/claude-x", "anthropic", "image", DATA),
        ("openai/gpt-4o", "chat", "image_url", URL),
        ("openai/gpt-5.6", "responses", "input_image", URL),
        ("openrouter/openai/b", "chat", "image_url", URL),
    ],
    ids=["anthropic", "chat", "responses", "openrouter"],
)
def test_each_provider_gets_the_image_and_the_records_do_not(root, monkeypatch, name, api, kind, expected):
    (root / "a.png").write_bytes(png())
    provider = name.partition("/")[0]
    with ScriptedModel([code("view('a.png')")], then="Red.") as model:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", model.url + "/v1" * (provider != "anthropic"))
        result = walk(load(prompt="Look.", cwd=root, model=name))
    assert (result.error, result.output, model.requests[-1].api) == ("", "Red.", api)
    body = model.requests[-1].body
    block = body.get("messages", body.get("input"))[-1]["content"][-1]
    assert (block["type"], json.dumps(expected) in json.dumps(block)) == (kind, True)
    assert model.results[0].startswith("a.png: PNG image, 3x2")
    assert DATA not in json.dumps(vars(result))


def test_a_request_keeps_only_the_newest_images(root, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGES", 2)
    for shade in range(3):
        (root / f"{shade}.png").write_bytes(png(shade=shade))
    _, model = ask(root, [code("view('0.png', '1.png')"), code("view('2.png')")])
    sent = json.dumps(model.requests[-1].body)
    assert [base64.b64encode(png(shade=shade)).decode() in sent for shade in range(3)] == [False, True, True]
    assert "An image was removed here" in sent


def test_a_model_that_takes_only_text_goes_on_without_images(root):
    (root / "a.png").write_bytes(png())
    result, model = ask(root, [code("view('a.png')"), Status(400), code("view('a.png')")])
    assert (result.error, result.output) == ("", "Done.")
    assert [DATA in json.dumps(request.body) for request in model.requests] == [False, True, False, False]
    assert "refused it" in json.dumps(model.requests[-1].body)


def test_a_program_step_with_an_image_stays_plain_data(root):
    (root / "a.png").write_bytes(png())
    result = walk(load({"id": "look", "type": "program", "code": "view('a.png')"}, cwd=root))
    assert json.loads(json.dumps(vars(result)))["output"].startswith("a.png: PNG image")
