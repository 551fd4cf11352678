"""JavaScript and TypeScript rules that nothing lists, and rules that this machine cannot run."""

import json
import os
import shutil

import pytest

from cortex import Session
from cortex.config.paths import project_directory
from cortex.policy.engine import PolicyEngine
from cortex.types import Operation
from hook_payloads import run_hook
from support import cortex, make_files

RULE = """export default {
  name: "own",
  onToolCall: (ctx) => ({ action: ctx.command?.includes("banned") ? "deny" : "pass", reason: "No." }),
}"""
TYPED = """\
import { Decision, type Reflex, defineReflex, deny, parseCommand, pass } from "@agentreflex/core";
import type { ToolCallContext } from "agentreflex";
import { Word } from "./words.js";

class Check {
  constructor(private readonly word: string) {}
  hits = <T extends { argv: string[] }>({ argv }: T): boolean => argv[1]! === this.word;
}

export default defineReflex({
  name: "own",
  onToolCall(ctx: ToolCallContext): Decision {
    return parseCommand(ctx.command ?? "").some(new Check(Word.Banned).hits) ? deny("No.") : pass();
  },
}) satisfies Reflex;
"""
TYPED_SCRIPT = """\
const event: { command: string } = JSON.parse(require("fs").readFileSync(0, "utf8"));
if (event.command.includes("banned")) console.log(JSON.stringify({ action: "deny", reason: "No." }));
"""


def judged(root, files):
    """The verdicts on a banned command and on another, and the notices."""
    make_files(root / ".reflex", files)
    with PolicyEngine(str(root)) as engine:
        verdicts = [engine.judge(Operation("shell", command=text)) for text in ("cd a && echo 'banned'", "ls")]
        return *verdicts, engine.notices()


@pytest.mark.parametrize(
    "files",
    [
        {"own.mjs": RULE},
        {"own.mjs": RULE.replace("default", "const mine =")},
        {"own.cjs": RULE.replace("export default", "module.exports =")},
        {"own.mjs": "import { make } from './make.mjs'\nexport default make()"}
        | {"make.mjs": f"export const make = () => ({RULE.removeprefix('export default')})"},
        {"own.mjs": "export { default } from './part.mjs'", "part.mjs": RULE.replace('"No."', "'No.'")},
        {"own.ts": TYPED, "words.ts": "export enum Word { Banned = 'banned' }", "types.d.ts": "declare const a: 1"},
        {"own.ts": TYPED_SCRIPT},
    ],
)
def test_a_module_applies_without_being_listed_and_helpers_are_left_alone(root, files):
    helpers = {
        "util.mjs": "// for onToolCall\nexport const a = 1",
        "data.mjs": "import { a } from './util.mjs'\nexport default { a }",
        "own.test.mjs": "export default { onToolCall() { throw 1 } }",
    }
    refused, passed, notices = judged(root, helpers | files)
    assert (refused.action, refused.rules, refused.reason, passed.action, notices) == (
        "deny",
        ("own",),
        "No.",
        "pass",
        [],
    )


def test_typescript_is_converted_once_and_again_after_an_edit(root):
    typed = f"{RULE} as object"
    cache = os.path.join(project_directory(str(root), create=True), "typescript.json")
    judged(root, {"own.mts": typed})
    first = os.stat(cache).st_ino
    assert (judged(root, {})[0].reason, os.stat(cache).st_ino) == ("No.", first)
    assert judged(root, {"own.mts": typed.replace("No.", "Never.")})[0].reason == "Never."


def test_agentreflexs_matchers(root):
    source = r"""import { ask, commandMatches, parseCommand, pathMatchesGlob } from "agentreflex";
    export const onToolCall = () => ask(JSON.stringify([
      parseCommand(`a "b; c" 2>&1 | d\\ e`).map(({ argv }) => argv),
      ["cd a; git push -f", "echo git push"].map((line) => commandMatches(line, ["git push*"])),
      ["src/a.ts", "/p/src/b/c.ts", "src/a.js", "../src/a.ts"].map((at) => pathMatchesGlob(at, "src/**/*.ts", "/p")),
    ]))"""
    seen = json.loads(judged(root, {"own.mjs": source})[0].reason)
    assert seen == [[["a", "b; c", "2>&1"], ["d e"]], [True, False], [True, True, False, False]]


def test_a_removed_rule_stays_removed_with_the_module_that_it_imported(root):
    make_files(root / ".reflex", {"own.mjs": "export { default } from './part.mjs'", "part.mjs": RULE})
    assert cortex(root, "reflex", "remove", "own", "--yes").returncode == 0
    verdict, _, notices = judged(root, {})
    assert (verdict.action, notices) == ("pass", [])


@pytest.mark.parametrize(
    ("files", "notice"),
    [
        ({"own/index.mjs": RULE}, '"./own/index.mjs"'),
        ({"all/own/reflex.json": '{"entry": "a.mjs"}', "all/own/a.mjs": RULE}, '"./all/own"'),
        ({"own.mjs": RULE.replace("onToolCall", "onToolcall")}, "no handler"),
        ({"own.mjs": RULE.replace("export default", "const rule =")}, "no handler"),
        ({"own.mjs": f"throw new Error('oops');\n{RULE}"}, "oops"),
    ],
)
def test_what_looks_like_a_rule_and_gives_no_verdict_is_reported(root, files, notice):
    verdict, _, (reported,) = judged(root, files)
    assert verdict.action == "pass" and notice in reported


def manifest(entry, **more):
    return {"own/reflex.json": json.dumps({"entry": entry, **more})}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"own.ts": "export default { onToolCall(ctx: ) {} }"}, "own.ts cannot be converted: line 1"),
        (manifest("run") | {"own/run": "#!/no/such/shell\n"}, "needs /no/such/shell"),
        (manifest("run") | {"own/run": "#!/usr/bin/env -S no-such-shell -e\n"}, "needs no-such-shell"),
        (manifest("run.xyz") | {"own/run.xyz": "text"}, "no #! line"),
        (manifest("gone.sh"), "gone.sh is not a file"),
        (manifest("a.sh", capabilities={"writes": ["../x"]}) | {"own/a.sh": ""}, "only directories of the project"),
        ({"own/reflex.json": "{"}, "reflex.json"),
        ({"config.json": '{"reflexes": ["./own.mjs"]}'}, "no such file"),
    ],
)
def test_a_rule_that_cannot_run_asks(root, files, cause):
    sound = "def on_tool_call(ctx):\n    if 'banned' in ctx.command: return {'action': 'deny'}"
    refused, asked, notices = judged(root, files | {"sound.py": sound})
    assert (refused.action, asked.action, asked.rules, notices) == ("deny", "ask", ("own",), [asked.reason])
    assert cause in asked.reason and "cortex reflex remove .reflex/own" in asked.reason


def test_a_program_that_the_kernel_cannot_start_asks(root):
    make_files(root / ".reflex", manifest("run") | {"own/run": b"\x7fELF\0"})
    (root / ".reflex/own/run").chmod(0o755)
    assert "cannot be started" in judged(root, {})[1].reason


@pytest.mark.parametrize("config", ["{", '{"reflexes": [7]}', '{"reflexes": ["../../a.mjs"]}'])
def test_an_unusable_list_asks(root, config):
    verdict = judged(root, {"config.json": config})[1]
    assert verdict.action == "ask" and ".reflex/config.json" in verdict.reason


@pytest.mark.parametrize("scope", [{"tools": ["Write"]}, {"events": ["onToolResult"]}])
def test_it_asks_only_about_what_it_would_judge(root, scope):
    assert judged(root, manifest("gone.sh", **scope))[1].action == "pass"


def test_without_node_everything_asks_until_the_rule_is_removed(root, tmp_path, monkeypatch):
    make_files(root, {".reflex/own.mjs": RULE, ".reflex/config.json": '{"reflexes": ["./gone.mjs"]}'})
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with Session(root) as session:
        result = session.run("sh('true')")
        assert result.status == "denied" and "needs node" in result.text
        assert session.run("import fractions").ok
    call = {"hook_event_name": "PreToolUse", "cwd": str(root), "tool_name": "Bash", "tool_input": {"command": "ls"}}
    reply = json.loads(run_hook(root, "claude", call | {"session_id": "s"}).stdout)["hookSpecificOutput"]
    assert reply["permissionDecision"] == "ask" and "needs node" in reply["permissionDecisionReason"]
    rows = json.loads(cortex(root, "reflex", "list", "--json").stdout)
    assert {row["name"] for row in rows if row["status"] == "broken"} == {"own", "gone"}
    for name in ("own", "gone"):
        assert cortex(root, "reflex", "remove", f".reflex/{name}.mjs", "--yes").returncode == 0
    assert cortex(root, "check", "ls").stdout == "pass\n"
