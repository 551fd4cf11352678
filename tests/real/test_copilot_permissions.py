"""Copilot CLI's restrictions, through its own tools and through a program, in one chat."""

import json

from real.clients import Copilot
from support import make_files

_FLAGS = ["--allow-all-urls", "--deny-tool", "shell(git tag),shell(uname:*)", "write(*.lock)", "read(vault/**)"]
_COMMANDS = ("git tag", "git -C . tag", "git status", "true && uname -a", "echo uname")
_URLS = ("http://127.0.0.1:9/private", "http://127.0.0.1:9/public")  # nothing listens there
_FILES = ("vault/a", "sub/vault/a", "a.lock", "sub/a.lock", "free")


class Planning(Copilot):
    flags = ("--plan",)

    def launch(self, url):
        command, env = super().launch(url)
        return [*command, *self.flags], env


def test_code_mode_refuses_what_copilot_refuses(repo, tmp_path):
    client = Planning(repo, home := tmp_path / "home")
    server = {"mcpServers": {"cortex": {"command": "cortex", "args": ["mcp"]}}}
    settings = {"deniedUrls": [_URLS[0]]}
    make_files(home, {".copilot/mcp-config.json": json.dumps(server), ".copilot/settings.json": json.dumps(settings)})
    make_files(repo, dict.fromkeys(_FILES, "a\n"))
    make_files(repo, {".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(free)", "Bash(echo:*)"]}})})
    client.trust()

    theirs, ours = client.play(client.edit("free", "a", "b"), client.code_mode("edit('free', 'a', 'b')")).results
    assert "Plan mode" in theirs and "plan mode" in ours and (repo / "free").read_text() == "a\n"

    client.flags = _FLAGS
    commands = [*_COMMANDS, *(f"curl -s {url}" for url in _URLS)]
    own = [
        *map(client.shell, commands),
        *map(client.read, _FILES),
        *(client.edit(name, "a", "a.") for name in _FILES[2:]),
    ]
    calls = [*(f"sh({command!r})" for command in commands), *(f"read({name!r})" for name in _FILES)]
    calls += [f"write({name!r}, '')" for name in _FILES[2:]]
    program = "".join(
        f"try:\n    {call}\nexcept Denied:\n    print('refused', {at}, '.')\n" for at, call in enumerate(calls)
    )
    *results, ours = client.play(*own, client.code_mode(program)).results
    refused = [call for call, result in zip(calls, results, strict=True) if "denied due to" in result]
    assert [call for at, call in enumerate(calls) if f"refused {at} ." in ours] == refused, ours
    assert len(refused) == 8
    assert "`--deny-tool shell(git tag)` in Copilot CLI's command line" in ours
