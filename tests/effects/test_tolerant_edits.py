"""`edit` with other white space than the file has, and in a notebook's cells."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.effects import editing


def edited(text, old, new, *, name="a.py", everywhere=False, cell=None, codec="utf-8"):
    old, new, note = editing.adapt(text, old, new, everywhere, name, cell)
    data, _ = editing.edit(text.encode(codec), old, new, everywhere, name, cell=cell)
    return data.decode(codec), note


def refusal(*arguments, **options):
    with pytest.raises(ValueError) as caught:
        edited(*arguments, **options)
    return str(caught.value)


BLOCK = "def f():\n    if ok:\n        run()\n    end()\n"
TABS = BLOCK.replace("    ", "\t")
NESTED = "def f():\n    if ok:\n        for x in y:\n            go()\n\n    more()\n    end()\n"


@pytest.mark.parametrize("text", [BLOCK, TABS, BLOCK.replace("    ", "   "), BLOCK.replace("\n", "\r\n")])
@pytest.mark.parametrize("step", ["    ", "  ", "\t"])
@pytest.mark.parametrize(("depth", "end"), [(0, ""), (3, "\n")])
def test_new_lines_get_the_files_indentation(text, step, depth, end):
    def written(lines):
        return "\n".join(line and step * depth + line.replace("    ", step) for line in lines.split("\n")) + end

    old, new = written("if ok:\n    run()"), written("if ok:\n    for x in y:\n        go()\n\nmore()")
    after, note = edited(text, old, new)
    expected = NESTED.replace("    ", text.split("\n")[1].removesuffix("\r").removesuffix("if ok:"))
    assert after == (expected.replace("\n", "\r\n") if "\r" in text else expected)
    assert note.startswith("a.py:2 matched apart from indentation")


@pytest.mark.parametrize(
    ("text", "old", "new", "after"),
    [
        (TABS, "if ok:\n        run()", "if ok:\n        go()\n    x()", TABS.replace("run()", "go()\n\tx()")),
        ("\ta()\n\tb()\n", "a()\n    b()", "if x:\n        a()\n    b()", "\tif x:\n\t\ta()\n\tb()\n"),
        ("    a() \n    b()\n", "a()\n    b()", "a()\n    c()", "    a() \n    c()\n"),
        (BLOCK, "            run()", "            go()\n        x()", BLOCK.replace("run()", "go()\n    x()")),
        (BLOCK, "if ok:\n    run()\n", "", "def f():\n    end()\n"),
        (BLOCK, "\nif ok:\n    run()\n", "\ngo()\n", "def f():\n    go()\n    end()\n"),
        (BLOCK, "\n  if ok:\n      run()\n  ", "\n  go()\n  ", "def f():\n    go()\n    end()\n"),
        (BLOCK, "ok:\n    run(", "no:\n    go(", BLOCK.replace("ok", "no").replace("run", "go")),
        ("  x = f(\n    1)\n", "f(\n  1)", "g(\n  2,\n  3)", "  x = g(\n    2,\n    3)\n"),
        ("a = 1  \n  \nb = 2\t\n", "a = 1\n\nb = 2\n", "a = 1\n\nb = 3\n", "a = 1  \n  \nb = 3\n"),
        ("a = 1\n", "a = 1  ", "a = 2", "a = 2\n"),
        (
            't = "10\xa0km, or 6\u202fmi"\n',
            "10 km, or 6 mi",
            "12 km, or 7 mi now",
            't = "12\xa0km, or 7\u202fmi now"\n',
        ),
        ("x\xa0= 1\ny = 2\n", "x = 1\ny = 2", "x = 1\ny = 3", "x\xa0= 1\ny = 3\n"),
        ("a\xa0b\n", "a b", "c d", "c d\n"),
        ("all:\n\tcc a\n", "all:\n    cc a", "all:\n    cc b\nclean:\n    rm a", "all:\n\tcc b\nclean:\n\trm a\n"),
        (
            "k:\n    v: 1\n",
            "k:\n  v: 1",
            "k:\n  - a: 1\n    b:\n      c: 2",
            "k:\n    - a: 1\n      b:\n          c: 2\n",
        ),
        ("  a\n  b\nx\n    a\n      b\n", "a\nb", "c", "  c\nx\n    a\n      b\n"),
        ("elif x:\n    a\nif x:\n    a\n", "if x:\n  a", "if y:\n  a", "elif x:\n    a\nif y:\n    a\n"),
    ],
)
def test_what_is_tolerated(text, old, new, after):
    result, note = edited(text, old, new)
    assert result == after
    assert "matched apart from" in note


@pytest.mark.parametrize(
    ("text", "old"),
    [
        (BLOCK, "if ok:\nrun()"),
        (BLOCK, "run()\nend()"),
        (BLOCK, "if ok:\n    run()\n    end()"),
        (BLOCK, "  if ok:\n    run()\n    end()"),
        ("    if a:\n        b()\nc()\n", "if a:\n    b()\nc()"),
        ("    a:\n    b: 1\n", "a:\n  b: 1"),
        ("  - a:\n      b: 1\n", "- a:\n  b: 1"),
    ],
)
def test_other_nesting_is_refused(text, old):
    assert "nested differently" in refusal(text, old, "x")


@pytest.mark.parametrize("everywhere", [False, True])
def test_several_tolerant_matches_are_listed(everywhere):
    assert "at lines 2, 6." in refusal(BLOCK + TABS, "if ok:\n  run()", "x", everywhere=everywhere)


def test_an_exact_match_is_made_as_written():
    assert edited(BLOCK, "run()", "a()\n        b()") == (BLOCK.replace("run()", "a()\n        b()"), "")
    after, note = edited(BLOCK, "run()", "a()\nb()")
    assert after == BLOCK.replace("run()", "a()\nb()") and note.startswith("a.py:4 may be indented too little")
    assert edited(BLOCK + "if ok:\n    run()\n", "if ok:\n    run()", "x") == (BLOCK + "x\n", "")
    after, note = edited(BLOCK + "if ok:\n    run()\n", "if ok:\n    run()", "x", everywhere=True)
    assert after == BLOCK + "x\n" and "at line 2, which all=True left" in note


def test_depths_for_which_the_file_has_no_room_are_refused():
    assert "cannot keep its relative depths" in refusal("a()\n", "    a()", "    a()\nb()")


@pytest.mark.parametrize("form", ["{}\t{}", "{:>4} | {}", "{}:{}", "{} {}", "{:>6}→{}"])
def test_pasted_line_numbers_are_named(form):
    old = "\n".join(form.format(number, line) for number, line in enumerate(BLOCK.splitlines()[1:3], 2))
    assert "line numbers" in refusal(BLOCK, old, "x")


def test_a_miss_says_that_the_new_text_is_there():
    assert "already there, at line 2" in refusal(BLOCK, "if ok:\n    walk()", "if ok:\n    run()")
    assert "already" not in refusal(BLOCK, "walk()", "jump()")


def test_a_tolerant_edit_keeps_the_encoding():
    assert edited("\tcafé\xa0noir\n", "  café noir", "  thé noir", codec="utf-16")[0] == "\tthé\xa0noir\n"


@given(
    st.lists(st.sampled_from(["a", "b", " ", "\t", "\n", "\n  ", ":", "- ", "\xa0"]), max_size=14).map("".join),
    st.lists(st.sampled_from(["a", "b", " ", "\t", "\n", "\n  ", ":"]), min_size=1, max_size=5).map("".join),
    st.lists(st.sampled_from(["X", " ", "\t", "\n", "\n  "]), max_size=5).map("".join),
)
def test_only_white_space_is_ever_adapted(text, old, new):
    fitted_old, fitted_new, _ = editing.adapt(text, old, new, False, "a", None)
    if (fitted_old, fitted_new) != (old, new):
        before, after = "".join(text.split()), "".join(edited(text, old, new)[0].split())
        words, new_words = "".join(old.split()), "".join(new.split())
        starts = [at for at in range(len(before)) if before.startswith(words, at)]
        assert after in [before[:at] + new_words + before[at + len(words) :] for at in starts]


def notebook(source):
    output = {"output_type": "stream", "text": ["x = 1 é\n"], "source": "x = 1"}
    return {"cells": [{"source": ["x = 1\n", "# é"]}, {"outputs": [output], "source": source}], "nbformat": 4}


@pytest.mark.parametrize("layout", [{"indent": 1}, {"indent": "\t"}, {}, {"separators": (",", ":")}])
@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize("stored", [str, lambda source: source.splitlines(True)])
@pytest.mark.parametrize(("source", "end"), [("x = 1", "\n"), ('s = "😀\\n"\nx = 1\nprint(s)\n', "\r\n")])
def test_a_cell_edit_changes_no_other_byte(layout, ensure_ascii, stored, source, end):
    def saved(source):
        return (json.dumps(notebook(stored(source)), ensure_ascii=ensure_ascii, **layout) + "\n").replace("\n", end)

    new = 'x = "ü"\n\ty = 2'
    assert edited(saved(source), "x = 1", new, name="a.ipynb", cell=1)[0] == saved(source.replace("x = 1", new))


def test_a_cell_keeps_its_escapes_and_can_be_emptied_and_filled():
    text = r'{"cells": [{"source": ["a \u003c b\n", "c\/d"]}]}'
    assert edited(text, "b", "e < f", cell=0)[0] == text.replace("b", r"e \u003c f")
    empty = edited(text, "a < b\nc/d", "", cell=0)[0]
    assert empty == '{"cells": [{"source": []}]}'
    assert edited(empty, "", "a\nb", cell=0)[0] == r'{"cells": [{"source": ["a\n", "b"]}]}'


def test_a_cell_edit_is_tolerant_too():
    after, note = edited(json.dumps(notebook(BLOCK)), "if ok:\n    run()", "go()", name="a.ipynb", cell=1)
    assert json.loads(after) == notebook("def f():\n    go()\n    end()\n")
    assert note.startswith("a.ipynb (cell 1):2 matched")


@pytest.mark.parametrize(
    ("text", "cell", "message"),
    [
        (json.dumps(notebook(BLOCK)), 2, "no cell 2: it has 2"),
        (json.dumps(notebook(BLOCK)), -1, "no cell -1"),
        (json.dumps(notebook(BLOCK)), None, "Pass cell=1"),
        (json.dumps(notebook(BLOCK)), 0, "Pass cell=1"),
        (json.dumps(notebook("x")), 1, "not found in a.ipynb (cell 1)"),
        (BLOCK, 0, "not valid JSON at line 1"),
        ("[1]", 0, "not a notebook"),
        ('{"cells": [{"source": 1}]}', 0, "not a notebook"),
        pytest.param("[" * 100_000, 0, "not a notebook", id="deep"),
    ],
)
def test_refusals_for_notebooks(text, cell, message):
    assert message in refusal(text, "if ok:\n        run()", "x", name="a.ipynb", cell=cell)
