"""The OpenCode plugin under Node, with the real hook and the real bridge behind it."""

import base64
import json
import subprocess

import psutil
import pytest

from cortex.install.installer import plugin
from hook_payloads import journal_of
from sample_images import png
from support import eventually, make_files, needs

pytestmark = needs("node")

_PRELUDE = """
import { existsSync } from "node:fs";
import { Cortex } from "./plugin.mjs";
const input = { directory: process.cwd() };
const hooks = await Cortex(input);
const attempt = (promise) => promise.then((value) => value ?? "passed", (error) => `threw ${error.message}`);
const run = (code, more, name = "code_mode") =>
  attempt(hooks.tool[name].execute({ code }, { sessionID: "a", ...more }));
const call = (tool) => ({ tool, sessionID: "a", callID: String(Math.random()) });
const before = (tool, args) => attempt(hooks["tool.execute.before"](call(tool), { args }));
"""


@pytest.fixture
def drive(repo, tmp_path):
    def driven(script):
        body = f"console.log(JSON.stringify(await (async () => {{ {script} }})()));"
        make_files(tmp_path, {"plugin.mjs": plugin("project"), "main.mjs": _PRELUDE + body})
        done = subprocess.run(["node", tmp_path / "main.mjs"], cwd=repo, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return driven


def test_each_chat_has_its_state_and_its_jobs(drive):
    alias, other, job = drive("""
        await run("state.n = 41; sh.start('sleep 600', name='j')");
        for (const sessionID of "bcdefg") await run("state.n = 0", { sessionID });
        return [
          await run("state.n + 1", {}, "dsh_exec"),
          await run("state.n", { sessionID: "b" }),
          await run("sh.job('j').running"),
        ];""")
    assert [text.partition("\n")[0] for text in (alias, other, job)] == ["42", "0", "True"]


def test_an_image_becomes_an_attachment(drive, repo):
    make_files(repo, {"a.png": png()})
    shown = drive("""return await run("view('a.png')");""")
    url = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
    assert (shown["output"][:16], shown["attachments"]) == (
        "a.png: PNG image",
        [{"type": "file", "mime": "image/png", "url": url}],
    )


def test_nothing_outlives_opencode(drive, repo):
    assert drive("""return run("sh.start('sleep 600', name='j').running")""").startswith("True")
    eventually(lambda: not [found for found in psutil.process_iter(["cwd"]) if found.info["cwd"] == str(repo)])


def test_an_abort_stops_only_its_own_call(drive, repo):
    stopped, next_call = drive("""
        const control = new AbortController();
        const code = "write('began', ''); sh('sleep 600', timeout=600); write('ended', '')";
        const first = run(code, { abort: control.signal });
        const second = run("6 * 7");
        while (!existsSync("began")) await new Promise((done) => setTimeout(done, 20));
        control.abort();
        return [await first, await second];""")
    assert "aborted" in stopped and next_call == "42" and not (repo / "ended").exists()


def test_the_tools_are_described_once_and_bad_calls_explained(drive):
    schema, system, twice, missing, planning = drive("""
        const definition = {}, prompt = { system: [] };
        await hooks["tool.definition"]({ toolID: "code_mode" }, definition);
        await hooks["experimental.chat.system.transform"]({}, prompt);
        const planning = await run("write('a', 'b')", { agent: "plan" });
        return [definition.jsonSchema, prompt.system, await Cortex(input), await run(undefined), planning];""")
    assert schema["required"] == ["code"] and "code_mode" in system[0] and twice == {}
    assert "`code` is missing" in missing and "read-only" in planning


def test_verdicts_and_notes_are_applied(drive, repo):
    reflex = """export default {
      name: "own",
      onToolCall: (ctx) => ctx.command === "old" ? { action: "modify", args: { command: "new" } } : { action: "pass" },
      onToolResult: () => ({ action: "inject", context: "a remark" }),
    };"""
    make_files(repo, {".reflex/own.mjs": reflex, ".reflex/config.json": '{"reflexes": ["./own.mjs"]}'})
    push, secret, plain, args, native, outside = drive("""
        const args = { command: "old" }, native = { output: "hi", metadata: { exit: 0 } }, outside = { content: [] };
        await before("bash", args);
        await hooks["tool.execute.after"]({ ...call("bash"), args }, native);
        await hooks["tool.execute.after"]({ ...call("db_query"), args: {} }, outside);
        const push = await before("bash", { command: "git push --force" });
        const secret = await before("read", { filePath: ".env" });
        return [push, secret, await before("bash", { command: "ls" }), args, native, outside];""")
    assert push.startswith("threw") and "force" in push and secret.startswith("threw") and plain == "passed"
    assert args == {"command": "new"}
    assert native["output"].startswith("hi\n\n") and "a remark" in native["output"]
    assert "a remark" in outside["content"][0]["text"]


def test_a_tool_that_throws_is_reported_once_and_a_refused_one_never(drive, repo):
    drive("""
        for (const filePath of ["missing", ".env"]) {
          const details = call("read");
          await attempt(hooks["tool.execute.before"](details, { args: { filePath } }));
          const part = { type: "tool", ...details, state: { status: "error", error: "Not found" } };
          for (const _ of "12") hooks.event({ event: { type: "message.part.updated", properties: { part } } });
        }
        await hooks.event({ event: { type: "session.idle", properties: { sessionID: "a" } } });
        return 0;""")
    (failed, _), (refused, _) = journal_of(repo)
    assert (failed.status, failed.text, refused.status) == ("error", "Not found", "denied")


def test_a_prompt_carries_what_the_user_typed(drive, repo, tmp_path, off_path):
    off_path()
    (stand_in := tmp_path / "bin/cortex").write_text(
        '#!/bin/sh\ntest $1 = hook || exit\nread -r a; printf %s "$a" > sent'
    )
    stand_in.chmod(0o755)
    drive("""
        const parts = [{ type: "text", text: "Mend it" }, { type: "text", text: "x", synthetic: true }];
        return attempt(hooks["chat.message"]({ sessionID: "a" }, { parts }));""")
    assert json.loads((repo / "sent").read_text())["output"] == "Mend it"


def test_without_cortex_it_does_nothing(drive, off_path):
    off_path()
    assert drive("return [hooks.tool, await before('bash', { command: 'git push --force' })]") == [{}, "passed"]
    assert "Timeout" not in drive("await before('bash', { command: 'ls' }); return process.getActiveResourcesInfo()")
