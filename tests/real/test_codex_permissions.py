"""Codex's restrictions: the same cases go through its own shell and through `code_mode`."""

import json
import re
import socket
import sys

from real.clients import Codex
from scripted_model import Call
from support import make_files

CONFIG = """
default_permissions = "mine"
[permissions.mine]
extends = ":workspace"
filesystem.":workspace_roots" = { vault = "deny", docs = "read" }
"""
RULES = """
TOUCH = ["touch"]
def restrict(name, decision = "forbidden"):
    prefix_rule(pattern = TOUCH + [[name, f"{name}2"]], decision = decision)
for name in ["no"]:
    restrict(name)
restrict("maybe", decision = "prompt")
prefix_rule(["touch", "no", "more"], decision = "allow")
"""


class CodexWithProfile(Codex):
    def launch(self, url):
        command, env = super().launch(url)
        return [word for word in command if word not in ("-s", self.sandbox)], env


def test_a_program_can_do_what_codexs_own_shell_can_and_no_more(repo, tmp_path):
    codex = CodexWithProfile(repo, tmp_path / "home")
    codex.model = "gpt-5.6-sol"
    make_files(codex.home, {".codex/config.toml": CONFIG})
    codex.install()
    codex.turn_hooks_off()  # so that Codex alone judges its own shell
    codex.trust()
    # Codex does not pass this variable on to its servers.
    codex.env["CODEX_HOME"] = str((codex.home / ".codex").rename(codex.home / "moved"))
    make_files(codex.home, {"moved/rules/default.rules": RULES})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        make_files(repo, {"vault/a": "", "docs/a": "", "read.sh": "cat vault/a", "write.sh": "touch docs/b"})
        make_files(repo, {"connect.py": connect})
        allowed = ["touch yes", "touch nope no", "cat docs/a"]
        refused = ["touch no", "touch no2", "touch no more", "true && /usr/bin/touch no", "touch maybe", "cat vault/a"]
        refused += ["sh read.sh", "sh write.sh", f"{sys.executable} connect.py"]
        commands = json.dumps(allowed + refused)
        own = f"""
            const done = [];
            for (const cmd of {commands}) {{
                const call = tools.exec_command({{cmd, login: false, yield_time_ms: 30000}});
                await call.then(ended => ended.exit_code === 0 && done.push(cmd), () => {{}});
            }}
            text("done=" + done.join(",") + ".")
        """
        program = f"""
done = []
for command in {commands}:
    try:
        done += [command] if sh(command).exit_code == 0 else []
    except Exception as error:
        print(error)
print("done=" + ",".join(done) + ".")
"""
        ours = f"text((await tools.mcp__cortex__code_mode({json.dumps({'code': program})})).content[0].text)"
        pragma = '// @exec: {"yield_time_ms": 120000}\n'
        results = codex.play(Call("exec", pragma + own), Call("exec", pragma + ours)).results
    for result in results:
        assert re.findall(r"done=(.*)\.", result) == [",".join(allowed)], result
    for named in ("moved/rules/default.rules", '"vault" = "deny"', "permissions.mine.network.enabled"):
        assert named in results[1], results[1]


def test_no_hook_sees_what_write_stdin_types(open_client, repo):
    """Once this fails, Codex has begun to report `write_stdin`, and the adapter should judge it."""
    codex = open_client("codex")
    codex.model = "gpt-5.6-sol"
    log = codex.home / "hooks.jsonl"
    every_tool = [{"hooks": [{"type": "command", "command": f"(cat; echo) >> {log}"}]}]
    hooks = dict.fromkeys(("PreToolUse", "PermissionRequest"), every_tool)
    make_files(codex.home, {".codex/hooks.json": json.dumps({"hooks": hooks})})
    codex.trust()
    shell = {"cmd": "sh", "tty": True, "login": False, "yield_time_ms": 250}

    def typed(name):
        return {"chars": f"touch {name}; exit\n", "yield_time_ms": 30000}

    script = f"""// @exec: {{"yield_time_ms": 120000}}
        const {{session_id}} = await tools.exec_command({json.dumps(shell)});
        text(await tools.write_stdin({{session_id, ...{json.dumps(typed("nested"))}}}))
    """
    codex.play(Call("exec", script))

    def directly(request):
        session = re.search(r"session ID (\d+)", [*request.results.values()][-1])[1]
        return Call("write_stdin", {"session_id": int(session), **typed("direct")})

    codex.model = Codex.model
    codex.play(Call("exec_command", shell), directly)
    assert (repo / "nested").exists() and (repo / "direct").exists()
    seen = [json.loads(line) for line in log.read_text().splitlines() if line]
    assert [(event["tool_name"], event["tool_input"]) for event in seen] == [("Bash", {"command": "sh"})] * 2
