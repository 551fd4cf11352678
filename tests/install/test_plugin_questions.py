"""OpenCode's permissions through the plugin under Node, where a function stands in for OpenCode's prompt."""

import json
import subprocess

from cortex.install.installer import plugin
from support import CHECKOUT, make_files, needs

pytestmark = needs("node")

_SETTINGS = json.dumps({"permission": {"bash": {"*": "ask", "uname *": "deny"}, "edit": "ask"}})
_PRELUDE = """
import { Cortex } from "./plugin.mjs";
const hooks = await Cortex({ directory: process.cwd() });
const asked = [];
function run(code, answer = () => {}, more = {}) {
  const ask = async (prompt) => prompt.permission === "code_mode" || (asked.push(prompt), answer(prompt));
  return hooks.tool.code_mode.execute({ code }, { sessionID: "a", agent: "build", ask, ...more }).catch(String);
}
"""


def drive(repo, tmp_path, source, script):
    make_files(repo, {"opencode.json": _SETTINGS})
    main = f"{_PRELUDE}{script}; console.log(JSON.stringify([results, asked]));"
    make_files(tmp_path, {"plugin.mjs": source, "main.mjs": main})
    done = subprocess.run(["node", tmp_path / "main.mjs"], cwd=repo, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_only_opencodes_own_questions_reach_its_prompt(repo, tmp_path):
    script = """
        const control = new AbortController();
        const refuse = () => Promise.reject(Object.assign(new Error("Use make."), { feedback: "Use make." }));
        const results = [
          await run("sh('echo one two three > a && true'); write('b', 'x')"),
          await run("sh('echo > declined')", refuse),
          await run("sh('echo > own', unconfined=True)"),
          await run("write('opencode.json', '{}')"),
          await run("sh('echo > aborted')", () => (control.abort(), new Promise(() => {})), { abort: control.signal }),
          await run("sh('echo > after')"),
        ]"""
    (_, declined, own, protected, aborted, after), asked = drive(repo, tmp_path, plugin("project"), script)
    assert [(one["permission"], one["patterns"], one["always"]) for one in asked] == [
        ("bash", ["echo one two three > a", "true"], ["echo one two *", "true *"]),
        ("edit", ["b"], ["*"]),
        *(("bash", [f"echo > {name}"], ["echo *"]) for name in ("declined", "aborted", "after")),
    ]
    assert "refused by the user" in declined and declined.endswith("Use make.") and "was aborted" in aborted
    assert "nobody is here to ask" in own and (repo / "opencode.json").read_text() == _SETTINGS, protected
    names = ("a", "b", "declined", "own", "aborted", "after")
    assert [name for name in names if (repo / name).exists()] == ["a", "b", "after"], after


def test_the_plugin_of_an_earlier_release_refuses_and_offers_a_permit(repo, tmp_path):
    earlier = (CHECKOUT / "tests/formats/v1/project/.opencode/plugins/cortex.js").read_text()
    script = """const results = [await run("sh('uname -a')"), await run("write('a', '')")]"""
    (denied, unanswered), asked = drive(repo, tmp_path, earlier, script)
    assert '`"bash": {"uname *": "deny"}` in opencode.json' in denied
    assert "cortex allow" in unanswered and not asked and not (repo / "a").exists()
