"""The same cases through Gemini CLI's own tools and through `code_mode`, which must refuse the same ones."""

import json
import re
import sys

from real.clients import Gemini
from scripted_model import Call
from support import make_files

POLICY = r"""
rule = [
  { toolName = "run_shell_command", commandPrefix = "git", decision = "deny", priority = 500, denyMessage = "Not git" },
  { toolName = "run_shell_command", commandPrefix = "git status", decision = "allow", priority = 600 },
  { toolName = "run_shell_command", commandRegex = 'echo .*\| *cat', decision = "deny", priority = 500 },
  { toolName = "run_shell_command", commandPrefix = "echo low", decision = "deny", priority = 100 },
  { toolName = "run_shell_command", commandPrefix = "date", decision = "ask_user", priority = 500 },
  { toolName = "run_shell_command", commandPrefix = "id", decision = "deny", priority = 500, modes = ["yolo"] },
  { toolName = "run_shell_command", commandPrefix = "pwd", decision = "deny", priority = 500, modes = ["plan"] },
  { toolName = "run_shell_command", commandPrefix = "true", decision = "deny", priority = 500, interactive = true },
  { toolName = "read_file", argsPattern = '\x00"file_path":"[^"]*vault/', decision = "deny", priority = 1 },
  { toolName = "write_file", argsPattern = '"content":"[^"]*TODO', decision = "deny", priority = 1 },
  { toolName = "git_log", mcpName = "git", decision = "deny", priority = 1 },
]
"""
ADMIN = 'rule = [{ toolName = "run_shell_command", commandPrefix = "git status -s", decision = "deny", priority = 0 }]'
ALLOWED = ("echo", "cat", "id", "pwd", "true", "date", "bash")
FILES = ("vault/a", "notes/a", "sub/A.LOG", "keep.log", "free")
COMMANDS = (
    *("git tag", "git status", "git status -s", "true && git tag", "bash -c 'git tag'", "echo a | cat", "echo low"),
    *("date", "id", "pwd", "true", "uname", "cat vault/a", "cat notes/a"),
)
WRITES = {"notes/new": "text", "new": "a TODO"}
TOOLS = ("git_log", "git_branch", "git_status")


class WithAdminPolicy(Gemini):
    def launch(self, url):
        command, env = super().launch(url)
        return [*command, "--admin-policy", "~/admin.toml"], env


def test_code_mode_refuses_what_gemini_cli_refuses(repo, tmp_path):
    (home := tmp_path / "home").mkdir()
    server = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}
    ours = {"command": "cortex", "args": ["mcp"], "env": {"CORTEX_MCPSERVERS": json.dumps({"git": server})}}
    project = {
        "tools": {"exclude": ["replace"], "allowed": [f"run_shell_command({command})" for command in ALLOWED]},
        "mcpServers": {"cortex": ours, "git": {**server, "excludeTools": ["git_branch"]}},
    }
    make_files(repo, dict.fromkeys(FILES, "text\n"))
    make_files(repo, {".gemini/settings.json": json.dumps(project), ".geminiignore": "notes/\n*.log\n!keep.log\n"})
    make_files(home, {".gemini/policies/mine.toml": POLICY, "admin.toml": ADMIN})
    make_files(home, {".gemini/settings.json": json.dumps({"tools": {"exclude": ["GlobTool"]}})})
    gemini = WithAdminPolicy(repo, home)
    gemini.trust()

    cases = {
        **{f"read({name!r})": gemini.read(name) for name in FILES},
        **{f"sh({command!r})": gemini.shell(command) for command in COMMANDS},
        **{f"write{pair!r}": Call("write_file", {"file_path": pair[0], "content": pair[1]}) for pair in WRITES.items()},
        **{f"tools.git.{tool}(repo_path='.')": Call(f"mcp_git_{tool}", {"repo_path": "."}) for tool in TOOLS},
        "edit('free', 'text', 'other')": gemini.edit("free", "text", "other"),
        "glob('*')": Call("glob", {"pattern": "*"}),
        "grep('text')": Call("grep_search", {"pattern": "text"}),
    }
    program = "".join(
        f"try:\n    {call}\nexcept Denied:\n    print('refused', {at})\n" for at, call in enumerate(cases)
    )
    *results, report = gemini.play(*cases.values(), gemini.code_mode(program)).results

    refusal = re.compile("denied by policy|ignored by configured|Tool .* not found")
    by_gemini = [call for call, result in zip(cases, results, strict=True) if refusal.search(result)]
    by_cortex = [call for at, call in enumerate(cases) if re.search(rf"refused {at}\b", report)]
    assert by_cortex == by_gemini and len(by_gemini) == 16
    assert "`notes/` in .geminiignore" in report
