"""The mode that a Copilot CLI session is in. It tells an MCP server nothing of it, but logs each change at once."""

import contextlib
import glob
import json
import os

from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Harness
from cortex.permissions.sources import table

_EVENTS = (b'{"type":"session.mode_changed"', b'{"type":"session.mode_notice_delivered"')


def config_directory(harness: Harness) -> str:
    given = option_values(harness, "--config-dir")[-1:] or [harness.environ.get("COPILOT_HOME", "")]
    return os.path.join(harness.directory, given[0] or os.path.join(home(harness.environ), ".copilot"))


def session_mode(harness: Harness) -> str:
    """`interactive`, `plan` or `autopilot`. Without a log to read, it is the mode that the client was started in."""
    if session := _session_directory(harness):
        with contextlib.suppress(OSError), open(os.path.join(session, "events.jsonl"), "rb") as log:
            mode = "interactive"
            for line in log:
                if line.startswith(_EVENTS) and line.endswith(b"\n"):
                    with contextlib.suppress(ValueError):
                        data = table(json.loads(line), "data")
                        mode = str(data.get("newMode") or data.get("mode") or mode)
            return mode
    return "plan" if "--plan" in harness.arguments else ["interactive", *option_values(harness, "--mode")][-1]


def _session_directory(harness: Harness) -> str | None:
    """The client marks a session while it has it open. A server may outlast the session that it was started for."""
    sessions = glob.escape(os.path.join(config_directory(harness), "session-state"))
    named = glob.escape(harness.environ.get("COPILOT_AGENT_SESSION_ID", ""))
    marks = glob.glob(f"{sessions}/{named}/inuse.*.lock") or glob.glob(f"{sessions}/*/inuse.{os.getppid()}.lock")
    return os.path.dirname(marks[0]) if marks else None
