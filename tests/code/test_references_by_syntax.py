"""`refs` and `rename` where no language server is installed, or where one fails."""

import shutil
import sys
from contextlib import closing

import pytest

from cortex import Session
from cortex.code.references.linking import Evidence, link
from cortex.code.references.occurrence import Occurrence, Occurrences
from cortex.code.references.renaming import renamed
from cortex.code.references.scanning import scan
from cortex.effects.language_servers.connection import Connection, ServerError
from cortex.sandbox.backends import UNCONFINED
from cortex.sandbox.supervisor import Supervisor
from cortex.session.services import TurnRequest
from rename_cases import COMMONJS, MODULES, OWN_CLASS_NAME, OWN_NAME, check, write

JAVA = {
    "shop/Cart.java": """class Cart {
    int «total»() { return 1; } // total
    int twice() { int total = «total»(); return total + this.«total»(); }
}
""",
    "shop/Middle.java": "class Middle<T> extends Cart {}\n",
    "shop/Big.java": """class Big extends Middle<String> {
    int «total»() { return super.«total»(); }
    static class Inner extends Big {}
    static class Deep extends Inner { int f() { return «total»() + this.«total»(); } }
    Cart odd = new Cart() { int «total»() { return 0; } };
}
""",
    "shop/Far.java": "import lib.Cart;\nclass Far extends Cart {\n    int ¿total() { return super.¿total(); }\n}\n",
    "shop/Bill.java": "class Bill {\n  int total() { return total(); }\n  int f(Cart c) { return c.¿total(); }\n}\n",
}
JAVA_PRIVATE = {
    "Hide.java": """class Hide { private int «size»() { return «size»(); } }
class Seek extends Hide { int size() { return size(); } }
"""
}
SUBCLASSES = {
    "tree/node.js": """class Node {}
class Parent extends Node { «find»() {} }
class Static extends Parent { next() { return () => this.«find»() } }
const Wild = class extends Static { «find»() { return super.«find»() } }
class Apart extends Node { find() { this.find() } }
class Mixed extends mixin(Parent) { next() { this.¿find() } }
class Loose extends Parent { next() { return function* () { this.¿find() } } }
function scoped(Parent) { return class extends Parent { ¿find() {} } }
module.exports = { Static }
""",
    "tree/middle.js": "const { Static } = require('./node')\nclass Middle extends Static {}\nexports.Middle = Middle\n",
    "tree/last.js": """const all = require('./middle')
class Last extends all.Middle { «find» = function «find»() {} }
class Ring extends Ring { next() { this.¿find() } }
""",
}
INTERFACE = {
    "shape.ts": """export interface Shape<T> { «area»(): T }
export abstract class Flat implements Shape<number> { abstract «area»(): number }
""",
    "square.ts": """import { Flat, Shape } from './shape'
class Square extends Flat { «area»() { return this.«area»() } }
const literal: Shape<number> = { ¿area() { return 1 } }
const short = (area: any): Shape<number> => ({ ¿area })
""",
}
JAVA_CLASS = {
    "j/a/Item.java": "package a;\npublic class «Item» {\n    «Item»() {}\n}\n",
    "j/b/Use.java": "package b;\nimport a.«Item»;\nclass Use { «Item» one = new «Item»(); }\n",
    "j/c/Other.java": "package c;\nimport lib.¿Item;\nclass Other { ¿Item one; }\n",
}
C = {
    "sum.h": "int «sum»(int n);\n",
    "sum.c": "/* sum */\nint «sum»(int n) { return n ? «sum»(n - 1) : 0; }\n#define TWICE(n) ¿sum(n) * 2\n",
    "main.c": "int main(void) { return «sum»(1); }\nint f(int sum) { return sum; }\n",
    "own.c": "static int sum(void) { return 0; }\nint g(void) { return sum(); }\n",
}
CPP = {
    "box.hpp": "class Box {\n  int «area»();\n  int twice() { return «area»() * 2; }\n};\n",
    "box.cpp": "int Box::«area»() { return 1; }\nint f(Shape s) { return s.¿area(); }\n",
}
RUST = {"m.rs": 'fn «size»() {}\nfn f(v: V) { println!("{:?} {}", «size»(), v.¿size()); }\n'}
GO = {
    "p/a.go": "package p\nfunc «Levy»() int { return 1 }\n",
    "p/b.go": "package p\nvar x = «Levy»()\nfunc f(Levy int) int { return Levy }\n",
    "q/c.go": "package q\nvar y = p.¿Levy()\n",
}


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """The only directory on PATH."""
    (directory := tmp_path / "tools").mkdir()
    for name in ("git", "bash", "sleep"):
        (directory / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(directory))
    return directory


def install(directory, name, script):
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)


def test_only_what_syntax_proves_is_certain(tools, root):
    with Session(root) as session:
        assert "no language server for Java" in check(session, root, "Cart.total", JAVA).text
        check(session, root, "j/a/Item.java::Item", JAVA_CLASS)
        check(session, root, "sum.c::sum", C)
        check(session, root, "m.rs::size", RUST)
        check(session, root, "box.cpp::Box.area", CPP)
        assert "gopls" in check(session, root, "Levy", GO).text
        assert "npm package typescript" in check(session, root, "lib/tax.js::levy", COMMONJS).text
        check(session, root, "a.ts::toll", MODULES)
        check(session, root, "own.js::walk@1", OWN_NAME)
        check(session, root, "leaf.js::Leaf", OWN_CLASS_NAME)


def test_inheritance_is_followed_where_it_is_proven(tools, root):
    with Session(root) as session:
        check(session, root, "Hide.size", JAVA_PRIVATE)
        check(session, root, "Parent.find", SUBCLASSES)
        check(session, root, "Square.area", INTERFACE)


def test_a_server_is_confined_and_its_failure_is_reported(tools, root):
    install(tools, "gopls", "echo x > written; echo 'error: out of order' >&2; exit 3")
    with Session(root) as session:
        assert "gopls ended with exit code 3" in check(session, root, "Levy", GO).text
    assert not (root / "written").exists()


def test_a_silent_server_does_not_use_up_the_turn(tools, root):
    install(tools, "gopls", "sleep 60")
    write(root, GO)
    with Session(root) as session:
        session.run("outline()")
        assert "gopls did not answer" in session.run("refs('Levy')", timeout=2).text
        assert "Nothing was renamed" in session.run("rename('Levy', 'Fee')", timeout=2).text
    assert "Levy" in (root / "p/a.go").read_text()


def test_a_server_has_no_right_that_a_command_lacks(tools, root):
    install(tools, "gopls", "exit 3")
    write(root, {**GO, "a.py": "def levy(): ...\nlevy()\n"})
    with Session(root) as session:

        def run(code, **limits):
            return session._runner.run(TurnRequest(code, None, False, {}, **limits))

        assert "does not let gopls run" in run("refs('Levy')", tools=["read"]).text
        assert "read-only mode" in run("refs('Levy')", read_only=True).text
        assert run("refs('levy')", read_only=True).text == "a.py\n1:def levy(): ...\n2:levy()"
        assert run("rename('levy', 'fee')", read_only=True).status == "denied"
    assert "fee" not in (root / "a.py").read_text()


def test_a_server_that_uses_too_much_memory_is_stopped():
    hog = [sys.executable, "-c", "import time; data = b'x' * (40 << 20); time.sleep(60)"]
    with closing(Supervisor()) as supervisor:
        connection = Connection(lambda streams: supervisor.start(UNCONFINED, hog, "/", {}, streams), 20 << 20)
        with closing(connection), pytest.raises(ServerError, match="more memory"):
            connection.receive()


def test_a_rust_shorthand_that_a_server_defines_twice_follows_the_field():
    text = "struct S { n: u8 }\nfn f(n: u8) -> S { S { n } }\n"
    found = Occurrences(Occurrence(*fields) for fields in scan([("a.rs", "rust", text)], "n"))
    field, parameter, shorthand = found.all
    certain, _ = link(found, field, "rust", Evidence({shorthand: [parameter, field]}))
    assert renamed(text, certain, field, "n", "m") == "struct S { m: u8 }\nfn f(n: u8) -> S { S { m: n } }\n"
