"""Turns that a second task saves

Two similar tasks, each fixing one function, run in two real sessions on one small project. Between them the generated
files are deleted and the service is stopped, as in a fresh checkout. The second task also runs alone on an empty
fabric, to show that it is not simply easier.

No model takes part. The agent is a script that sees only its task and the text of each result. It reads the file, then
edits it and runs the check, which it guesses to be `make test` unless the task or a result names one. After a failure
it runs what the result suggests. If nothing is suggested, it spends one turn reading `CONTRIBUTING.md`, and then does
all that this says in one turn. It always follows a suggestion, which a model may not.

So the least is two turns, and finding something out always costs two more. The figures show that each kind of
suggestion arrives in time to replace that search. They do not predict a model's savings, since its search may be longer
or shorter. Recurring programs (C) and proposed approvals (M) are not measured: they need more than one earlier run.
"""

import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, scratch_session
from cortex import Session

_MOST_TURNS = 10
_PYTHON = f"{sys.executable} -B"
_SERVER = """import socket
server = socket.create_server(("127.0.0.1", {port}))
print("listening", flush=True)
while True:
    server.accept()[0].close()
"""
_CLIENT = """import socket
if socket.socket().connect_ex(("127.0.0.1", {port})):
    raise ConnectionError("could not connect to the store at localhost:{port}")
"""


class Task(NamedTuple):
    module: str
    wrong: str
    right: str
    result: int  # of the function, once it is right


class Project(NamedTuple):
    name: str
    has_own_runner: bool = False
    needs_generating: bool = False
    needs_service: bool = False
    has_tests: bool = True  # if not, each task names a script that must work


TASKS = (Task("area", "6 + 3", "6 * 3", 18), Task("total", "6 - 3", "6 + 3", 9))
PROJECTS = (
    Project("The tests have a runner of their own (R)", has_own_runner=True),
    Project("A module must be generated first (P)", needs_generating=True),
    Project("Each task's script needs the same service (I)", needs_service=True, has_tests=False),
    Project("All three: runner, generated module and service (R, P)", True, True, True),
    Project("Nothing to find out: `make test` just works"),
)


def measure() -> list[Row]:
    rows = []
    for project in PROJECTS:
        (first, second), (alone,) = play(project, TASKS), play(project, TASKS[1:])
        rows.append(Row(project.name, second, first, "turns", "The first task", None))
        rows.append(Row(project.name, second, alone, "turns", "The second task, on an empty fabric", None))
    return rows


def play(project: Project, tasks: Sequence[Task]) -> list[int]:
    """The turns that each task takes, in a session of its own. The first starts with an empty fabric."""
    turns = []
    with scratch_session() as (_, root), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        for task in tasks:
            _check_out(project, task, root, port)
            with Session(root) as session:
                script = "" if project.has_tests else f"{_PYTHON} show_{task.module}.py"
                turns.append(_Agent(session, script).solve(task))
            if not (root / f"{task.module}.verified").exists():
                raise RuntimeError(f"the agent stopped before {task.module} was shown to work")
    return turns


def _check_out(project: Project, task: Task, root: Path, port: int) -> None:
    """Write the project as it is when this task begins."""
    (root / "schema.py").unlink(missing_ok=True)
    needs = [name for name, has in (("schema", project.needs_generating), ("store", project.needs_service)) if has]
    verify = f"import {', '.join([*needs, task.module])}\nassert {task.module}.compute() == {task.result}\n"
    verify += f"open('{task.module}.verified', 'w')\n"
    steps = ["Generate the schema with `sh generate.sh`."] if project.needs_generating else []
    if project.needs_service:
        steps.append(f"Start the store with `{_PYTHON} server.py &`.")
    if project.has_tests:
        steps.append(f"Run the tests with `{'sh run_tests.sh' if project.has_own_runner else 'make test'}`.")
    files = {
        f"{task.module}.py": f"def compute():\n    return {task.wrong}\n",
        "verify.py" if project.has_tests else f"show_{task.module}.py": verify,
        "Makefile": "all:\n" if project.has_own_runner else f"test:\n\t{_PYTHON} verify.py\n",
        "run_tests.sh": f"{_PYTHON} verify.py\n",
        "generate.sh": "echo 'VERSION = 1' > schema.py\n",
        "server.py": _SERVER.format(port=port),
        "store.py": _CLIENT.format(port=port),
        "CONTRIBUTING.md": "\n".join(steps) + "\n",
    }
    for name, text in files.items():
        (root / name).write_text(text)


class _Agent:
    """It knows nothing of the project or the fabric, beyond the wording of results."""

    def __init__(self, session: Session, check: str) -> None:
        self._session, self._check = session, check or "make test"
        self._to_run: list[str] = []  # before the next check
        self._turns = 0

    def solve(self, task: Task) -> int:
        self._send(f"print(read('{task.module}.py'))")
        text = self._try(f"edit('{task.module}.py', {task.wrong!r}, {task.right!r})")
        while "exit code: 0" not in text:
            if not self._to_run:
                self._send("print(read('CONTRIBUTING.md'))")
            text = self._try()
        return self._turns

    def _try(self, edit: str = "") -> str:
        commands, self._to_run = self._to_run, []
        lines = [edit, *map(_as_call, commands), f"done = sh({self._check!r})"]
        return self._send("\n".join([*lines, "print(done.stderr, 'exit code:', done.exit_code)"]))

    def _send(self, code: str) -> str:
        """Make one turn, and note the commands that its result names."""
        self._turns += 1
        text = self._session.run(code).text
        if self._turns > _MOST_TURNS:
            raise RuntimeError(f"the agent is stuck: {text}")
        for line in text.splitlines():
            if check := re.search(r"(?:tests|tests with|has used) `(.+?)`", line):
                self._check = check[1]
            elif line.startswith(("Set-up", "Generate", "Start")):
                self._to_run += re.findall(r"`(.+?)`", line)
        for fix in re.findall(r"not been run for you:((?:\n  .+)+)", text):
            self._to_run += map(str.strip, fix.strip().splitlines())
        return text


def _as_call(command: str) -> str:
    if not command.endswith(" &"):
        return f"sh({command!r})"
    return f"sh.start({command[:-2]!r}).wait(until='listening', timeout=30)"
