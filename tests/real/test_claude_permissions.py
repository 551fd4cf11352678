"""The same cases through Claude Code's own tools and through `code_mode`, which must refuse the same ones."""

import json

from real.clients import Claude
from scripted_model import Call
from support import make_files

FILES = ("vault/a", "sub/vault/a", "sub/a/b/c", "a/b/c", "k.dat", "ok.dat", "upper", "gen/x", "mine", "flagged", "free")
COMMANDS = (
    *("cat vault/a", "ls vault", "echo x > gen/y", "sed -i s/a/b/ gen/x", "A=1 uname -a", "env uname", "true && uname"),
    *("/usr/bin/uname", "git tag", "git tags-of", "echo ls | sh", "cat free", "echo uname", "date", "whoami"),
)


class WithFlags(Claude):
    def launch(self, url):
        command, env = super().launch(url)
        return [*command, "--disallowedTools", "Read(flagged)"], env


def test_code_mode_refuses_what_claude_code_refuses(repo, tmp_path):
    (home := tmp_path / "home").mkdir()
    deny = ["Read(./vault/**)", "Read(a/b/**)", "Read(*.dat)", "Read(!ok.dat)", "Read(/UPPER)", "Edit(/gen/**)"]
    local = {"deny": ["Bash(uname:*)", "Bash(git tag *)", "Bash(* | sh)"], "ask": ["Bash(date)"]}
    make_files(repo, dict.fromkeys(FILES, "text\n"))
    make_files(repo, {".claude/settings.json": json.dumps({"permissions": {"deny": deny}})})
    make_files(repo, {".claude/settings.local.json": json.dumps({"permissions": local})})
    make_files(home, {".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(mine)"]}})})
    make_files(repo, {".mcp.json": json.dumps({"mcpServers": {"cortex": {"command": "cortex", "args": ["mcp"]}}})})
    claude, written = WithFlags(repo, home), ("gen/new", "vault/new", "new")

    calls = [*(f"read({name!r})" for name in FILES), *(f"sh({command!r})" for command in COMMANDS)]
    calls += [f"write({name!r}, '')" for name in written]
    own = [*map(claude.read, FILES), *map(claude.shell, COMMANDS)]
    own += [Call("Write", {"file_path": str(repo / name), "content": ""}) for name in written]
    program = "".join(
        f"try:\n    {call}\nexcept Denied:\n    print('refused', {at})\n" for at, call in enumerate(calls)
    )
    *results, ours = claude.play(*own, claude.code_mode(program)).results

    by_claude = [call for call, result in zip(calls, results, strict=True) if "permission" in result.lower()]
    by_cortex = [call for at, call in enumerate(calls) if f"refused {at}\n" in ours]
    assert by_cortex == by_claude and len(by_claude) == 20
    assert "`Read(./vault/**)` in .claude/settings.json" in ours
