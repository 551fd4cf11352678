"""`refs` and `rename` on Python, with the real ty."""

import contextlib
import os
import signal

import psutil
import pytest

from rename_cases import check, write

METHODS = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": """class Base:
    def «total»(self): ...
class Middle(Base): ...
class Cart(Middle):
    def «total»(self):
        "The total."  # total
        return super().«total»()
class Sibling(Base):
    def «total»(self): ...
class Mixin:
    def «total»(self): ...
class Mixed(Mixin, Middle): ...
class Invoice:
    def total(self): ...
""",
    "tests/über uns.py": """import sys
from shop.cart import Cart, Invoice, Sibling
def use(anything, either: Cart | Invoice, total=0):
    print("😀é", Cart().«total»(), Invoice().total())
    Invoice().total()
    anything.¿total()
    either.¿total()
    getattr(anything, "¿total")
    if sys.platform == "win32":
        Sibling().«total»()
    class Local(Sibling):
        def «total»(self): ...
    return {"total": total}
""",
    "lost.py": "from nowhere import Cart\nclass Lost(Cart):\n    def ¿total(self): ...\n",
}
STUB = {
    "typed.py": "class A:\n    def «step»(self): ...\nclass B(A):\n    def «step»(self): ...\n",
    "typed.pyi": "class A:\n    def «step»(self): ...\nclass B(A): ...\n",
    "client.py": "import typed\nclass C(typed.B):\n    def «step»(self): ...\ntyped.B().«step»()\n",
}
FUNCTION = {
    "pkg/__init__.py": 'from .tax import «levy»\n__all__ = ["«levy»"]\n',
    "pkg/tax.py": "def «levy»(): ...\n«levy» = staticmethod(«levy»)\ndef other(levy):\n    return levy\n",
    "main.py": """import pkg
from unittest import mock
from pkg import «levy» as short
from pkg.tax import «levy», other
short(), pkg.«levy»(), f"{«levy»()} levy"
other(levy=1)
mock.patch("pkg.tax.¿levy")
SCRIPT = '''
from pkg import ¿levy
'''
def documented():
    '''Calls levy().
    >>> ¿levy()
    '''
""",
    "unrelated.py": "def levy(): ...\nlevy()\n",
    "pyproject.toml": '[project]\nname = "levy"\nversion = "1"\nscripts = {run = "pkg.tax:¿levy"}\n',
}
PROPERTY = {
    "box.py": """class Box:
    @property
    def «count»(self): ...
    @«count».setter
    def «count»(self, value): ...
Box().«count» = Box().«count»
"text".count("t")
import re
def compiled(pattern): return re.compile(pattern).count
"""
}
FIELD = {
    "point.py": """from dataclasses import dataclass
@dataclass
class Point:
    «width»: int
    def grow(self, width):
        self.«width» += width
Point(«width»=1).grow(width=2)
Point(**{"¿width": 1})
"""
}
CLASS = {"node.py": 'class «Node»:\n    def __init__(self, up: "list[«Node»]"): ...\n«Node»([])\n'}
PROTOCOL = {
    "sized.py": """from typing import Protocol
class Weighed(Protocol):
    def «weight»(self): ...
class Parcel:
    def ¿weight(self): ...
"""
}


def servers():
    """By name, so that a zombie counts too; it has no command line."""
    found = []
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # a worker may end meanwhile
            found += [each] if each.name() == "ty" else []
    return found


def test_meaning_decides(session, root):
    result = check(session, root, "src/shop/cart.py::Cart.total", METHODS)
    assert "edit('tests/über uns.py', 'anything.total(', 'anything.fresh(')  # line 6" in result.text
    check(session, root, "pkg/tax.py::levy", FUNCTION)
    check(session, root, "typed.py::A.step", STUB)
    check(session, root, "box.py::Box.count", PROPERTY)
    check(session, root, "point.py::Point.width", FIELD)
    assert "unsure" not in check(session, root, "Node", CLASS).text.lower()
    check(session, root, "Weighed.weight", PROTOCOL)


def test_what_is_unsure_is_marked_and_noted_even_if_the_value_is_dropped(session, root):
    write(root, {"a.py": "class A:\n    def go(self): ...\ndef f(x):\n    x.go()\n"})
    assert "2:    def go(self): ...\n4:    x.go()  [unsure]" in session.run("refs(symbols('go')[0])").text
    assert "# line 4" in session.run("state['r'] = rename('A.go', 'run')").text
    assert session.run("state['r']").text == "Renamed 1 place in a.py."
    assert session.run("state['r'].unsure[0].certain").value is False


def test_the_calls_in_the_note_rename_the_unsure_places_and_no_other(session, root):
    source = """class A:
    def NAME(self): self.NAME()
class B:
    def go(self): ...
def f(x, y):
    A().NAME(), x.NAME(), x.NAME(), x.gone()
    y.NAME()
def g(y: B):
    y.go()
    return getattr(y, 'NAME')
""".replace("\n", "\r\n")
    (root / "a.py").write_bytes(source.replace("NAME", "go").encode())
    text = session.run("print(rename('A.go', 'proceed'))").text
    assert "Renamed 3 places in a.py." in text and text.lower().count("unsure") == 1
    assert session.run("\n".join(line for line in text.splitlines() if line.startswith("edit("))).status == "ok"
    assert (root / "a.py").read_bytes() == source.replace("NAME", "proceed").encode()


def test_refusals_change_nothing(session, root):
    files = {
        "a.py": """import threading
def levy(): return max(1, 2)
def taken(): ...
class Base:
    def above(self): ...
class Worker(Base, threading.Thread):
    def __init__(self): self.field = 1
    def run(self): ...
    def step(self): ...
""",
        "b.py": "from a import levy\ndef f(local):\n    return levy()\n",
    }
    write(root, files)
    for address, new, cause in [
        ("levy", "a.b", "not a valid name"),
        ("levy", "class", "keyword"),
        ("levy", "levy", "already named"),
        ("levy", "taken", "a.py:3"),
        ("levy", "local", "b.py:2"),
        ("levy", "max", "a.py:2"),
        ("step", "field", "a.py:7"),
        ("step", "above", "a.py:5"),
        ("run", "go", "threading.pyi"),
        ("__init__", "setup", "language itself"),
    ]:
        result = session.run(f"rename({address!r}, {new!r})")
        assert "ValueError" in result.text and cause in result.text, result.text
    assert {name: (root / name).read_text() for name in files} == files
    assert session.run("rename('step', 'taken').changed").value == ["a.py"]


def test_files_keep_their_form_and_undo_restores_them(session, root):
    source = "from a import levy\nprint('é€', levy())"
    forms = {
        "crlf.py": lambda text: text.replace("\n", "\r\n").encode(),
        "cr.py": lambda text: text.replace("\n", "\r").encode(),
        "bom.py": lambda text: text.encode("utf-8-sig"),
        "wide.py": lambda text: text.encode("utf-16"),
        "legacy.py": lambda text: f"# coding: cp1252\n{text}".encode("cp1252"),
        "separator.py": lambda text: f"# \u2028\f\n{text}".encode(),
    }
    (root / "a.py").write_bytes("def levy(): ...\r\n".encode("utf-8-sig"))
    for name, form in forms.items():
        (root / name).write_bytes(form(source))
    assert session.run("rename('a.py::levy', 'fee').unsure").value == []
    for name, form in forms.items():
        assert (root / name).read_bytes() == form(source.replace("levy", "fee")), name
    session.undo()
    assert all((root / name).read_bytes() == form(source) for name, form in forms.items())
    assert len(session.run("[m for m in refs('a.py::levy') if m.certain]").value) == 13


def test_the_server_is_kept_current_restarted_and_ended(root):
    from cortex import Session

    classes = "class A:\n    def go(self): ...\nclass B:\n    def go(self): ...\n"
    write(root, {"a.py": classes, "pick.py": "from a import A as C\n", "use.py": "from pick import C\nC().go()\n"})
    program = "[m.file for m in refs('A.go') if m.certain]"
    with Session(root) as session:
        first = session.run(program)
        assert first.value == ["a.py", "use.py"] and "running" not in first.text
        [server] = servers()
        (root / "pick.py").write_text("from a import B as C\n")
        assert session.run(program).value == ["a.py"]
        changed = session.run(f"sh('echo from a import A as C > new.py; echo from new import C > pick.py')\n{program}")
        assert changed.value == ["a.py", "use.py"]
        assert session.run(f"fs.remove('new.py')\n{program}").value == ["a.py"]
        assert servers() == [server]
        scratch = server.environ()["XDG_CACHE_HOME"]
        os.kill(server.pid, signal.SIGKILL)
        restarted = session.run(program)
        assert restarted.value == ["a.py"] and "syntax" not in restarted.text
    assert not servers() and not os.path.exists(scratch)


@pytest.mark.parametrize("hidden", ["build/copy.py", "node_modules/x/copy.py"])
def test_ignored_files_and_dependencies_are_neither_shown_nor_changed(repo, hidden):
    from cortex import Session

    use = "from a import levy\ndef own(): levy()\n"
    write(repo, {".gitignore": "build\n", "a.py": "def levy(): ...\n", hidden: use, "sub/b.py": use})
    with Session(repo) as session:
        assert "project's own files" in session.run(f"rename('{hidden}::own', 'x')").text
        result = session.run("import os; os.chdir('sub'); rename('../a.py::levy', 'fee').changed")
    assert result.value == [str(repo / "a.py"), "b.py"]
    assert (repo / hidden).read_text() == use


def test_a_rename_lists_the_comments_and_docs_that_keep_the_name(session, root):
    (root / "a.py").write_text("def levy(): ...\n'''Calls levy once.'''\nlevy()\nclass Other:\n    levy = 1\n")
    (root / "README.md").write_text("# Tax\nCall `levy`.\n")
    (root / "CHANGELOG.md").write_text("Added levy.\n")
    assert "still say levy: README.md:2, a.py:2." in session.run("rename('a.py::levy', 'tax')").text


def test_all_renames_the_unsure_uses_and_a_bare_name_may_mean_a_method_with_its_overrides(session, root):
    source = "class A:\n    def levy(self): ...\nclass B(A):\n    def levy(self): ...\ndef use(x): x.levy()\n"
    (root / "a.py").write_text(source)
    (root / "b.py").write_text(other := "class Other:\n    def levy(self): ...\nOther().levy()\n")
    assert "b.py::Other.levy" in session.run("rename('levy', 'tax', all=True)").error
    result = session.run("rename('a.py::levy', 'tax', all=True)")
    assert result.value == {"changed": ["a.py"], "unsure": []} and "1, at a.py:5" in result.text
    assert ((root / "a.py").read_text(), (root / "b.py").read_text()) == (source.replace("levy", "tax"), other)
