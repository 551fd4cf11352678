"""For the tests of what the fabric learns: train on events, drive hooks, and read the store."""

import contextlib

from cortex import Session
from cortex.fabric import project_fabric
from cortex.fabric.fabric import table_of
from cortex.feedback import learning
from cortex.feedback.knowledge import Knowledge
from cortex.monitor.events import Event
from cortex.policy.engine import PolicyEngine
from cortex.policy.suggestions import SuggestionRules
from cortex.store.database import Database
from hook_payloads import Harness


def ran(command, exit_code=0, output=""):
    return Event("Bash", command, output=output, exit_code=exit_code)


def train(root, *files):
    """What `cortex fabric train` does, without a new process. With no file it reads the journal."""
    with project_fabric(root) as fabric, PolicyEngine(str(root)) as engine:
        knowledge = Knowledge(fabric, str(root), SuggestionRules(engine), engine.mask)
        if files:
            return learning.train_on_events(knowledge, files)
        with contextlib.closing(Database(str(root))) as database:
            return learning.train_on_journal(knowledge, database)


def learned(root, kind=None):
    with project_fabric(root) as fabric:
        return [(reflex.response, reflex.hits, reflex.misses) for reflex in fabric.reflexes(kind)]


def assert_training_agrees(root):
    """Training adds nothing to what was learned live, and learns the same again once that is lost."""
    live = learned(root)
    assert train(root).learned == 0
    with project_fabric(root) as fabric:
        for table in ("reflexes", "counted"):
            table_of(fabric).rows(f"DELETE FROM {table}")
    train(root)
    assert sorted(learned(root), key=str) == sorted(live, key=str)


def told(root, *programs, **options):
    """The texts of a new session's results."""
    with Session(root, **options) as session:
        return "\n".join(session.run(code).text for code in programs)


class Conversation:
    """One session of Claude Code, as its hooks see it."""

    def __init__(self, root, session):
        self.agent, self.session = Harness("claude", root), {"session_id": session}

    def call(self, command):
        return self.agent.shell(command) | self.session

    def ran(self, command, output="", exit_code=0, *, is_judged=False):
        """Returns the note on the result. To save time, the hook before the tool runs only if it matters."""
        call = self.call(command)
        if is_judged:
            self.agent.send(call)
        failure = call | {"hook_event_name": "PostToolUseFailure", "error": f"Exit code {exit_code}\n{output}"}
        note = self.agent.send(failure if exit_code else self.agent.ended(call, output)).note
        return "\n".join(line for line in note.splitlines() if not line.startswith("Undo does not cover"))

    def signal(self, event):
        return self.agent.send({"hook_event_name": event, "cwd": str(self.agent.root), **self.session}).note
