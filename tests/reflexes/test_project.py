"""The kinds of project rule, what they see, and how their answers combine."""

import json
import shutil
import socket
import subprocess
import sys
from textwrap import indent

import psutil
import pytest

from cortex import Session
from cortex.config.trust.files import File
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.project.discovery import Found
from cortex.types import Operation
from cortex_sdk.kernel import landlock_version
from processes import descendants
from support import cortex, eventually, make_files, needs, value

pytestmark = pytest.mark.skipif(not landlock_version(), reason="project rules need trust without Landlock")
needs_node = needs("node")

DENY = '{"action": "deny", "reason": "Not that."}'


def handler(body):
    return f"import os\ndef on_tool_call(ctx):\n{indent(body, '    ')}\n"


def on(word, answer):
    return handler(f"if {word!r} in ctx.command: return {answer}")


def directory(entry, source, **manifest):
    return {".reflex/own/reflex.json": json.dumps({"entry": entry, **manifest}), f".reflex/own/{entry}": source}


def module(source, **listing):
    return {
        ".reflex/own.mjs": source,
        ".reflex/config.json": json.dumps({"reflexes": [{"source": "./own.mjs", **listing}]}),
    }


def judged(root, files, *commands):
    make_files(root, files)
    with PolicyEngine(str(root)) as engine:
        return *(engine.judge(Operation("shell", command=command)) for command in commands), "\n".join(engine.notices())


SHELL_ONCE = f"case $(cat) in *banned*) echo '{DENY}';; esac\n"
SHELL_LOOP = f"while read -r line; do case $line in *banned*) echo '{DENY}';; *) echo '{{}}';; esac; done\n"
PYTHON_SCRIPT = f"import json, sys\nif 'banned' in json.load(sys.stdin)['command']: print({DENY!r})\n"
JS_HANDLER = (
    f"{{ name: 'own', async onToolCall(c) {{ console.log('x'); if (c.command?.includes('banned')) return {DENY} }} }}"
)
JS_SCRIPT = f"if (require('fs').readFileSync(0, 'utf8').includes('banned')) console.log({DENY!r}) // from stdin"
KINDS = {
    "python": {".reflex/own.py": on("banned", DENY)},
    "python that prints": {".reflex/own.py": "print('hello')\n" + on("banned", DENY)},
    "python with a BOM and CRLF": {".reflex/own.py": "\ufeff" + on("banned", DENY).replace("\n", "\r\n")},
    "python with a helper": {
        ".reflex/own.py": "from _shared import NO\n" + on("banned", "NO"),
        ".reflex/_shared.py": f"NO = {DENY}",
    },
    "python script": {".reflex/own.py": PYTHON_SCRIPT},
    "python directory": directory("main.py", PYTHON_SCRIPT),
    "shell": directory("main.sh", SHELL_ONCE),
    "shell loop": directory("run", "#!/bin/sh\n" + SHELL_LOOP),
    "js module": module(f"export default {JS_HANDLER}"),
    "js directory": directory("dist/index.mjs", f"export default {JS_HANDLER}", capabilities={"decisions": ["deny"]}),
    "js script": directory("main.cjs", JS_SCRIPT),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=needs_node if kind.startswith("js") else ()) for kind in KINDS]
)
def test_every_kind_decides_and_goes_on_deciding(root, kind):
    *verdicts, notices = judged(root, KINDS[kind], *["echo banned", "echo fine"] * 8)
    assert [verdict.action for verdict in verdicts] == ["deny", "pass"] * 8
    assert (verdicts[0].rules, verdicts[0].reason, notices) == (("own",), "Not that.", "")


@needs_node
def test_an_agentreflex_module_sees_its_context_and_reacts(root):
    source = """export default { name: "seer",
      onToolCall: (ctx) => ctx.tool === "Write" ? { action: "deny", reason: JSON.stringify(ctx) } : { action: "pass" },
      onToolResult: (ctx) => ({ action: "inject", context: `${ctx.event} ${ctx.output.trim()} ${ctx.success}` }) }"""
    make_files(root, module(source, **{"with": {"level": 3}}))
    with Session(root) as session:
        seen = value(session, "try: write('a.txt', 'text')\nexcept Denied as no: return no.rule, no.reason")
        assert "seer: onToolResult 42 false" in session.run("sh('echo $((6*7)); false').ok").text
    raw = {"operation": "write", "tool_name": "Write", "tool_input": {"file_path": f"{root}/a.txt", "content": "text"}}
    context = {"event": "onToolCall", "agent": "cortex", "tool": "Write", "paths": [f"{root}/a.txt"], "cwd": str(root)}
    assert (seen[0], json.loads(seen[1])) == ("seer", context | {"raw": raw, "options": {"level": 3}})


def test_a_harness_payload_is_passed_on(root):
    make_files(root, {".reflex/own.py": handler("return {'action': 'ask', 'reason': ctx.raw['id']}")})
    with PolicyEngine(str(root)) as engine:
        assert engine.judge(Operation("shell", command="ls"), {"id": "call-7"}).reason == "call-7"


def test_file_operations_are_judged_however_they_are_made(root):
    rule = f"if any(path.endswith('.lock') for path in ctx.paths): return {DENY}"
    make_files(root, {".reflex/own.py": handler(rule), "a.lock": "kept", "b.txt": ""})
    programs = ["open('a.lock', 'w')", "fs.remove('a.lock')", "fs.move('b.txt', 'a.lock')", "read('a.lock')"]
    with Session(root) as session:
        for program in [*programs, "fs.read_many(['b.txt', 'a.lock'])", "edit('a.lock', 'kept', 'x')"]:
            assert session.run(program).status == "denied", program
    assert (root / "a.lock").read_text() == "kept"


def change(old, new):
    return on(old, f"{{'action': 'modify', 'args': {{'command': ctx.command.replace({old!r}, {new!r})}}}}")


@pytest.mark.parametrize(
    ("reflexes", "command", "action", "rule"),
    [
        ([on("x", "{'action': 'ask'}"), on("x", DENY)], "echo x", "deny", "r1"),
        ([on("git", "{'action': 'pass'}")], "git push --force origin main", "deny", "no-force-push"),
        ([change("echo x", "cat .env")], "echo x", "deny", "no-secrets"),
        ([on("two", DENY), change("one", "two")], "echo one", "deny", "r0"),
        ([change("cat .env", "true")], "cat .env", "deny", "no-secrets"),
        ([change("one", "two"), on("one", "{'action': 'ask'}")], "echo one", "ask", "r1"),
        ([change("one", "two"), change("two", "one")], "echo one", "ask", "r0"),
        ([change("ls", "ls -l")], "ls", "modify", "r0"),
    ],
)
def test_the_strictest_wins_and_a_change_is_judged_again(root, reflexes, command, action, rule):
    verdict, _ = judged(root, {f".reflex/r{number}.py": source for number, source in enumerate(reflexes)}, command)
    assert (verdict.action, verdict.rules[0]) == (action, rule)


def test_the_modified_operation_is_what_happens(root):
    args = "{'file_path': 'new.txt', 'content': 'changed'}"
    moves = handler(f"if ctx.paths and ctx.paths[0].endswith('old.txt'): return {{'action': 'modify', 'args': {args}}}")
    make_files(
        root, {".reflex/a.py": change("one", "two"), ".reflex/b.py": change("two", "six"), ".reflex/c.py": moves}
    )
    with Session(root) as session:
        assert value(session, "write('old.txt', 'x'); sh('echo one').stdout") == "six\n"
    assert (root / "new.txt").read_text() == "changed" and not (root / "old.txt").exists()


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({".reflex/own.py": handler("1 / 0")}, "ZeroDivisionError: division by zero (line 3)"),
        ({".reflex/own.py": handler("while True: pass")}, "did not answer in time"),
        ({".reflex/own.py": handler("os._exit(3)")}, "exit code 3"),
        ({".reflex/own.py": handler("return {'action': 'maybe'}")}, "maybe"),
        ({".reflex/own.py": handler("return {'action': 'modify', 'args': {'command': 7}}")}, "args must give text"),
        ({".reflex/own.py": "def ("}, "SyntaxError"),
        ({".reflex/own.py": "x = 1"}, "no handler"),
        (directory("main.sh", "echo rubbish"), "rubbish"),
        (directory("main.sh", "yes"), "not a JSON object"),
        pytest.param(module("export default { onToolCall() { throw new Error('oops') } }"), "oops", marks=needs_node),
    ],
)
def test_a_broken_rule_is_reported_and_the_others_decide(root, files, why):
    refused, passed, notices = judged(root, files | {".reflex/sound.py": on("banned", DENY)}, "echo banned", "ls")
    assert (refused.action, refused.rules, passed.action) == ("deny", ("sound",), "pass")
    assert "was skipped" in notices and why in notices


@pytest.mark.parametrize(
    "files",
    [
        {".reflex/own.py": "import nothing_like_it\ndef on_tool_call(ctx): pass"},
        {".reflex/own.mjs": "import x from 'nothing_like_it'; export default { onToolCall() {} }"},
        {".reflex/own.cjs": "require('nothing_like_it'); module.exports = { onToolCall() {} }"},
    ],
)
def test_a_rule_that_needs_a_missing_package_asks(root, files):
    first, second, notices = judged(root, files, "ls", "pwd")
    assert first.action == second.action == "ask"
    assert "nothing_like_it" in first.reason and "nothing_like_it" in notices


PID = handler("return {'action': 'deny', 'reason': str(os.getpid())}")


def test_one_process_serves_a_session_and_ends_with_it(root):
    make_files(root, {".reflex/own.py": PID})
    program = "s = set()\nfor n in range(200):\n try: write(f'{n}', '')\n except Denied as e: s.add(e.reason)\n[*s]"
    with Session(root) as session:
        (pid,) = value(session, program)
        make_files(root, {"cortex.toml": 'reflexes.deny = ["make"]'})
        assert value(session, program) == [pid]
    assert not psutil.pid_exists(int(pid))


def test_every_save_is_live_in_the_next_turn(root, session):
    for number in range(6):
        make_files(root, {".reflex/own.py": on(f"word{number}", DENY)})
        assert session.run(f"sh('echo word{number}')").status == "denied"
        assert session.run(f"sh('echo word{number - 1}')").ok
    shutil.rmtree(root / ".reflex")
    assert session.run("sh('echo word5')").ok


def test_a_save_is_loaded_while_the_session_is_idle(root):
    make_files(root, {".reflex/own.py": PID})

    def is_loaded():
        make_files(root, {".reflex/later.py": PID})
        return descendants("later.py")

    with Session(root) as session:
        assert value(session, "1") == value(session, "1")
        assert eventually(is_loaded)


def prober(port):
    return f"""
import socket
CAPABILITIES = {{"network": True, "writes": ["notes"]}}
def works(attempt):
    try: attempt()
    except OSError: return "no"
    return "yes"
def on_tool_call(ctx):
    attempts = [lambda: open("notes/a", "w").close(), lambda: open("b", "w").close(),
                lambda: socket.create_connection(("127.0.0.1", {port})).close(), lambda: open("readable").close()]
    return {{"action": "deny", "reason": " ".join(map(works, attempts))}}
"""


def test_a_rule_only_reads_until_it_is_trusted_for_what_it_declares(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = prober(server.getsockname()[1])
        verdict, notices = judged(root, {".reflex/own.py": source, "readable": "", "notes/x": ""}, "ls")
        assert verdict.reason == "no no no yes" and "cortex trust" in notices
        assert ".reflex/own.py: network, writes notes" in cortex(root, "trust", "--yes").stdout
        verdict, notices = judged(root, {}, "ls")
        assert (verdict.reason, notices) == ("yes no yes yes", "")
        assert judged(root, {".reflex/own.py": source + "# edited"}, "ls")[0].reason == "no no no yes"


def test_the_fingerprint_is_the_one_that_earlier_releases_stored():
    """Every field is set. If this digest changes, every user's trust in every project rule is revoked."""
    config = b'{"reflexes":[{"source":"own","with":{"n":[1,"\\u00e9"]}},"own"]}'
    manifest = (
        b'{"entry":"main.sh","description":"It\'s ours","tools":["Bash"],"capabilities":'
        b'{"network":true,"writes":["a"],"decisions":["deny"],"reactions":["inject"],"reads":["b"]}}'
    )
    found = Found(
        {
            ".reflex/config.json": File(config),
            ".reflex/own/reflex.json": File(manifest),
            ".reflex/own/main.sh": File(b"true", executable=True),
            ".reflex/_shared.py": File(b""),
        }
    )
    assert found.fingerprint(found.reflexes[0]) == "3182a1cfe38123ec9ab4a462ef7dc2030bd94752e2bff610f6b202395c8d581d"


def test_a_rule_gets_no_secret_variables(root, monkeypatch):
    monkeypatch.setenv("SERVICE_LOGIN", "x")
    source = handler("return {'action': 'deny', 'reason': str('SERVICE_LOGIN' in os.environ)}")
    assert judged(root, {".reflex/own.py": source}, "ls")[0].reason == "False"


def test_without_confinement_no_rule_runs_untrusted(root, monkeypatch):
    monkeypatch.setenv("CORTEX_CONFINEMENT", "off")
    verdict, notices = judged(root, {".reflex/own.py": "open('ran', 'w').close()\n" + on("ls", DENY)}, "ls")
    assert verdict.action == "pass" and "cortex trust" in notices and not (root / "ran").exists()
    assert "runs unconfined" in cortex(root, "trust", "--yes").stdout
    assert judged(root, {}, "ls")[0].action == "deny"


@pytest.mark.parametrize(("mode", "status"), [("enforce", "denied"), ("observe", "ok"), ("off", "ok")])
def test_the_mode_holds_for_project_rules(root, monkeypatch, mode, status):
    monkeypatch.setenv("CORTEX_MODE", mode)
    make_files(root, KINDS["python"])
    with Session(root) as session:
        assert session.run("sh('echo banned')").status == status


def test_cortex_check_includes_project_rules(root):
    make_files(root, KINDS["python"])
    done = cortex(root, "check", "--json", "echo banned")
    assert (done.returncode, json.loads(done.stdout)["rules"]) == (1, ["own"])


def test_a_project_without_rules_loads_nothing_heavy(root):
    script = """
import sys
from cortex.policy.engine import PolicyEngine
from cortex.types import Operation
with PolicyEngine(sys.argv[1]) as engine:
    engine.judge(Operation("shell", command="ls")), engine.before_command("s/1"), engine.after_command("s/1")
    engine.refresh(), engine.refresh(), engine.notices()
print({"watchfiles", "click", "pathspec", "platformdirs", "psutil", "cortex.sandbox.supervisor"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-I", "-c", script, root], text=True) == "set()\n"


def test_a_change_needs_no_reason(root):
    verdict, _ = judged(root, {".reflex/own.py": on("old", "{'action': 'modify', 'args': {'command': 'ls'}}")}, "old")
    assert (verdict.action, verdict.reason) == ("modify", "This is the form that the project wants.")


@pytest.mark.parametrize("command", [("check", "ls"), ("reflex", "list"), ("trust",)])
def test_a_typo_is_named_before_it_is_trusted(root, command):
    make_files(root, {"cortex.toml": 'reflexes.disable = ["no-rmrf"]'})
    done = cortex(root, *command)
    assert "'no-rmrf'; the nearest is 'no-rm-rf'" in done.stdout + done.stderr


@needs_node
def test_a_javascript_rule_answers_in_order_whether_it_waits_or_says_much(root):
    source = """export function onToolCall({ paths: [path] }) {
        const answer = { action: "deny", reason: path.at(-1).repeat(200_000) };
        if (path.endsWith("a")) return new Promise((done) => setTimeout(done, 5, { action: "ask" }));
        return path.endsWith("b") ? answer : undefined;
    }"""
    make_files(root, module(source))
    with PolicyEngine(str(root)) as engine:
        verdicts = [
            engine.judge(Operation("read", tuple(f"{root}/{name}" for name in names))) for names in ("acbc", "ca", "cc")
        ]
    assert [(one.action, one.matched) for one in verdicts] == [
        ("deny", f"{root}/b"),
        ("ask", f"{root}/a"),
        ("pass", ""),
    ]
