"""A model that says what it is told to, behind the real HTTP APIs on loopback.

    with ScriptedModel([Call("code_mode", {"code": "6 * 7"}), Status(429), "Done."]) as model:
        ...  # point a client at `model.url`
    assert "42" in model.results[0]

It speaks Anthropic's messages, OpenAI's chat completions and responses, and Gemini's API, streamed or not.

`script` has the kinds of step, and `server` plays them. Each `*_api` module has the same members: `NAME`; `PATH`, a
pattern for its URL; `tools` and `results`, which read a request; and `whole` and `stream`, which build a reply.
"""

from scripted_model.script import Call, Dropped, Request, Rubbish, Status
from scripted_model.server import ScriptedModel

__all__ = ["Call", "Dropped", "Request", "Rubbish", "ScriptedModel", "Status"]
