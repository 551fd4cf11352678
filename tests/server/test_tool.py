import asyncio
import shutil
import sys

import pytest

from cortex import tool_schema
from entry_points import SLEEPER, SLOW_TO_SCAN, sleeper
from processes import is_gone
from support import CHECKOUT, make_files, run_git

pytestmark = pytest.mark.anyio
both_generations = pytest.mark.parametrize("mode", ["legacy", "auto"])

RENAME = r"""
import re
for path in {match.file for match in grep(r"\bcalc\b")}:
    write(path, re.sub(r"\bcalc\b", "order_total", read(path)))
tests = sh([inputs["python"], "-m", "pytest", "-q", "-p", "no:cacheprovider"], timeout=120)
tests.stdout.splitlines()[-1]
"""


async def call(client, code, **arguments):
    reply = await client.call_tool("code_mode", {"code": code, **arguments})
    assert not reply.is_error, reply.content
    return reply.content[0].text


@both_generations
async def test_one_program_searches_edits_and_tests_a_repository(connect, repo, mode):
    shutil.copytree(CHECKOUT / "examples" / "shop", repo, dirs_exist_ok=True)
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-m", "Start")
    async with connect(directory=repo / "tests", mode=mode) as client:
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
        reply = await client.call_tool("code_mode", {"code": RENAME, "inputs": {"python": sys.executable}})
    (content,) = reply.content
    assert (reply.is_error, reply.structured_content) == (False, None), content.text
    assert "3 passed" in content.text
    assert len(content.text) < 400
    assert len(run_git(repo, "diff", "--name-only").splitlines()) == 4
    assert "def order_total(" in (repo / "shop" / "prices.py").read_text()


@both_generations
async def test_one_tool_is_listed_and_its_alias_accepted(connect, mode):
    async with connect(mode=mode) as client:
        (tool,) = (await client.list_tools()).tools
        assert tool.model_dump(include={"name", "description", "input_schema"}) == tool_schema("anthropic")
        assert (tool.meta, tool.output_schema) == ({"anthropic/alwaysLoad": True}, None)
        first_line = client.instructions.splitlines()[0]
        assert "code_mode" in first_line
        assert first_line.endswith(".")
        reply = await client.call_tool("dsh_exec", {"code": "6 * 7", "description": "ignored"})
        assert "42" in reply.content[0].text


async def test_slips_are_forgiven_and_bad_arguments_named(connect):
    async with connect() as client:
        assert "42" in await call(client, "6 * 7", timeout="30", atomic="false")
        assert "42" in await call(client, "6 * 7", timeout=None, atomic=None, inputs=None)
        for name, arguments, cause in [
            ("bash", {"code": "1"}, "no tool named 'bash'"),
            ("code_mode", None, "`code` is missing"),
            ("code_mode", {"code": ["1"]}, "`code` must be one string"),
            *[("code_mode", {"code": "1", "timeout": bad}, "`timeout`") for bad in (0, -1, "soon", "inf", "nan", True)],
            ("code_mode", {"code": "1", "atomic": "maybe"}, "`atomic`"),
            ("code_mode", {"code": "1", "inputs": {"a": "x", "n": 1}}, 'not {"n": 1}'),
        ]:
            reply = await client.call_tool(name, arguments)
            assert reply.is_error
            assert cause in reply.content[0].text


async def test_a_failed_turn_is_a_tool_error_and_the_server_goes_on(connect):
    async with connect() as client:
        for arguments, cause in [
            ({"code": "1 / 0"}, "ZeroDivisionError"),
            ({"code": "sh('git push --force')"}, "no-force-push"),
            ({"code": "print('so' + ' far')\nwhile True: pass", "timeout": 0.5}, "so far"),
            ({"code": r"raise ValueError('half a pair: \ud83d')"}, "ValueError"),
        ]:
            reply = await client.call_tool("code_mode", arguments)
            assert reply.is_error
            assert cause in reply.content[0].text
        assert "42" in await call(client, "6 * 7")


async def test_calls_at_the_same_time_take_turns_and_share_state(connect):
    async with connect() as client:
        await asyncio.gather(*(call(client, "n = state.get('n', 0); sh('true'); state['n'] = n + 1") for _ in range(8)))
        assert "n=8" in await call(client, "print(f'n={state.n}')")


async def test_state_outlives_the_server_only_in_a_named_session(connect):
    count = "state['n'] = state.get('n', 0) + 1; print(f'n={state.n}')"
    for arguments, expected in [(["--session", "default"], 1), (["--session", "default"], 2), ([], 1)]:
        async with connect(*arguments) as client:
            assert f"n={expected}" in await call(client, count)


async def test_bad_settings_are_a_tool_error_until_they_are_mended(connect, root):
    make_files(root, {"cortex.toml": "mdoe = 'off'"})
    async with connect() as client:
        reply = await client.call_tool("code_mode", {"code": "1"})
        assert reply.is_error
        assert "cortex.toml: unknown setting 'mdoe'" in reply.content[0].text
        make_files(root, {"cortex.toml": ""})
        assert "42" in await call(client, "6 * 7")


@both_generations
async def test_a_long_turn_reports_progress(connect, root, mode):
    reports = []

    async def on_progress(progress, total, message):
        reports.append((progress, message))
        if len(reports) >= 2 and "until" in message:
            (root / "enough").touch()

    async with connect(mode=mode) as client:
        code = "sh('until [ -e enough ]; do sleep 0.05; done')"
        assert not (await client.call_tool("code_mode", {"code": code}, progress_callback=on_progress)).is_error
    assert reports[0][0] < reports[1][0]


async def test_a_long_checkpoint_reports_progress(connect, root):
    async def on_progress(progress, total, message):
        if message == "saving a checkpoint for undo: 150 files so far":
            (root / "seen").touch()

    make_files(root, {f"d/{number}": "" for number in range(150)})
    async with connect(command=SLOW_TO_SCAN) as client:
        result = await client.call_tool("code_mode", {"code": "sh('touch new')"}, 60, on_progress)
    assert not result.is_error and (root / "seen").exists()


@both_generations
async def test_cancelling_a_call_ends_its_turn_and_no_other(connect, root, mode):
    async with connect(mode=mode) as client:
        running = asyncio.create_task(call(client, SLEEPER))
        command = await asyncio.to_thread(sleeper, root)
        is_queued = asyncio.Event()

        async def on_progress(*_):
            is_queued.set()

        queued = asyncio.create_task(client.call_tool("code_mode", {"code": "write('x', '')"}, None, on_progress))
        last = asyncio.create_task(call(client, "6 * 7"))
        await is_queued.wait()
        queued.cancel()
        await asyncio.wait([queued])
        await client.list_tools()
        assert not is_gone(command)
        running.cancel()
        assert "42" in await last
        assert is_gone(command)
    assert not (root / "x").exists()
