"""Make the fixtures of today's stored formats: `python tests/formats/remake.py NAME`, where NAME is `v2` or the like.

It uses each feature that stores something, in a scratch home directory, and copies what that left to `NAME/` beside
this file. test_stored.py then opens every such directory. After a format changes, add a directory under a new name.
One that was released is never made again.

| In `NAME/`                        | What it holds                                                               |
|-----------------------------------|-----------------------------------------------------------------------------|
| `project/`, `records/`, `agents/` | A project, its directory in Cortex's data, and saved agents with their runs |
| `second/`                         | Another project and its records: rarer values in `state`, trusted servers   |
| `installed/SCOPE/`                | A home directory after `cortex install` for every harness                   |
| `wiring.json`                     | The manifest of an install over a settings file that was there before       |
| `login.json`                      | A login to tests/oauth_server.py at `$ORIGIN`; not made by this script      |

No fixture names a real path. `$HOME` stands for the home directory, and `$CORTEX` for the `cortex` command.
"""

import contextlib
import gzip
import json
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from pathlib import Path
from unittest import mock

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from cortex import Session  # noqa: E402
from cortex.agents.engine.engine import Engine  # noqa: E402
from cortex.config.paths import project_directory  # noqa: E402
from cortex.config.trust.policy import AcceptedPolicy  # noqa: E402
from cortex.hooks import NAMES  # noqa: E402
from saved_agents import HOLD, ended, held, save, shell, worker  # noqa: E402
from support import CHECKOUT, cortex, make_files, run_git, value  # noqa: E402

LARGEST_PLAIN = 20_000
SETTINGS = '[reflexes]\ndisable = ["sudo"]\ndeny = ["make deploy"]\n'
REFLEX = """\
CAPABILITIES = {"writes": ["audit"]}


def on_tool_call(ctx):
    if ctx.command == "make audit":
        with open("audit/seen", "w") as file:
            file.write("yes")
"""
STATE = r"""
import collections, dataclasses, datetime, enum

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED")
Box = dataclasses.make_dataclass("Box", ["size"], slots=True, namespace={"__module__": "__main__"})
Box.__module__ = "__main__"
state.plain = {"list": [1, 2.5, None], "set": {"a"}, "bytes": b"\xff", "date": datetime.date(2020, 1, 2)}
state.path, state.counter = Path("a.txt"), collections.Counter("aab")
state.own = Point(1, 2), Colour.RED, Box(3), collections.defaultdict(lambda: [0])
state.stat, state.match = fs.stat("a.txt"), grep("two", "a.txt", context=1)[0]
state.completed = sh("echo '2 passed in 0.1s'; echo note >&2")
state.tests, state.commit, state.status = state.completed.tests, git.log(1)[0], git.status()
state.job = sh.start("echo ready", name="server")
state.waited = state.job.wait(until="ready")
state.record = [fabric.observe("R", {"lang": "en"}, "coder") for _ in range(9)][-1]
for name, fail in (("denied", lambda: sh("make deploy")), ("failed", lambda: sh("exit 3", check=True))):
    try:
        fail()
    except Exception as error:
        state[name] = error
"""
SECOND_SETTINGS = 'appetite = "bold"\n\n[mcpServers.db]\ncommand = "db"\nargs = ["--read-only"]\n'
SECOND_STATE = r"""
import dataclasses, enum, typing

@dataclasses.dataclass(frozen=True, order=True)
class Task:
    name: str
    tags: tuple = ()

    def shout(self):
        return self.name.upper()

class Level(enum.IntEnum):
    HIGH = 2

class Pair(typing.NamedTuple):
    left: int
    right: int

state.task, state.level, state.pair, state.kind = Task("ship", ("a",)), Level.HIGH, Pair(1, 2), Task
state.function, state.keys_view = len, {"a": 1}.keys()
state.binary = sh(r"printf '\377'")
state.unread = sh("echo 'FAILED t.py::test_a - assert 0'; echo '1 failed, 2 passed in 0.1s'; exit 1")
state.failing = sh(state.unread.command).tests
state.matches = grep("a", "cortex.toml")
with transaction() as state.transaction:
    write("made.txt", "made")
"""
EDIT = """
edit("a.txt", "two", "2")
sh("rm large.txt; mv docs notes; chmod 755 a.txt; echo new > new.txt")
print("line\\n" * 100_000 + "the end")
"""
CHECK = "test -e built || { echo 'error: the bundle is missing' >&2; exit 1; }"


def run(root, *arguments, stdin=""):
    done = cortex(root, *arguments, stdin=stdin)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def use_a_session(root):
    make_files(root, {"a.txt": "one\ntwo\n", "large.txt": "x" * (2 << 20), "docs/b.txt": "packed\n" * 100})
    make_files(root, {"check.sh": CHECK + "\n", "cortex.toml": SETTINGS, ".reflex/audit.py": REFLEX})
    for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "First"]):
        run_git(root, "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *command)
    run(root, "trust", "--yes")
    with Session(root, id="chat") as session:
        value(session, STATE)
        value(session, EDIT)
        for command in ("sh check.sh", "touch built", "sh check.sh"):
            value(session, f"print(sh({command!r}))")
        session.undo()
        for name in ("double", "shared"):
            value(session, f"programs.save({name!r}, 'print(inputs[\"word\"] * 2)  # noqa: F821', 'Say it twice')")
    with Session(root, id="looping") as session:
        for _ in range(3):
            value(session, "print(sh('echo error: no luck; exit 1'))")
    run(root, "fabric", "export", "--program", "shared")
    run(root, "fabric", "forget", "shared")
    run(root, "fabric", "export", "export.json")
    run(root, "install", "--agent", "claude", "--agent", "opencode", "--yes")


def use_a_second_project(root):
    make_files(root, {"cortex.toml": SECOND_SETTINGS})
    run(root, "trust", "--yes")
    with Session(root, id="chat") as session:
        value(session, SECOND_STATE)


def use_a_harness(root):
    call = {"session_id": "native", "tool_use_id": "1", "cwd": str(root), "tool_name": "Write"}
    call["tool_input"] = {"file_path": str(root / "native.txt"), "content": "native\n"}
    run(root, "hook", "--agent", "claude", stdin=json.dumps(call | {"hook_event_name": "PreToolUse"}))
    (root / "native.txt").write_text("native\n")
    run(root, "hook", "--agent", "claude", stdin=json.dumps(call | {"hook_event_name": "PostToolUse"}))


def leave_a_change_waiting(root):
    policy = AcceptedPolicy(str(root))
    policy.commands_start()
    (root / "cortex.toml").write_text(SETTINGS.replace("make deploy", "make clean"))
    policy.commands_end()


def leave_a_run_unfinished(root):
    done = {"id": "done", "type": "end", "output": "{{input}} {{first.stdout}}"}
    call = {"id": "other", "type": "call", "agentId": "inner"}
    triggers = [{"type": "webhook", "secret": "a-secret-for-the-webhook"}, {"type": "file", "paths": ["*.never"]}]
    save("~/project", "last", shell("last", "echo last >> trail"), triggers=triggers)
    save("~/project", "inner", shell("second", "echo second >> trail"), shell("wait", HOLD))
    first = shell("first", "echo first >> trail; printf kept")
    save("~/project", "job", first, call, done, chain=[{"agentId": "last"}], format=1)
    with Engine() as engine, worker() as process:
        assert ended(engine.start("last", idempotency_key="once")).status == "succeeded"
        engine.start("job", "given")
        step = held(root)
        process.kill()
        step.wait(30)
    (root / "pid").unlink()


def keep(source, target, forbidden):
    """Copy a tree, with its large files compressed. Empty files, such as locks, are left out."""
    for path in sorted(source.rglob("*.db")):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if path.name == "project.json":  # it names a real directory; data without it is adopted at its path
            continue
        if path.is_file() and not path.is_symlink() and path.stat().st_size and ".git" not in name.parts:
            # A command's result in `state` names its directory. A name of the same length keeps the pickle valid.
            home = os.fsencode(os.environ["HOME"])
            content = path.read_bytes()
            content = content.replace(home, b"/scratch".ljust(len(home), b"_")) if path.suffix == ".db" else content
            assert not (found := [text for text in forbidden if text.encode() in content]), f"{name} holds {found}"
            is_large = len(content) > LARGEST_PLAIN
            make_files(target, {f"{name}.gz": gzip.compress(content, mtime=0)} if is_large else {name: content})


def keep_an_install(home, scope, target):
    """Install for every harness in a home directory of its own, and copy the files that this wrote."""
    make_files(home, {"project/cortex.toml": ""})
    agents = [word for name in NAMES for word in ("--agent", name)]
    with mock.patch.dict(os.environ, HOME=str(home), CORTEX_HOME=str(home / "cortex")):
        run(home / "project", "install", "--scope", scope, "--yes", *agents)
    program = str(Path(sys.executable).with_name("cortex"))
    for path in home.rglob("*"):
        if path.is_file() and not path.is_symlink() and path.stat().st_size and "projects" not in path.parts:
            name = path.relative_to(home)
            content = path.read_text().replace(program, "$CORTEX").replace(str(home), "$HOME").encode()
            make_files(
                target, {f"{name}.gz": gzip.compress(content, mtime=0)} if name.suffix == ".js" else {name: content}
            )


def manifest_of_an_install(home):
    """The manifest after an install over an empty settings file."""
    make_files(home, {"wired/.mcp.json": "{}\n", "wired/cortex.toml": ""})
    (record := Path(os.environ["CORTEX_HOME"], "wiring.json")).unlink(missing_ok=True)
    assert cortex(home / "wired", "install", "--agent", "claude", "--yes").returncode == 0
    return record.read_text().replace(str(home), "$HOME")


def main(name):
    assert name.startswith("v"), "the tests open only directories whose name starts with v"
    assert not (HERE / name).exists(), f"{name} exists already"
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        root, data, kept = home / "project", home / "data", home / "kept"
        os.environ.clear()
        os.environ.update(HOME=str(home), CORTEX_HOME=str(data), PATH=os.defpath, TZ="UTC")
        for step in (use_a_session, use_a_harness, leave_a_change_waiting, leave_a_run_unfinished):
            step(root)
        forbidden = [str(home), str(CHECKOUT), sys.prefix, sys.base_prefix + "/lib", f'"{socket.gethostname()}']
        directories = {"project": root, "records": Path(project_directory(str(root))), "agents": data / "agents"}
        for part, directory in directories.items():
            keep(directory, kept / part, forbidden)
        use_a_second_project(second := home / "second")
        keep(second, kept / "second/project", forbidden)
        keep(Path(project_directory(str(second))), kept / "second/records", forbidden)
        for scope in ("project", "user"):
            keep_an_install(home / f"{scope}-scope", scope, kept / "installed" / scope)
        (kept / "wiring.json").write_text(manifest_of_an_install(home))
        shutil.copytree(kept, HERE / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
