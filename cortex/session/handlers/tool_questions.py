"""Put an outside server's question to the user, as a `Request` for the session's `approve` function.

Cortex's MCP server and its terminal show the form, and leave what was entered in the request's `values`. An `approve`
that only says yes confirms a plain question. Nothing is made up for a field that needs a value.
"""

from typing import Any

import msgspec

from cortex.effects.tools.tool import Elicitation, Response
from cortex.result import Request
from cortex.session.handlers.context import Turn
from cortex.types import Dismissed, NobodyToAsk
from cortex.util import log
from cortex_prompts import render

RULE = "server-question"

_Values = dict[str, str | bool | int | float | list[str]]
_MAX_QUOTED = 500  # characters


def ask(turn: Turn, question: Elicitation) -> Response:
    message = turn.mask(question.message)

    def decline(why: str) -> Response:
        asked = f"{message[:_MAX_QUOTED]} {question.url[:_MAX_QUOTED]}".strip()
        turn.note(render("tools.declined", server=question.server, question=asked, why=why))
        return Response("decline")

    if question.form is None and not question.url.lower().startswith(("https://", "http://")):
        return decline(render("tools.not_a_page"))
    request = Request(
        kind="tool",
        description=render("tools.question", server=question.server, message=message),
        rule=RULE,
        reason=render("tools.open_page", url=question.url) if question.url else render("tools.answer_goes"),
        turn=turn.number,
        form=question.form,
        url=question.url,
    )
    activity, turn.gate.activity = turn.gate.activity, render("tools.waiting", server=question.server)
    try:
        if not turn.gate.asker.relay(request):
            return Response("decline")
        values = None if question.form is None else _values(question.form, request.values)
    except (Dismissed, InterruptedError):
        return Response("cancel")
    except NobodyToAsk:
        return decline(render("tools.nobody"))
    except Exception as error:
        log.exception("a server's question was not answered")
        return decline(str(error) or type(error).__name__)
    finally:
        turn.gate.activity = activity
    return Response("accept", values)


def _values(form: dict[str, Any], entered: dict[str, Any] | None) -> dict[str, Any]:
    """What to send for a yes. Raises ValueError if a plain yes does not answer the form."""
    if entered is not None:
        return msgspec.convert({name: value for name, value in entered.items() if value is not None}, _Values)
    fields = form.get("properties") or {}
    if [field.get("type") for field in fields.values()] == ["boolean"]:
        return dict.fromkeys(fields, True)
    values = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    if missing := [name for name in form.get("required") or () if name not in values]:
        raise ValueError(render("tools.not_filled", names=", ".join(missing)))
    return values
