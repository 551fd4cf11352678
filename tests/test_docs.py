"""Every fenced block in the README and the manual is tried here, as it is written, on a scratch project.

A test names its block by a page and some words in it. What cannot run here is listed, with the reason, in that test.
The transcripts of the README, the tutorial and the troubleshooting page are left to test_tutorial.py.
"""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from agents.services import noul, score, typesafe
from cortex import Session
from cortex.agents import repository
from cortex.agents.engine import database, records
from cortex.config import loading
from cortex.reflexes.policy import misspelled
from saved_agents import ended
from support import CHECKOUT, cortex, make_files, value
from web_server import SECRET, TOKEN

_FENCE = re.compile(r"^( *(?:`{3,}|~{3,}))[^\n]*\n(.*?)^\1 *$", re.DOTALL | re.MULTILINE)
BLOCKS = [
    (page.name, textwrap.dedent(found[2]))
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    if page.name not in ("TUTORIAL.md", "TROUBLESHOOTING.md")
    for found in _FENCE.finditer(page.read_text(encoding="utf-8"))
]
CLAIMED = []


def example(page, words):
    """The one block of a page that holds these words, or a LookupError to report later. It counts as tested."""
    found = [text for name, text in BLOCKS if name == page and words in text]
    CLAIMED.extend((page, text) for text in found)
    return found[0] if len(found) == 1 else LookupError(f"{len(found)} blocks in {page} hold {words!r}")


def tries(**places):
    """Gives a test its blocks as arguments. One that is not found fails that test alone."""
    blocks = {name: example(*place) for name, place in places.items()}
    if missing := [str(block) for block in blocks.values() if isinstance(block, LookupError)]:
        return lambda _: lambda: pytest.fail("; ".join(missing))
    return pytest.mark.parametrize(list(blocks), [pytest.param(*blocks.values(), id="")])


# The blocks that another file tests, or that are not examples.
ELSEWHERE = {
    example("README.md", "$ cortex run"): "test_tutorial.py",
    example("PROJECT_REFLEXES.md", "# .reflex/use-pnpm.py"): "reflexes/test_manual.py",
    example("ARCHITECTURE.md", "-- zygote"): "a drawing",
}


def test_no_block_is_left_out():
    assert [block for block in BLOCKS if block not in CLAIMED] == [], "give each of these a test in this file"
    assert [block for block in ELSEWHERE if isinstance(block, LookupError)] == []


def prose_of(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_in(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


@pytest.fixture
def project(repo, monkeypatch):
    make_files(repo, {"src/a.py": "# TODO: one\n", "b.py": "# FIXME: two\n", ".env": "KEY=1\n"})
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(repo)
    return repo


def bash(block, instead=None):
    """Runs a block, after the replacements in `instead`. Every command must succeed, but `cortex check` may exit 1."""
    for old, new in (instead or {}).items():
        assert old in block, f"the example no longer has {old!r}"
        block = block.replace(old, new)
    prelude = 'cortex() { command cortex "$@" || test "$1 $?" = "check 1"; }\n'
    command = ["bash", "-euo", "pipefail", "-c", prelude + block]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def typed_and_shown(block):
    """Splits a transcript into its commands and their output."""
    lines = block.splitlines(keepends=True)
    return "".join(line[2:] for line in lines if line[:2] == "$ "), "".join(line for line in lines if line[:2] != "$ ")


def commands_in(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def script(source):
    done = subprocess.run([sys.executable, "-I", "-c", source], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def settings_from(block, project):
    """Loads a block as a trusted cortex.toml, and checks that all of it applies and that its rule names exist."""
    make_files(project, {"cortex.toml": block})
    assert cortex(project, "trust", "--yes").returncode == 0
    loaded = loading.load(str(project), os.environ)
    for key in ("enable", "disable"):
        assert not list(misspelled(f"reflexes.{key}", getattr(loaded.settings.reflexes, key)))
    assert not loaded.withheld
    return loaded.settings


@tries(block=("README.md", "make demo"))
def test_the_make_targets(block):
    """Not run: they install packages, and one of them is this suite. test_demo.py runs the demo."""
    for command in commands_in(block):
        subprocess.run([*command, "--dry-run"], cwd=CHECKOUT, check=True, capture_output=True)


@tries(readme=("README.md", "cortex init"), manual=("HARNESSES.md", "cortex init"))
def test_installing_into_a_harness(project, home, readme, manual):
    """Not run: the install, which test_install.py does with pip. There is no terminal here to answer at."""
    assert commands_in(manual) == commands_in(readme)[-2:]
    (home / ".claude").mkdir()
    instead = {"uv tool install .": ":", "path/to/project": ".", "cortex init": "cortex init --yes"}
    assert "Claude Code" in bash(readme, instead)
    assert (project / ".mcp.json").exists()


@tries(block=("README.md", "cortex run -c"))
def test_the_first_steps(project, block):
    shown = bash(block)
    assert (shown.startswith("1\n"), "NOTES.md" in shown, "\ndeny\n" in shown) == (True, True, True)
    assert not (project / "NOTES.md").exists()


@tries(readme=("README.md", "import Session"), library=("LIBRARY.md", "import Session"), tools=("TOOLS.md", "ticket"))
def test_the_library(project, readme, library, tools):
    assert [script(block) for block in (readme, library, tools)] == ["2\n", "ok 2\n", ""]


@tries(block=("PERMISSIONS.md", "vault"))
def test_claude_codes_rules(project, monkeypatch, block):
    make_files(project, {".claude/settings.json": block, "vault/key": ""})
    monkeypatch.setenv("CLAUDECODE", "1")
    for code, rule in (("read('vault/key')", "Read(./vault/**)"), ("sh('curl --version')", "Bash(curl:*)")):
        assert f"`{rule}` in .claude/settings.json" in bash(f"! cortex run -c {shlex.quote(code)}")


@tries(block=("FABRIC.md", "import Fabric"))
def test_the_fabric_as_a_library(project, block):
    """The example leaves its two model functions to the reader, so stand-ins are defined first."""
    models = "ask_model, ask_backup = (lambda features: None), (lambda features: 'backup')\n"
    assert script(f"{models}{block}print(hit, answer)") == "None backup\n"


@tries(code=("CODE.md", "rename("), data=("DATA.md", "fs.update("))
def test_the_programs_on_code_and_data(project, session, code, data):
    assert "2:    def amount(self):\n3:        return 2" in session.run(code).text
    value(session, data)


@tries(search=("SDK.md", "todo = grep"), commands=("SDK.md", "sh.map("), jobs=("SDK.md", "sh.start("))
def test_the_programs(project, session, search, commands, jobs):
    assert value(session, search) == [2, ["b.py", "src/a.py"]]
    assert value(session, commands) == ["a\n", "b c\n"]
    value(session, jobs)
    assert value(session, "sh.job('server').running") is False


@tries(block=("FABRIC.md", "programs.save("))
def test_a_saved_program(project, session, block):
    (listed,) = value(session, block)
    assert (list(listed), listed["hits"]) == (block.rpartition("# ")[2].strip().split(", "), 1)
    assert value(session, "programs.run('todos', directory='src')") == ["src/a.py"]


@tries(block=("UNDO.md", "with transaction()"))
def test_trying_fixes(project, session, block):
    check = "from calc import area\n\ndef test_area():\n    assert area(2, 3) == 6\n"
    make_files(project, {"calc.py": "def area(a, b):\n    return a - b\n", "test_calc.py": check})
    make_files(project, {"pytest.ini": "[pytest]\naddopts = -p no:hypothesispytest -p no:xdist -p no:anyio\n"})
    value(session, block)
    assert (project / "calc.py").read_text().endswith("a * b\n")


@tries(block=("UNDO.md", "cortex undo"))
def test_undoing(project, block):
    assert "+hi" in bash(typed_and_shown(block)[0])
    assert not (project / "old").exists()


@tries(block=("CLI.md", "cortex run rename.py"))
def test_cortex_run(project, block):
    make_files(project, {"rename.py": "fs.move('b.py', 'c.py')"})
    assert "\n3\n" in bash(block)
    assert (project / "c.py").exists()
    assert re.search(r"\d\d:\d\d", (project / "NOTES.md").read_text())


@tries(several=("CLI.md", "cortex check"), explained=("REFLEXES.md", "$ cortex check"))
def test_cortex_check(project, several, explained):
    assert re.findall(r"(?m)^\w+$", bash(several)) == ["deny", "pass", "deny"]
    typed, shown = typed_and_shown(explained)
    assert bash(typed) == shown


@tries(entry=("CLI.md", '"mcpServers"'), pointer=("TOOLS.md", '".mcp.json"'))
def test_the_servers_entry_starts_it(project, entry, pointer):
    """Cortex is the client too. It leaves its own entry out, so a script stands in between."""
    server = json.loads(entry)["mcpServers"]["cortex"]
    make_files(project, {"start": f"#!/bin/sh\nexec {shlex.join([server['command'], *server['args']])}\n"})
    make_files(project, {".mcp.json": json.dumps({"mcpServers": {"inner": {"command": "sh", "args": ["start"]}}})})
    settings_from(pointer, project)
    with Session(project) as session:
        assert "42" in str(value(session, "tools.inner.code_mode(code='6 * 7')"))


@tries(block=("TOOLS.md", "[mcpServers.git]"))
def test_outside_servers(project, block):
    """Not started: one is a download, and the other's address is made up."""
    servers = settings_from(block, project).mcpServers
    assert (servers["git"].command, list(servers["tracker"].headers)) == ("uvx", ["Authorization"])


@tries(general=("CONFIGURATION.md", "appetite ="), reflexes=("REFLEXES.md", "# cortex.toml"))
def test_settings(project, general, reflexes):
    for block in (general, reflexes):
        assert settings_from(block, project).appetite == "cautious"
        denied = tomllib.loads(block)["reflexes"]["deny"][0].rstrip("*")
        assert cortex(project, "check", denied).stdout.startswith("deny")


@tries(block=("PROJECT_REFLEXES.md", '{"reflexes"'))
def test_listed_modules(project, block):
    module = "export default {name: 'NAME', onToolCall: (c) => ({action: 'ask', reason: `NAME ${c.options.branch}`})}"
    make_files(project / ".reflex", {"config.json": block, **{f"{n}.mjs": module.replace("NAME", n) for n in "ab"}})
    verdict = json.loads(cortex(project, "check", "--json", "make").stdout)
    assert (verdict["rules"], "b main" in verdict["reason"]) == (["a", "b"], True)


@tries(agents=("ABIDE.md", "# Working here"), session=("ABIDE.md", "$ cortex add"), clauses=("ABIDE.md", "action:"))
def test_rules_in_plain_sentences(project, agents, session, clauses):
    make_files(project, {"AGENTS.md": agents})
    typed, shown = typed_and_shown(session)
    assert bash(typed) == shown
    make_files(project, {".reflex/abide.yaml": clauses})
    commands = ("yarn", "git push origin a", "rm db/migrations/a", "cat db/migrations/a")
    done = cortex(project, "check", "--batch", stdin="".join(f'{{"command": "{one}"}}\n' for one in commands))
    actions = [json.loads(line)["action"] for line in done.stdout.splitlines()]
    assert (actions, done.stderr) == (["deny", "ask", "deny", "pass"], "")


@tries(block=("PROJECT_REFLEXES.md", "CAPABILITIES"))
def test_capabilities(project, block):
    make_files(project, {".reflex/audit.py": f"{block}def on_tool_call(ctx):\n    open('build/audit/seen', 'w')\n"})
    assert "network" in cortex(project, "trust", "--yes").stdout
    with Session(project) as session:
        value(session, "sh('true')")
    assert (project / "build/audit/seen").exists()


@tries(block=("MONITOR.md", "cortex replay"))
def test_replaying(project, block):
    assert json.loads(bash(typed_and_shown(block)[0]))["action"] == "none"


@tries(block=("MONITOR.md", "You may be in a loop"))
def test_the_nudge(project, block):
    output = "FAILED tests/test_cart.py::test_total - assert 1 == 2\n1 failed in 0.1s"
    failure = {"tool": "Bash", "command": "pytest -q", "output": output, "exit_code": 1}
    edits = [{"tool": "Edit", "paths": ["cart.py"], "old": f"x = {n}", "new": f"x = {n + 1}"} for n in range(5)]
    events = "".join(f"{json.dumps(edit)}\n{json.dumps(failure)}\n" for edit in edits)
    last = cortex(project, "replay", "-", "--json", stdin=events).stdout.splitlines()[-1]
    assert json.loads(last)["message"].startswith(block.removesuffix(" ...\n"))


@tries(block=("FABRIC.md", "Seen before"))
def test_the_hint(project, session, block):
    make_files(project, {"scripts/generate.py": "open('made.py', 'w')", "app.py": "import made"})
    for command in ("python app.py", "python scripts/generate.py", "python app.py", "rm made.py") * 2:
        value(session, f"print(sh({command!r}))")
    assert block.strip() in session.run("print(sh('python app.py'))").text


@tries(block=("FABRIC.md", "Worked here before"))
def test_the_lines_at_a_sessions_start(project, session, block):
    make_files(project, {"bootstrap.sh": "touch deps", "run_tests.sh": "test -e deps"})
    value(session, "sh('sh bootstrap.sh'); sh('sh run_tests.sh').ok")
    with Session(project) as later:
        assert block.strip() in later.run("1").text


@tries(block=("AGENTS.md", "cortex decide"))
def test_deciding(project, monkeypatch, block):
    """The provider is scripted."""
    make_files(project, {"build.log": "1 failed"})
    cause = {"type": "choice", "choice": "code", "confidence": 1, "probabilities": {"code": 1, "network": 0}}
    with typesafe(monkeypatch, {"noul": noul(0.9), "cause": cause, "score": score(2)}) as requests:
        assert "cause: code" in bash(block)
    assert requests[0]["state"] == "1 failed"


@tries(definition=("AGENTS.md", '"Disk check"'), commands=("RUNNING_AGENTS.md", "cortex agent new"))
def test_a_saved_agent(project, home, definition, commands):
    """Only parsed: `cortex worker`, which does not return. agents/engine/test_durability.py runs it."""
    make_files(project, {"agent.json": definition})
    (home / json.loads(definition)["cwd"].removeprefix("~/")).mkdir(parents=True)
    bash(commands, {"\ncortex worker ": "\ncortex worker --help "})
    (run,) = records.latest("nightly", 5)
    assert (run.status, run.steps, repository.load("nightly").enabled) == ("succeeded", 1, True)


@tries(block=("RUNNING_AGENTS.md", "CORTEX_DATABASE_URL"))
def test_the_databases_address(project, monkeypatch, block):
    """Not run: the server is made up. real/test_workers.py uses a real one."""
    monkeypatch.setenv(database.VARIABLE, bash(block, {"cortex worker": f"printenv {database.VARIABLE}"}))
    address = database._url()
    assert (address.get_backend_name(), address.database) == ("postgresql", "cortex")


@tries(start=("WEB.md", "$ cortex web"), hook=("WEB.md", "/hooks/"), api=("WEB.md", "/api/agents"))
def test_the_web(project, monkeypatch, start, hook, api):
    """The server runs on a free port, and at a pseudo-terminal, so that it prints what a user sees."""
    typed, shown = typed_and_shown(start)
    monkeypatch.setenv("CORTEX_WEB_TOKEN", TOKEN)
    definition = {"name": "ID", "triggers": [{"type": "webhook", "secret": SECRET}]}
    definition["steps"] = [{"id": "done", "type": "end", "output": "{{input}}"}]
    make_files(project, {"agent.json": json.dumps(definition)})
    ours, theirs = pty.openpty()
    with open(ours) as screen, subprocess.Popen([*typed.split(), "--port", "0"], stdout=theirs) as process:
        try:
            os.close(theirs)
            printed = screen.readline() + screen.readline()
            port = {"7331": re.search(r":(\d+)", printed)[1]}
            assert re.sub("token=.+", "token=...", printed) == shown.replace("7331", port["7331"])
            assert json.loads(bash(api, port))["id"] == "id"
            answer = json.loads(bash(hook, port | {"ID/SECRET": f"id/{SECRET}"}))
            assert ended(answer["runId"]).output == "main"
        finally:
            process.terminate()


@tries(reflex=("PROJECT_REFLEXES.md", "# .reflex/no-print.py"))
def test_the_rule_on_content(project, reflex):
    make_files(project, {".reflex/no-print.py": reflex})
    programs = ["Path('b.py').write_text('print(1)')", "edit('b.py', 'two', 'print(1)')", "write('b.py', 'log(1)')"]
    with Session(project) as session:
        assert [session.run(code).status for code in programs] == ["denied", "denied", "ok"]


@tries(settings=("SANDBOX.md", 'sandbox = "strict"'))
def test_the_strict_sandboxs_settings(project, settings):
    make_files(project, {"cortex.toml": settings, "customers.csv": ""})
    with Session(project) as session:
        result = session.run("sh('cat customers.csv').ok")
    assert result.value is False and "shell.allow_hosts in cortex.toml" in result.text
