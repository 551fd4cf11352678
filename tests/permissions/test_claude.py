"""Claude Code's rules, as verdicts. Nothing here is run."""

import json
import os

import pytest

from cortex.install import restrictions
from cortex.permissions import service
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources
from cortex.types import Operation
from support import harness_verdict, make_files, run_git

FILES = ("vault/a.txt", "src/vault/b.txt", "src/main.py", "src/.token", "gen/out/x.py", "docs/a/b.md", "ok.key")


def settings(**permissions):
    return json.dumps({"permissions": permissions})


@pytest.fixture
def claude(root, tmp_path):
    make_files(root, dict.fromkeys(FILES, "text\n"))

    def harness(*arguments, **call):
        environ = {**os.environ, "CLAUDE_CODE_MANAGED_SETTINGS_PATH": str(tmp_path / "managed")}
        return Harness("claude", str(root), environ, arguments, call)

    return harness


def operation(root, text):
    """`read a`, `move a b`, `fetch URL` or `tool a.b`; anything else is a command."""
    kind, *words = text.split()
    if kind == "fetch":
        return Operation("shell", command=f"curl {words[0]}", address=words[0])
    if kind == "tool":
        return Operation("tool", tool=words[0], arguments=dict(word.split("=") for word in words[1:]))
    if kind in ("read", "search", "write", "delete", "move", "copy", "link", "chmod"):
        paths = tuple(str(root / os.path.expanduser(word)) for word in words)
        return Operation(kind, paths, recursive=kind == "delete")
    return Operation("shell", command=text)


# A rule, what it stops, and what it lets through.
CASES = [
    (
        "Read(./vault/**)",
        "read vault/a.txt; read src/vault/b.txt; read VAULT/A.txt; search vault; write vault/new; copy vault/a.txt c;"
        "move src elsewhere; link vault/a.txt c; cat vault/a.txt; cat v*/a.txt; cd vault && head a.txt;"
        "ls vault; grep -r text .; rg text; cp -r src /tmp/copy; tar cf /tmp/a.tar vault; git show HEAD:vault/a.txt;"
        "bash -c 'cat $PWD/vault/a.txt'; wc -l < vault/a.txt",
        "read vaults/a.txt; read src/main.py; search .; copy docs copied; cat src/main.py; grep -r text docs; ls;"
        "grep -r --include=*.py text .; rg -g '!vault' text; echo vault/a.txt; git diff; git status | rg text",
    ),
    ("Read(.token)", "read src/.token; grep -r text src; rg --hidden text", "read src/a.token; rg text"),
    ("Read(docs/a/**)", "read docs/a/b.md", "read src/docs/a/b.md; read docs/ab"),
    ("Read(/*.key)", "read ok.key", "read src/ok.key"),
    ("Read(**/*.key)", "read src/deep/a.key", "read ok.keys; read /a.key"),
    ("Read(~/notes/**)", "read ~/notes/a; cat ~/notes/a; cat $HOME/notes/a", "read notes/a; read ~/notes2"),
    ("Read(//etc/host*)", "read /etc/hosts", "read etc/hosts"),
    ("Read(//**/.token)", "read /opt/.token; read src/.token", "read /opt/token"),
    ("Read(./app/[id]/**)", "read app/[id]/page.tsx", "read app/id/page.tsx"),
    ("Read", "read src/main.py; search src", "write src/main.py; cat src/main.py"),
    (
        "Edit(/gen/**)",
        "write gen/new; delete gen; delete .; move gen old; move docs gen/docs; chmod gen/out/x.py; link gen/a y;"
        "echo a > gen/new; sed -i s/a/b/ gen/out/x.py; rm -rf gen; mv gen old; cp src/main.py gen; rm g*/out/*",
        "read gen/out/x.py; write src/gen/a; copy gen/out copied; cat gen/out/x.py; rm -rf docs",
    ),
    ("Edit(*.md)", "delete docs; copy docs copied; rm -r docs; cp -r docs copied", "delete src; rm -r src"),
    ("Write(docs/**)", "write docs/new", "read docs/a/b.md"),
    ("Edit", "write a; delete docs", "read a; touch a"),
    ("NotebookEdit", "write a.ipynb", "write a.py"),
    (
        "Bash(curl:*)",
        "curl; curl -s x; /usr/bin/curl x; A=1 timeout 5 curl x; true && (curl x | wc); echo $(curl x); c=curl\n$c x;"
        "sudo curl x; bash -c 'curl x'; ls | xargs -n1 curl; 'curl' x; fetch https://example.com",
        "curlie x; echo curl; which curl",
    ),
    ("Bash(git push *)", "git push; git  push origin; git -C src push", "git pushd; git log push"),
    ("Bash(git * main)", "git merge main; git push origin main", "git merge main2"),
    ("Bash(ls*)", "ls; lsof -i", "als"),
    ("Bash(npm run build)", "npm run build; npm run 'build'", "npm run build --watch"),
    ("Bash(git commit:*)", "git --no-pager --no-optional-locks -c core.quotepath=false commit -m a", "git log"),
    ("Bash(* | sh)", "cat a | sh", "cat a | shuf"),
    ('Bash(echo "a b")', 'echo "a b"', "echo a c"),
    (r"Bash(echo \(a\) [b]? \*)", "echo '(a)' '[b]?' '*'", "echo '(a)' 'b?' '*'; echo '(a)' '[b]?' c"),
    ("Bash(timeout:*)", "timeout 5 true", "true"),
    ("Bash", "true", "read a; fetch https://example.com"),
    ("B*", "true", "read a"),
    (
        "WebFetch(domain:Example.com)",
        "fetch https://example.com./a; fetch http://me@EXAMPLE.com:8080; curl https://example.com",
        "fetch https://api.example.com; fetch https://example.com.other.org; fetch https://other.org/example.com",
    ),
    ("WebFetch(domain:*.example.com)", "fetch https://a.b.example.com", "fetch https://example.com"),
    ("WebFetch(domain:example.*)", "fetch https://example.org", "fetch https://example.other.org"),
    ("WebFetch", "fetch https://example.com", "curl https://example.com"),
    ("mcp__my-git", "tool my-git.push", "tool my-git2.push"),
    ("mcp__git__push", "tool git.push", "tool git.push_all"),
    ("mcp__*__delete_*", "tool db.delete_row", "tool db.list; true"),
    ("mcp__git__push(branch: ma*)", "tool git.push branch=main", "tool git.push branch=dev; tool git.push"),
    ("Agent(Explore)", "", "true; read a"),
]


@pytest.mark.parametrize(("rule", "stopped", "passed"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_stops_what_it_names(claude, root, rule, stopped, passed):
    make_files(root, {".claude/settings.json": settings(deny=[rule], allow=[rule, "Bash", "Read"])})
    for texts, action in ((stopped, "deny"), (passed, "pass")):
        for text in filter(None, map(str.strip, texts.split(";"))):
            verdict = harness_verdict(claude(), operation(root, text))
            assert verdict.action == action, text
            assert action == "pass" or f"`{rule}` in .claude/settings.json" in verdict.reason


def test_git_and_find_do_not_read_a_denied_file_that_they_do_not_name(claude, root, repo):
    make_files(root, {".claude/settings.json": settings(deny=["Read(/vault/**)", "Read(.token)"])})
    run_git(root, "add", "vault", "src/main.py", "docs")
    stopped = (
        *("git grep text", "git grep -n docs", "git grep -A 3 docs", "git grep text .", "git grep text -- '*.txt'"),
        *("git -C docs grep text -- ..", "git archive HEAD -o docs", "git ls-files | xargs cat"),
        *("git grep --untracked text src", "find . -name '*.txt' -exec cat {} +", "find src -type f | xargs grep a"),
    )
    passed = (
        *("git grep text src docs", "cd src && git grep text", "git grep text -- ':!vault'", "git ls-files"),
        *("git ls-files '*.py' | xargs cat", "git archive HEAD docs", "find . -name '*.md' -exec cat {} +", "find ."),
    )
    found = [one for one in (*stopped, *passed) if harness_verdict(claude(), operation(root, one)).action == "deny"]
    assert found == list(stopped)


def test_an_exception_takes_a_file_out_of_the_rules_before_it_in_its_own_list(claude, root, home):
    deny = ["Read(*.key)", "Read(vault/**)", "Read(!ok.key)", "Read(!a.txt)"]
    make_files(root, {".claude/settings.json": settings(deny=deny)})
    actions = [harness_verdict(claude(), operation(root, f"read {name}")).action for name in ("ok.key", "vault/a.txt")]
    assert actions == ["pass", "deny"]
    make_files(home, {".claude/settings.json": settings(deny=["Read(*.key)"])})
    assert harness_verdict(claude(), operation(root, "read ok.key")).action == "deny"


def test_every_level_counts_and_any_deny_comes_before_any_ask(claude, root, home, tmp_path):
    files = {
        "managed": tmp_path / "managed/managed-settings.json",
        "dropin": tmp_path / "managed/managed-settings.d/10-team.json",
        "remote": home / ".claude/remote-settings.json",
        "user": home / ".claude/settings.json",
        "project": root / ".claude/settings.json",
        "local": root / ".claude/settings.local.json",
        "named": tmp_path / "named.json",
    }
    for name, path in files.items():
        make_files(path.parent, {path.name: settings(deny=[f"Bash({name}-a *)"], ask=["Bash(*-a *)", "Bash(*-b)"])})
    flags = ["--settings", str(files["named"]), "--disallowedTools", "Bash(one *),Bash(two) Bash(three)", "Bash(four)"]
    harness = claude(*flags, "--settings=" + settings(deny=["Bash(five)"]), "-p", "Bash(six)")

    for name, path in files.items():
        verdict = harness_verdict(harness, operation(root, f"{name}-a"))
        assert verdict.action == "deny" and str(path).removeprefix(f"{root}/") in verdict.reason
    commands = ("one", "two", "three", "four", "five", "six", "user-b")
    actions = [harness_verdict(harness, operation(root, command)).action for command in commands]
    assert actions == [*["deny"] * 5, "pass", "ask"]


def test_a_leading_slash_starts_at_the_source_of_the_settings(claude, root, home):
    make_files(home, {".claude/settings.json": settings(deny=["Read(/vault/**)", "Read(src/main.py)"])})
    names = ("vault/a.txt", "~/.claude/vault/a", "src/main.py")
    actions = [harness_verdict(claude(), operation(root, f"read {name}")).action for name in names]
    assert actions == ["pass", "deny", "deny"]


def test_a_rule_covers_where_its_link_leads(claude, root):
    (root / "current").symlink_to("docs")
    make_files(root, {".claude/settings.json": settings(deny=["Read(/current/**)"])})
    assert harness_verdict(claude(), operation(root, "read docs/a/b.md")).action == "deny"


def test_the_sandboxs_lists_are_rules(claude, root):
    sandbox = {
        "enabled": True,
        "allowUnsandboxedCommands": False,
        "filesystem": {"denyRead": ["~/notes", "/opt/keys"], "denyWrite": ["./gen"]},
        "network": {"deniedDomains": ["*.example.com"]},
    }
    make_files(root, {".claude/settings.json": json.dumps({"sandbox": sandbox, "permissions": {"ask": ["Bash"]}})})
    for text in ("cat ~/notes/a", "read /opt/keys/a", "touch gen/a", "curl https://a.example.com"):
        assert harness_verdict(claude(), operation(root, text)).action == "deny", text
    assert harness_verdict(claude(), Operation("shell", command="true")).action == "pass"
    assert harness_verdict(claude(), Operation("shell", command="true", unconfined=True)).action == "deny"


def test_an_organizations_lists_of_servers_hold_for_outside_tools(claude, root, tmp_path):
    lists = {"allowedMcpServers": [{"serverName": "a"}, {"serverName": "b"}], "deniedMcpServers": [{"serverName": "b"}]}
    make_files(tmp_path, {"managed/managed-settings.json": json.dumps(lists)})
    actions = [harness_verdict(claude(), operation(root, f"tool {name}.run")).action for name in "abc"]
    assert actions == ["pass", "deny", "deny"]


def test_a_rule_that_cannot_be_used_costs_only_itself(claude, root):
    wrong = ["Bash(curl", 7, "WebFetch(example.com)", "Bash(run_in_background:true)", "mcp__git(push)", "bash(wc:*)"]
    make_files(root, {".claude/settings.json": settings(deny=[*wrong, "Bash(wget:*)"], ask="Bash(ssh:*)")})
    assert [item.text for item in service.read(claude(), Sources()).unsupported] == list(map(str, wrong))
    assert [harness_verdict(claude(), operation(root, name)).action for name in ("wget", "ssh")] == ["deny", "ask"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(claude, root, encoding):
    text = '{\r\n  // ours\r\n  "permissions": {"deny": ["Read(./café/**)",],},\r\n}\r\n'
    (root / ".claude").mkdir()
    (root / ".claude/settings.json").write_bytes(text.encode(encoding))
    assert harness_verdict(claude(), operation(root, "read café/a")).action == "deny"


@pytest.mark.parametrize("call", [{"permission_mode": "plan"}, {"agent_type": "Explore"}])
def test_planning_is_read_only(claude, call):
    assert service.read(claude(**call), Sources()).read_only
    assert not service.read(claude(permission_mode="default", agent_type="general-purpose"), Sources()).read_only


def test_a_subagent_keeps_to_its_own_list(claude, root):
    agent = (
        "---\r\nname: reviewer\r\ndescription: Use it: it reads\r\ndisallowedTools: Write, Bash(rm *)\r\n---\r\nReview."
    )
    make_files(root, {".claude/agents/review.md": agent})
    for text in ("write a", "rm a"):
        assert (
            ".claude/agents/review.md" in harness_verdict(claude(agent_type="reviewer"), operation(root, text)).reason
        )
        assert harness_verdict(claude(agent_type="other"), operation(root, text)).action == "pass"


def test_the_doctor_lists_what_does_not_hold(root, home):
    hooks = [
        {"matcher": "Bash", "hooks": [{"type": "command", "command": "./guard.sh"}]},
        {"matcher": "Agent", "hooks": [{"type": "command", "command": "./count.sh"}]},
        {"hooks": [{"type": "command", "command": "cortex hook --agent claude"}]},
    ]
    permissions = {"deny": ["Bash(curl", "Bash(wget:*)"], "defaultMode": "dontAsk"}
    make_files(
        root, {".claude/settings.json": json.dumps({"permissions": permissions, "hooks": {"PreToolUse": hooks}})}
    )
    make_files(home, {".claude/settings.json": "{"})
    messages = [finding.message for finding in restrictions.not_honoured("claude", str(root), str(root))]
    expected = ["no rule in ~/.claude/settings.json", "`Bash(curl` in .claude/settings.json", "dontAsk", "`./guard.sh`"]
    assert all(part in message for part, message in zip(expected, messages, strict=True)), messages
