"""The signatures in the manual agree with the code, so that a keyword copied from a page works.

A signature is inline code on these pages that parses as a `def` line, such as `fs.remove(path, *, recursive=False)`.
It must list every parameter, in order and of the right kind. It may leave a default out, but not state a wrong one.
"""

import ast
import inspect
import re
import time

import pytest

import cortex
import cortex.fabric
from cortex_sdk import (
    fetching,
    fs,
    git,
    jobs,
    patch,
    references,
    search,
    shell,
    structural,
    symbols,
    tools,
    transaction,
    view,
)
from cortex_sdk.worker import bootstrap
from support import CHECKOUT

DATA = ("load", "update", "query")
SDK = {
    **{f"fs.{name}": getattr(fs, name) for name in fs.__all__ if name not in DATA},
    **{f"git.{name}": getattr(git.git, name) for name in dir(git.git) if not name.startswith("_")},
    **{f"job.{name}": getattr(jobs.Job, name) for name in ("wait", "read", "stop")},
    "git": git.git,
    "glob": search.glob,
    "grep": search.grep,
    "sh": shell.sh,
    "sh.map": shell.map,
    "sh.start": jobs.start,
    "sh.job": jobs.job,
    "output": bootstrap.output,
    "transaction": transaction.transaction,
}


def methods(kind):
    return {name: method for name, method in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}


# For each page, the functions whose signatures it must give, under the names that it uses for them.
PAGES = {
    "SDK.md": SDK,
    "CODE.md": {
        **{
            call.__name__: call
            for call in (view.view, symbols.outline, symbols.symbols, references.refs, references.rename)
        },
        "search.code": structural.code,
        "rewrite": structural.rewrite,
        "patch": patch.patch,
    },
    "DATA.md": {**{f"fs.{name}": getattr(fs, name) for name in DATA}, "fetch": fetching.fetch},
    "LIBRARY.md": {"Session": cortex.Session, "cortex.tool_schema": cortex.tool_schema, **methods(cortex.Session)},
    "FABRIC.md": {
        **{name: getattr(cortex.fabric, name) for name in ("Fabric", "project_fabric", "message_features")},
        **methods(cortex.fabric.Fabric),
    },
    "TOOLS.md": {"tools.search": tools.search, "tools.describe": tools.describe},
    "UNDO.md": {"session.undo": cortex.Session.undo},
}


def documented(page, name):
    """The signatures that a page gives for a name. Example calls, such as `sh("ls")`, do not parse and are skipped."""
    text = (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
    for parameters in re.findall(rf"`(?:await )?{re.escape(name)}\(([^`]*)\)`", text):
        try:
            tree = ast.parse(f"lambda {parameters}: None", mode="eval")
        except SyntaxError:
            continue
        yield inspect.signature(eval(compile(tree, page, "eval"), {"time": time}))


@pytest.mark.parametrize(("page", "name"), [(page, name) for page, names in PAGES.items() for name in names])
def test_the_documented_signature_is_the_real_one(page, name):
    real = [one for one in inspect.signature(PAGES[page][name]).parameters.values() if one.name != "self"]
    signatures = list(documented(page, name))
    assert signatures, f"{page} gives no signature for {name}"
    for signature in signatures:
        written = list(signature.parameters.values())
        assert [(one.name, one.kind) for one in written] == [(one.name, one.kind) for one in real]
        defaults = {one.name: one.default for one in written if one.default is not one.empty}
        assert defaults == {one.name: one.default for one in real if one.name in defaults}
