"""`outline`, `symbols`, and `read` and `write` with a symbol, in real turns."""

import json

from cortex.session import symbol_lookup
from cortex.session.services import TurnRequest
from support import make_files, value

CART = """\
retries = 1  # é


class Cart:
    @cache
    def total(self):
        return "café"

    @property
    def size(self):
        return 1

    @size.setter
    def size(self, value):
        pass
"""
PROJECT = {
    ".gitignore": "build/\n",
    "app.py": CART,
    "build/out.py": "def total(): pass\n",
    "notes.md": "# Notes\n",
    "src/Shop.java": "class Shop {\n  int total;\n  int total() {}\n  void add(int a) {}\n  void add() {}\n}\n",
    "src/till.go": "package till\n\n// Open opens.\nfunc Open() {\n}\n",
}


def error(session, code):
    result = session.run(code)
    assert result.status == "error", result.text
    return result.text


def test_outline_and_symbols(session, root):
    make_files(root, PROJECT | {"app.min.js": "function a(){};" * 1000, "huge.c": "int a;\n" * 400_000})
    (root / "link.py").symlink_to("app.py")
    result = session.run("outline()[:5]")
    assert result.text.startswith(
        "app.py\n1 retries = 1\n4-15 class Cart\n 5-7 def total(self)\n 9-11 def size(self)\n 13-15 def size("
    )
    assert "app.min.js (minified), huge.c (too large)" in result.text
    assert value(session, "len(outline('app.min.js'))") == 1000
    total = {"name": "Cart.total", "kind": "method", "file": "app.py", "line": 5, "end_line": 7}
    assert value(session, "symbols('Cart::total')") == [total | {"signature": "def total(self)"}]
    assert value(session, "[one.name for one in symbols('total')]") == ["Cart.total", "Shop.total", "Shop.total"]
    assert value(session, "symbols('otal')") == []
    assert value(session, "[one.file for one in outline('src/*.{go,rs}')]") == ["src/till.go"]
    assert "in no language" in error(session, "outline('notes.md')")
    assert "FileNotFoundError" in error(session, "outline('gone.py')")
    session.run("state['found'] = outline(['app.py', 'src'])")
    assert json.loads(value(session, "import json; json.dumps(state['found'][-1])"))["file"] == "src/till.go"
    code = "import os; os.chdir('src'); [one.file for one in symbols('Open') + symbols('Cart') + outline()[:1]]"
    assert value(session, code) == ["till.go", str(root / "app.py"), "Shop.java"]


def test_errors_give_an_address_that_works(session, root):
    make_files(root, PROJECT)
    assert "The nearest: Cart.total" in error(session, "read('app.py', symbol='Cart.totl')")
    assert "The nearest: src/till.go::Open" in error(session, "read('app.py', symbol='Open')")
    assert "It has: retries, Cart, Cart.total" in error(session, "read('app.py', symbol='zzz')")
    assert "app.py::Cart.total" in error(session, "read('app.py', symbol='total@99')")
    assert "The nearest: src/till.go::Open" in error(session, "read('.', symbol='Opem')")
    assert "  app.py::Cart.total  def total(self)\n" in error(session, "read('.', symbol='total')")
    assert "src/Shop.java::Shop.add@5  void add()" in error(session, "read('src/Shop.java', symbol='add')")
    assert value(session, "read('src/Shop.java', symbol='src/Shop.java::Shop.add@5')") == "  void add() {}\n"
    assert "not 3" in error(session, "read('app.py', symbol=3)")
    result = session.run("read('src/Shop.java', symbol='total')")
    assert result.value == "  int total() {}\n"
    assert "src/Shop.java::Shop.total@2" in result.text
    assert "::Shop.total@2" in error(session, "write('src/Shop.java', 'int total;', symbol='total')")


def test_a_large_project_suggests_a_name_too(session, root, monkeypatch):
    monkeypatch.setattr(symbol_lookup, "_SMALL_PROJECT", 0)
    make_files(root, PROJECT)
    assert "The nearest: app.py::retries" in error(session, "read('.', symbol='retreis')")


def test_write_replaces_one_definition_says_what_went_and_can_be_undone(session, root):
    make_files(root, PROJECT)
    result = session.run("write('app.py', 'def total(self):\\n    return 2', symbol='Cart.total')")
    assert (root / "app.py").read_text() == CART.replace("    @cache\n", "").replace('"café"', "2")
    assert "Cart.total lost @cache" in result.text
    session.undo()
    assert (root / "app.py").read_text() == CART
    assert "app.py::Cart.size@13" in error(session, "write('app.py', 'def size(self): pass', symbol='size')")
    assert "not bytes" in error(session, "write('app.py', b'', symbol='size')")
    assert (root / "app.py").read_text() == CART
    assert (
        "no longer defines Cart.total, Cart.size" in session.run("write('app.py', 'class Cart: 1', symbol='Cart')").text
    )
    session.run("write('src/till.go', '// Open opens.\\nfunc Open() int {\\n}', symbol='Open')")
    assert (root / "src/till.go").read_text() == "package till\n\n// Open opens.\nfunc Open() int {\n}\n"
    assert "now has two" in session.run("write('src/till.go', '// New.\\nfunc Open() {\\n}', symbol='Open')").text


def test_a_file_keeps_its_encoding_and_line_ends(session, root):
    forms = {
        "crlf.py": lambda text: text.replace("\n", "\r\n").encode(),
        "bom.py": lambda text: text.encode("utf-8-sig"),
        "wide.py": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        "western.py": lambda text: text.encode("cp1252"),
        "tabs.py": lambda text: text.replace("    ", "\t").rstrip().encode(),
    }
    for name, form in forms.items():
        (root / name).write_bytes(form(CART))
    assert value(session, "[(one.line, one.end_line) for one in symbols('total')]") == [[5, 7]] * len(forms)
    value(session, "for one in outline(): write(one.file, read(one.file, symbol=one), symbol=one)")
    assert all((root / name).read_bytes() == form(CART) for name, form in forms.items())
    content = '@cache\ndef total(self):\n    return "thé"'
    value(session, f"for name in glob('*.py'): write(name, {content!r}, symbol='total')")
    assert all((root / name).read_bytes() == form(CART.replace("café", "thé")) for name, form in forms.items())


def test_the_gate_judges_each_call(session, root):
    make_files(root, PROJECT | {".env": "#!/bin/sh\nf() { :; }\n"})
    for code in ("outline('.env')", "read('.env', symbol='f')", "write('.env', 'f() { :; }', symbol='f')"):
        assert session.run(code).status == "denied"
    for code, status in (("outline()", "ok"), ("write('app.py', 'retries = 2', symbol='retries')", "denied")):
        assert session._runner.run(TurnRequest(code, None, False, {}, read_only=True)).status == status
    assert (root / "app.py").read_text() == CART
