"""Cursor's restrictions are not taken over, and the doctor says so."""

import json

from cortex.install import restrictions
from support import make_files


def findings(root):
    return [finding.message for finding in restrictions.not_honoured("cursor", str(root), str(root))]


def test_the_doctor_lists_each_restriction(root, home):
    make_files(
        root, {".cursorignore": "# Nothing yet\n", ".cursor/cli.json": '{"permissions": {"allow": ["Shell(ls)"]}}'}
    )
    assert findings(root) == []
    make_files(home, {".cursor/cli-config.json": json.dumps({"permissions": {"deny": ["Shell(rm)"]}})})
    make_files(root, {".cursor/cli.json": json.dumps({"permissions": {"deny": ["Read(vault/**)"]}})})
    make_files(root, {".cursorignore": "\ufeff# Mine\r\nnotes/\r\n"})
    expected = (
        "`Shell(rm)` in ~/.cursor/cli-config.json",
        "`Read(vault/**)` in .cursor/cli.json",
        "`notes/` in .cursorignore",
    )
    assert all(part in message for part, message in zip(expected, findings(root), strict=True))
