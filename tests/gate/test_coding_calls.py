"""What the calls that edit files and read data have in common: the gate refuses them, and undo takes them back."""

import json
import sqlite3
from contextlib import closing

from cortex import Session
from cortex.session.services import TurnRequest
from hook_payloads import journal_of
from support import make_files, tree_of, value

READS = ["fs.load(D + 'c.json')", "fs.query(D + 'd.db', 'SELECT * FROM t')"]
CHANGES = [
    r"edit(D + 'a.txt', 'if ok:\n  run()', 'if ok:\n  go()')",
    "edit(D + 'n.ipynb', '1', '2', cell=0)",
    r"patch(f'--- {D}a.txt\n+++ {D}a.txt\n@@\n-if x:\n+if y:\n')",
    r"patch(f'*** Begin Patch\n*** Update File: {D}a.txt\n*** Move to: moved.txt\n*** End Patch')",
    r"patch(f'*** Begin Patch\n*** Delete File: {D}a.txt\n*** End Patch')",
    "fs.update(D + 'c.json', {'a': 2})",
    "fs.query(D + 'd.db', 'INSERT INTO t VALUES (1)')",
]
ASKS = """
def on_tool_call(ctx):
    if ctx.tool != "Read" and "asked" in "".join(ctx.paths[:1]).rpartition("/")[2] + ctx.command:
        return {"action": "ask", "reason": "Sure?"}
"""


def fill(directory):
    notebook = json.dumps({"cells": [{"source": ["x = 1"]}]})
    make_files(directory, {"a.txt": "if x:\n    if ok:\n        run()\n", "n.ipynb": notebook, "c.json": '{"a": 1}'})
    with closing(sqlite3.connect(directory / "d.db")) as database:
        database.execute("CREATE TABLE t(a)")


def test_refusals_and_undo(root, outside):
    for directory in (root, root / ".ssh", outside):
        fill(directory)
    (root / "link").symlink_to(outside)
    before = tree_of(root), tree_of(outside)
    with Session(root) as session:

        def statuses(calls, directory, read_only=False):
            requests = (TurnRequest(f"D = {directory!r}\n{one}", None, False, {}, read_only=read_only) for one in calls)
            return {session._runner.run(request).status for request in requests}

        assert statuses(READS, "", read_only=True) == {"ok"}
        assert statuses(CHANGES, "", read_only=True) == {"denied"}
        assert statuses(READS + CHANGES, ".ssh/") == {"denied"}
        assert statuses(CHANGES, f"{outside}/") == statuses(CHANGES, "link/") == {"denied"}
        for change in CHANGES:
            assert statuses([change], "") == {"ok"} and tree_of(root) != before[0], change
            session.undo()
            assert (tree_of(root), tree_of(outside)) == before, change


def test_one_question_shows_every_change_and_the_journal_has_each(root):
    names = [f"asked{number}" for number in range(25)]
    make_files(root, {".reflex/rules.py": ASKS} | dict.fromkeys([*names, "plain", "asked-gone"], "old\n"))
    parts = [f"*** Update File: {name}\n-old\n+new {name}\n" for name in [*names, "plain"]]
    inputs = {"text": f"*** Begin Patch\n{''.join(parts)}*** Delete File: asked-gone\n*** End Patch"}
    requests, before = [], tree_of(root)

    def approve(request):
        requests.append(request)
        return len(requests) > 1

    with Session(root, approve=approve) as session:
        assert session.run("patch(inputs['text'])", inputs=inputs).status == "denied" and tree_of(root) == before
        assert len(value(session, "patch(inputs['text'])", inputs=inputs)) == 27
    _, request = requests
    assert all(rf"{name}, replacing 'old\n' with 'new {name}\n'" in request.description for name in names)
    assert "delete asked-gone" in request.description and "plain" not in request.description
    assert (request.kind, len(request.paths)) == ("delete", 26)
    outcomes = [[entry.outcome for entry in entries if entry.action == "ask"] for _, entries in journal_of(root)]
    assert sorted(outcomes) == [["approved"] * 26, ["refused"] * 26]
