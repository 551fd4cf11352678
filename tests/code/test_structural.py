"""`search.code` and `rewrite`, called from real programs."""

import pytest

from cortex import Session
from support import make_files, tree_of, value

MIXED = {
    "a.py": "# foo(0)\nx = foo(1, 2,  3) + foo(1)\n",
    "src/b.go": "package p\n\nfunc f() {\n\tfoo(\n\t\t4)\n}\n",
    "src/c.c": "void f(void) { foo(5); }\n",
    "notes.md": "foo(6)\n",
    ".gitignore": "built/\n",
    "built/d.js": "foo(7)\n",
}


def test_search(session, root):
    make_files(root, MIXED)
    (root / "link.py").symlink_to("a.py")
    line = "x = foo(1, 2,  3) + foo(1)"
    assert value(session, "state.found = search.code('foo($A, $$$REST)'); state.found") == [
        {"file": "a.py", "line": 2, "text": line, "captures": {"A": "1", "REST": "2,  3"}},
        {"file": "a.py", "line": 2, "text": line, "captures": {"A": "1", "REST": ""}},
        {"file": "src/b.go", "line": 4, "text": "\tfoo(\n\t\t4)", "captures": {"A": "4", "REST": ""}},
        {"file": "src/c.c", "line": 1, "text": "void f(void) { foo(5); }", "captures": {"A": "5", "REST": ""}},
    ]
    code = "len(set(state.found)), [m.line for m in sorted(state.found[::-1] + grep('foo', 'a.py'))]"
    assert value(session, code) == [4, [1, 2, 2, 2, 4, 1]]
    assert session.run("search.code('foo($A)', glob='*.c')").text == "src/c.c\n1:void f(void) { foo(5); }"
    code = "os.chdir('src'); [m.file for m in search.code('foo($A)', ['c.c', '.', '../built'], glob='!*.go')]"
    assert value(session, code) == [str(root / "built/d.js"), "c.c"]
    assert value(session, "[m.file for m in search.code('func $F() { $$$ }')]") == ["src/b.go"]

    for call, said in {
        "search.code('foo($A')": "does not parse as one expression, statement or definition in c, go, python",
        "search.code('foo($A)', 'notes.md')": "notes.md is in no language that can be searched by syntax: python,",
        "search.code('foo($A)', 'gone')": "FileNotFoundError",
        "search.code('')": "needs some code",
        "search.code(re.compile('a'))": "not Pattern",
        "search.code('foo($arg)')": "$arg is no metavariable",
        "search.code('foo($A)', glob='*.md')": "No file there",
    }.items():
        assert said in session.run(call).text


def test_rewrite_keeps_each_form_of_file_and_is_undone(session, root):
    text = "s = 'déjà vu, très élégant'; foo(foo(1))\r\nfoo(2)"
    forms = {f"{codec}.py": text.encode(codec) for codec in ("utf-8", "utf-8-sig", "utf-16", "cp1252")}
    make_files(root, {**forms, "blob.py": b"foo(1)\0\1\2\xff\0\0\xfe"})
    before = tree_of(root)
    assert value(session, "[m.captures['A'] for m in search.code('foo($A)')]") == ["foo(1)", "1", "2"] * 4
    assert "$B" in session.run("rewrite('foo($A)', 'bar($B)')").error
    assert tree_of(root) == before
    assert value(session, "rewrite('foo($A)', 'bar($A)')") == 12
    for name in forms:
        assert (root / name).read_bytes() == text.replace("foo", "bar").encode(name[:-3])
    session.undo()
    assert tree_of(root) == before


@pytest.mark.parametrize("call", ["search.code('foo($A)')", "rewrite('foo($A)', 'bar($A)')"])
def test_too_many_matches(root, monkeypatch, call):
    monkeypatch.setenv("CORTEX_LIMITS_LISTED", "2")
    make_files(root, MIXED)
    with Session(root) as session:
        assert "limits.listed" in session.run(call).error


def test_a_refused_file_stops_the_whole_rewrite(root):
    rule = """
def on_tool_call(ctx):
    if ctx.tool == "Edit" and ctx.paths[0].endswith(".c"):
        return {"action": "deny", "reason": "Generated."}
"""
    make_files(root, {**MIXED, ".reflex/generated.py": rule})
    before = tree_of(root)
    with Session(root) as session:
        assert session.run("rewrite('foo($A)', 'bar($A)')").status == "denied"
    assert tree_of(root) == before
