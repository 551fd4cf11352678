"""A learned response is listed in words, whoever stored it."""

import contextlib
import json
import re
import sqlite3

from cortex import Session
from cortex.fabric import message_features, project_fabric
from cortex.fabric.fabric import table_of
from cortex.util.masking import MASK
from support import cortex, make_files

TOKEN = "ghp_" + "a1B2" * 9
CHECK = f"test -e built || {{ echo 'ModuleNotFoundError: No module named yaml {TOKEN}' >&2; exit 1; }}"
SENTENCE = f"When `sh check.sh` fails with `ModuleNotFoundError: No module named yaml {MASK}` -> Run `touch built`"


def listed(root):
    return cortex(root, "fabric", "list").stdout


def test_an_errors_words_are_stored_exported_recovered_and_forgotten(root, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    make_files(root, {"check.sh": CHECK})
    with Session(root) as session:
        for command in ("sh check.sh", "touch built", "sh check.sh"):
            session.run(f"sh({command!r})")
    assert SENTENCE in listed(root)
    export = cortex(root, "fabric", "export").stdout
    assert TOKEN not in export and cortex(other, "fabric", "import", "-", stdin=export).returncode == 0
    assert SENTENCE in listed(other)

    cortex(other, "fabric", "forget", "--all")
    with project_fabric(other) as fabric:
        assert table_of(fabric).rows("SELECT * FROM captions") == []
    older = json.loads(export)
    for entry in older["reflexes"]:
        entry.pop("caption", None)
    cortex(other, "fabric", "import", "-", stdin=json.dumps(older))
    assert "the error that this fixed before, whose text was not kept -> Run `touch built`" in listed(other)

    with project_fabric(root) as fabric:
        path = table_of(fabric).database.path
    with contextlib.closing(sqlite3.connect(path)) as file:
        assert file.execute("PRAGMA user_version").fetchone() == (1,)
        file.executescript("DROP TRIGGER forget_caption; DROP TABLE captions")  # as an earlier release left it
    assert SENTENCE in listed(root)


def test_every_kind_of_features_has_a_sentence(root):
    hashed = "0123456789abcdef" * 4
    cases = [
        ("I", {"service": "localhost:5432"}, ["make db"], "`localhost:5432` cannot be reached -> Run `make db`"),
        ("R", {"check": "tests"}, ["pytest -q"], "When the tests are to be run -> Run `pytest -q`"),
        ("P", {"before": "first check"}, ["a", "b"], "other check -> Run `a`, then `b`"),
        ("M", {"approved": "git push"}, "git push", "asked to approve `git push` -> Propose adding `git push`"),
        ("C", {"program": "todos"}, "print(1)", "`todos` is called -> Run the program `print(1)`"),
        ("C", {"agent": "a", "step": "s", "task": hashed}, [{"code": "1"}], "the same prompt as before"),
        ("R", {"decide": hashed, "by": "m"}, {"q": {"type": "noul", "noul": 0.1}}, "`q` with no (90% likely)"),
        ("R", message_features("Why `x`?"), "coder", "short question in Latin script, with code, comes from `user`"),
        ("P", {"hour": 9, "token": "abc"}, {"warm": [1]}, f"`hour: 9`, `token: {MASK}` -> Answer with `warm: [1]`"),
        ("E", {"error": 5}, None, "When an error occurs with `error: 5` -> Answer with `null`"),
        ("M", {"file": hashed}, [], "a fingerprint"),
        ("C", {}, "", "any situation"),
    ]
    with project_fabric(root) as fabric:
        for kind, features, response, _ in cases:
            fabric.observe(kind, features, response)
    text = listed(root)
    assert [expected for *_, expected in cases if expected not in text] == []
    assert not re.search("[0-9a-f]{12}", text)
