"""The `code_mode` tool on the MCP SDK."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from cortex import __version__
from cortex.report.schema import parse_arguments, tool_schema
from cortex.result import Image
from cortex.server import clients
from cortex.server.directories import ASKED_FOR_ROOTS, Directories, Place
from cortex.server.turns import Turn, Turns
from cortex.types import TOOL_NAMES, CortexError
from cortex.util import log
from cortex.util.terminal import one_line, storable
from cortex_prompts import render

Reply = types.CallToolResult | types.InputRequiredResult

# In seconds. Progress is reported when the activity has changed, and otherwise now and then as a sign of life.
_LOOK_EVERY = 0.25
_PROGRESS_EVERY = 1.0


class _Server(Server[Any]):
    def get_capabilities(self, *arguments: Any, **options: Any) -> types.ServerCapabilities:
        """Both `initialize` and `server/discover` answer with these, and only the first has an option to add one."""
        capabilities = super().get_capabilities(*arguments, **options)
        return capabilities.model_copy(update={"experimental": {clients.CODEX_SANDBOX: {}}})


async def serve_stdio(turns: Turns) -> None:
    server = _Server(
        "cortex",
        version=__version__,
        instructions=render("server.instructions"),
        on_list_tools=_list_tools,
        on_call_tool=partial(_call_tool, turns, Directories(turns.root, turns.is_named)),
    )
    log.debug("serving MCP on standard input and output")
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    except* ConnectionError:
        pass  # the client has gone


async def _list_tools(context: ServerRequestContext, _: object) -> types.ListToolsResult:
    # Without `alwaysLoad`, Claude Code shows the model only the tool's name.
    tool = types.Tool(**tool_schema("anthropic"), _meta={"anthropic/alwaysLoad": True})
    return types.ListToolsResult(tools=[tool])


async def _call_tool(
    turns: Turns, directories: Directories, context: ServerRequestContext, call: types.CallToolRequestParams
) -> Reply:
    try:
        if call.name not in TOOL_NAMES:
            raise CortexError(render("server.unknown-tool", name=repr(call.name[:80])))
        if call.request_state in (None, ASKED_FOR_ROOTS):
            arguments = parse_arguments(call.arguments or {})
            place = await directories.locate(context, call, clients.harness(context))
            if not isinstance(place, Place):
                return place
            turn = turns.start(arguments, place.harness, place.root, place.notice)
        else:
            turn = turns.resume(str(call.request_state), clients.answer_in(call))
        return await _follow(turns, turn, context)
    except CortexError as error:
        log.debug("the call of %s was not run: %s", call.name, error)
        return _reply(str(error), failed=True)


async def _follow(turns: Turns, turn: Turn, context: ServerRequestContext) -> Reply:
    """Stay with a turn until it ends or is parked. If this call is cancelled, so is the turn."""
    asking: list[asyncio.Task[None]] = []
    reported, reported_at = "", 0.0
    try:
        while not turn.task.done():
            events: list[asyncio.Future[Any]] = [turn.task, turn.asked]
            await asyncio.wait(events, timeout=_LOOK_EVERY, return_when=asyncio.FIRST_COMPLETED)
            if turn.asked.done():
                question = turn.take_question()
                if not clients.can_ask(context, question):
                    question.answer("nobody")
                elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return clients.input_required(context, question, turns.park(turn))
                else:
                    asking.append(asyncio.create_task(clients.ask_now(context, question)))
            elif not turn.task.done():
                turns.cancel_stalled(turn)
                activity, seconds = turns.activity(turn), round(time.monotonic() - turn.arrived, 1)
                if activity != reported or seconds - reported_at >= _PROGRESS_EVERY:
                    reported, reported_at = activity, seconds
                    await context.session.report_progress(seconds, message=one_line(activity))
    except BaseException:
        turn.task.cancel()
        raise
    finally:
        for task in asking:
            task.cancel()
    result = turn.task.result()
    text = render("server.too-late", result=result.text) if turn.abandoned else result.text
    return _reply(clients.fit_result(context, text), result.images, failed=not result.ok)


def _reply(text: str, images: Sequence[Image] = (), *, failed: bool) -> types.CallToolResult:
    """No `structuredContent`: given both, some clients hide the text and the images from the model."""
    content: list[types.ContentBlock] = [types.TextContent(text=storable(text))]
    content += (types.ImageContent(data=image._as_json()["data"], mime_type=image.media_type) for image in images)
    return types.CallToolResult(content=content, is_error=failed)
