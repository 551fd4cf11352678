"""`fast_imports` replaces standard modules in a hook's process. That must change nothing but the time."""

import json
import re
import subprocess

import pytest

from hook_payloads import Harness, journal_of
from support import CORTEX, make_files, run_git

WITHOUT = "import sys; from cortex.hooks.main import run; sys.exit(run(sys.argv[1:]))"


def conversation(agent, root, command):
    """The replies to a series of events, and what they leave in the journal."""
    harness = Harness(agent, root)
    run_git(root.parent, "init", "-q", root.name)
    make_files(root, {"cortex.toml": '[reflexes]\nask = ["make release"]\n', "a.txt": "old"})
    write, failing = harness.write(root / "a.txt", "é\n"), harness.shell("pytest -q")
    payloads = [
        harness.shell("git push --force"),
        harness.shell("make release"),
        harness.read(root / ".env"),
        write,
        harness.ended(write),
        failing,
        harness.ended(failing, "1 failed"),
    ]
    replies = []
    for payload in payloads:
        done = subprocess.run([*command, "--agent", agent], cwd=root, input=json.dumps(payload).encode(), stdout=-1)
        replies.append((done.returncode, re.sub(rb"cortex allow \w+", b"cortex allow ID", done.stdout)))
    turns = [(turn.status, [(one.target, one.action, one.outcome) for one in rows]) for turn, rows in journal_of(root)]
    return replies, turns


@pytest.mark.parametrize("agent", ["claude", "copilot"])
def test_replies_and_records_are_the_same_without_it(agent, tmp_path, home):
    fast = conversation(agent, tmp_path / "fast", [*CORTEX, "hook"])
    assert fast == conversation(agent, tmp_path / "plain", [*CORTEX[:2], "-c", WITHOUT])
    assert [rows[0][1] for _, rows in fast[1]] == ["deny", "ask", "deny", "pass", "pass"]
    assert not (home / "cortex" / "hook.log").exists()
