"""What an MCP server announces, asks and returns, under protocol 2026-07-28. tests/real covers the older one."""

import asyncio
import base64
import json
import os
import socket
import threading

import mcp_types as types
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server.lowlevel import Server as MCPServer
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from cortex import Session
from cortex.cli import forms, terminal
from cortex.config.settings import Server
from cortex.effects.tools import content, listing
from cortex.result import Request
from support import CORTEX, eventually, value

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SOUND = base64.b64encode(bytes(30_000)).decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/jpeg"}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}}
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
SURE = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
PAGE = "https://tracker.example.com/connect"


def text(words):
    return {"type": "text", "text": words}


class Outside:
    """`give` returns its arguments as the result, and `ask` asks what its arguments say."""

    def __init__(self):
        self.hints = dict.fromkeys(("give", "ask", "slow", "change", "save", "deleteAll", "hidden-one"))
        self.bus = InMemorySubscriptionBus()

    async def list_tools(self, context, params):
        schemas = {"input_schema": {"type": "object"}, "output_schema": COUNT}
        tools = [types.Tool(name=name, annotations=hints, **schemas) for name, hints in self.hints.items()]
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, context, params):
        if params.name == "give":
            return types.CallToolResult.model_validate(params.arguments)
        if params.name == "ask" and not params.input_responses:
            asked = types.ElicitRequest.model_validate({"params": {"message": "Who is it?", **params.arguments}})
            return types.InputRequiredResult(input_requests={"it": asked})
        if params.name == "slow":
            for step in range(params.arguments["steps"]):
                await context.session.report_progress(step, 9, "copying")
                await asyncio.sleep(0.1)
        if params.name == "change":
            self.hints |= {"save": types.ToolAnnotations(read_only_hint=False), "give": None}
            del self.hints["slow"]
            await self.bus.publish(ToolsListChanged())
        answer = params.input_responses["it"] if params.input_responses else None
        return types.CallToolResult(content=[text(json.dumps([answer.action, answer.content]) if answer else "done")])


@pytest.fixture
def outside(monkeypatch):
    """Returns a function that sets the server's entry, under the name `s`."""
    tools = Outside()
    handlers = {"on_list_tools": tools.list_tools, "on_call_tool": tools.call_tool}
    app = MCPServer("outside", **handlers, on_subscriptions_listen=ListenHandler(tools.bus)).streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

        def configure(**more):
            monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"mcpServers": {"s": {"url": url, **more}}}))

        configure()
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield configure
        server.should_exit = True
        thread.join()


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_which_tools_are_offered_and_which_need_approval_follows_the_list(root, outside, monkeypatch):
    outside(excludeTools=["hidden-one"])
    with Session(root) as session:
        for call in ("s.hidden_one()", "s['hidden-one']()", "describe('s.hidden-one')", "s.hidden.one()"):
            assert "There is no tool" in session.run(f"tools.{call}").error
        assert value(session, "tools.search('hidden')") == []
        assert value(session, "tools.describe('s.save')['outputSchema']") == COUNT
        assert value(session, "[tools.describe(n)['destructive'] for n in ('s.save', 's.deleteAll')]") == [False, True]
        assert session.run("tools.s.deleteAll()").status == "denied"
        assert value(session, "tools.s.save(), tools.s.change()") == ["done", "done"]
        eventually(lambda: value(session, "tools.describe('s.save')['destructive']"))
        assert session.run("tools.s.save()").status == "denied"
        assert "There is no tool" in session.run("tools.s.slow()").error
    monkeypatch.setenv("CORTEX_APPETITE", "cautious")
    with Session(root, tools={"delete_all": lambda: 1}) as session:
        assert value(session, "tools.describe('s.give')['destructive'], tools.delete_all()") == [True, 1]
        assert session.run("tools.s.give(content=[])").status == "denied"


def test_images_reach_the_model_and_base64_does_not(root, outside):
    sound = {"type": "audio", "data": SOUND, "mimeType": "audio/wav"}
    blob = {"type": "resource", "resource": {"uri": "file:///a.bin", "blob": SOUND}}
    with Session(root) as session:

        def give(then, **result):
            return session.run(f"import base64\nr = tools.s.give(**{result!r})\n{then}")

        result = give("print(r)\nstate['r'] = r\nlen(base64.b64decode(r[1]['data']))", content=[IMAGE, sound, blob])
        assert [(image.media_type, image.data) for image in result.images] == [("image/png", base64.b64decode(PNG))]
        assert result.value == 30_000 and PNG not in result.text and len(result.text) < 600
        assert value(session, "tools.s.give(content=state['r'][:1])") == IMAGE

        blocks = [text('{"count": 2}'), text("Two were skipped"), IMAGE]
        result = give("state['r'] = r\nr", content=blocks, structuredContent={"count": 2})
        assert result.value == {"count": 2} and len(result.images) == 1
        assert "Two were skipped" in result.text and result.text.count("count") == 1 and PNG not in result.text
        assert value(session, "state['r'].content") == ["Two were skipped", IMAGE]

        bad = [IMAGE | {"data": PNG[:60]}, IMAGE | {"data": "PHN2Zz4=", "mimeType": "image/svg+xml"}]
        result = give("r", content=bad)
        assert not result.images and "truncated or damaged" in result.text and "(image/svg+xml) was not" in result.text
        result = give("r", content=[text("No such button"), IMAGE], isError=True)
        assert "s.give failed: No such button" in result.error and len(result.images) == 1


@pytest.mark.parametrize(
    ("structured", "texts", "expected", "beside"),
    [
        ({"result": 5}, ["5"], 5, []),
        ({"result": ["a", {"b": 1}]}, ["a", '{\n"b": 1}'], ["a", {"b": 1}], []),
        ({"content": "[1, 2"}, ["[1, 2", ""], {"content": "[1, 2"}, []),
        ({"result": "a"}, ["a", "b"], "a", ["b"]),
    ],
)
def test_a_block_that_repeats_the_structured_content_is_left_out(structured, texts, expected, beside):
    reply = content.as_reply(types.CallToolResult(content=list(map(text, texts)), structured_content=structured))
    assert (reply.value, reply.beside) == (expected, beside)


def test_a_question_goes_to_approve_and_nothing_is_made_up(root, outside):
    def approve(request):
        asked.append(request)
        request.values = entries.pop() if entries else None
        return "no" not in request.description

    asked, entries = [], [{"name": "Ada"}]
    with Session(root, approve=approve) as session:
        assert value(session, f"tools.s.ask(requestedSchema={NAME})") == ["accept", {"name": "Ada"}]
        assert (asked[0].form, asked[0].description) == (NAME, "The MCP server s asks: Who is it?")
        result = session.run(f"tools.s.ask(requestedSchema={NAME})")
        assert result.value == ["decline", None] and "no value for name" in result.text
        assert value(session, f"tools.s.ask(requestedSchema={SURE})") == ["accept", {"sure": True}]
        assert value(session, f"tools.s.ask(requestedSchema={SURE}, message='no')") == ["decline", None]
        assert value(session, f"tools.s.ask(mode='url', url={PAGE!r})") == ["accept", None] and PAGE in str(asked[-1])
        assert value(session, "tools.s.ask(mode='url', url='file:///a')") == ["decline", None]
    with Session(root) as session:
        result = session.run(f"tools.s.ask(requestedSchema={NAME})")
        assert result.value == ["decline", None] and "nobody can be asked" in result.text


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_questions_and_progress_reach_our_own_client(root, outside, mode):
    async def person(context, asked):
        questions.append(asked)
        if len(questions) == 1 and mode == "auto":
            await asyncio.sleep(3.1)  # longer than both time limits
        return answers.pop(0)

    async def on_progress(progress, total, message):
        messages.append(message)

    async def run(code, **options):
        result = await client.call_tool("code_mode", {"code": code, **options}, progress_callback=on_progress)
        return result.content[0].text

    outside(timeout=3)
    questions, messages = [], []
    answers = [types.ElicitResult(action="accept", content={"name": "Ada"})]
    answers += [types.ElicitResult(action=action) for action in ("cancel", "accept")]
    launch = StdioServerParameters(command=CORTEX[0], args=[*CORTEX[1:], "mcp"], cwd=root, env=dict(os.environ))
    async with Client(launch, mode=mode, elicitation_callback=person) as client:
        assert "done" in await run(f"tools.s.slow(steps={10 if mode == 'auto' else 32})")  # progress resets its limit
        assert "['accept', {'name': 'Ada'}]" in await run(f"tools.s.ask(requestedSchema={NAME})", timeout=3)
        assert "['cancel', None]" in await run(f"tools.s.ask(requestedSchema={NAME})")
        assert "['accept', None]" in await run(f"tools.s.ask(mode='url', url={PAGE!r})")
    assert questions[0].requested_schema == NAME and "s asks: Who is it?" in questions[0].message
    assert (questions[2].mode, questions[2].url) == ("url", PAGE)
    assert any(message.startswith("tool s.slow: ") and message.endswith("/9 copying") for message in messages)


def test_a_form_is_filled_in_at_the_terminal(monkeypatch):
    fields = {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 1},
        "pets": {"type": "array", "items": {"anyOf": [{"const": "a", "title": "Cat"}, {"const": "b", "title": "Dog"}]}},
        "news": {"type": "boolean", "default": False},
    }
    typed = ["y", "", "Ada", "old", "0", "36", "c", "a, b", "", "y"]
    request = Request("tool", "Who?", "server-question", "", form={"properties": fields, "required": ["name"]})

    def person():
        for line in typed:
            shown = b""
            while not shown.endswith((b": ", b"] ")):
                shown += os.read(keyboard, 1000)
            os.write(keyboard, f"{line}\n".encode())

    keyboard, device = os.openpty()
    monkeypatch.setattr(terminal, "_open_terminal", lambda: os.dup(device))
    threading.Thread(target=person, daemon=True).start()
    try:
        assert terminal.approve(request)
    finally:
        os.close(device)
        os.close(keyboard)
    assert request.values == {"name": "Ada", "age": 36, "pets": ["a", "b"], "news": False}
    assert forms.prompt("pets", fields["pets"], False) == "pets (any of, with commas: a (Cat), b (Dog); optional): "


def test_a_name_is_destructive_by_its_verb():
    destructive = """delete_file deleteFile DeleteAll DROP_TABLE repo.remove github-delete-repo bulkDelete deletefile rm
        find_and_delete mailing_list_delete s3DeleteObject DBReset force_push flushall kill_process trash_email"""
    harmless = """get_deleted_items list_removed undelete get_delete_status listDropZones drag_and_drop select_dropdown
        list_trash undo_delete can_delete add_skill clearance model search_removal_requests format_code get-or-create"""
    assert [name for name in destructive.split() if not listing.sounds_destructive(name)] == []
    assert [name for name in harmless.split() if listing.sounds_destructive(name)] == []


def test_a_tool_that_writes_is_destructive_unless_it_says_otherwise():
    expected = {
        None: {None: None, False: False, True: True},
        False: {None: True, False: False, True: True},
        True: {None: False, False: False, True: False},
    }
    for reads, row in expected.items():
        for destroys, marked in row.items():
            hints = types.ToolAnnotations(title="A tool", read_only_hint=reads, destructive_hint=destroys)
            assert listing.marked_destructive(hints) is marked


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"includeTools": ()}, []),
        ({"includeTools": ("a-b", "c(x, y)")}, ["a-b", "c"]),
        ({"includeTools": ("c", "a_b"), "excludeTools": ("c",)}, ["a_b"]),
        ({"excludeTools": ("a-b", "d_e", "unknown")}, ["a_b", "c"]),
        ({"includeTools": ("a-*", "?"), "excludeTools": ("*_b",)}, ["c"]),
    ],
)
def test_the_lists_of_tools(lists, expected):
    assert listing.allowed(["a-b", "a_b", "c", "d.e"], Server(command="x", **lists)) == expected
