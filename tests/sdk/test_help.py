"""`help(name)` in a program is the model's reference, so it must fit in a result and its examples must run."""

import contextlib
import re
import sqlite3
import textwrap

from support import make_files, run_git, value

WITH_EXAMPLES = """
things = [glob, grep, sh, sh.map, sh.start, sh.job, git, state, output, transaction, tools, programs]
things += [view, outline, symbols, refs, rename, search.code, rewrite, patch, fetch]
things += [Denied, CommandFailed, git.__call__]
things += [getattr(owner, name) for owner in (fs, fabric, git) for name in dir(owner) if not name.startswith("_")]
import inspect
{getattr(thing, "__qualname__", type(thing).__name__): inspect.getdoc(thing) for thing in things}
"""


def test_every_public_call_has_an_example_that_runs(repo, session):
    app = "retries = 1  # TODO\n\n\nclass Cart:\n    def total(self):\n        return sum([retries])\n"
    files = {"app.py": app, "package.json": '{"version": "1.0.0"}', "src/old.py": ""}
    with contextlib.closing(sqlite3.connect(repo / "shop.db")) as database:
        database.execute("CREATE TABLE orders(id, total)")
    make_files(repo, files | {".env": "A=1"})
    run_git(repo, "add", *files)
    run_git(repo, "commit", "-qm", "First")
    failures = {}
    for name, text in value(session, WITH_EXAMPLES).items():
        example = re.search(r"^Example:\n(.+)", text, re.MULTILINE | re.DOTALL)
        assert example, name
        make_files(repo, files)
        if not (result := session.run(textwrap.dedent(example[1]))).ok:
            failures[name] = result.text
    assert failures == {}


def test_help_is_never_cut(session):
    for name in (
        "fs",
        "glob",
        "grep",
        "sh",
        "git",
        "state",
        "tools",
        "programs",
        "fabric",
        "transaction",
        "search",
        "view",
        "'sh.map'",
    ):
        result = session.run(f"help({name})")
        assert "Example:" in result.output and result.output.strip() in result.text, name
