"""`view`, in real turns."""

import contextlib
import json
import re
import sqlite3
import sys
from types import SimpleNamespace

import pytest

from cortex import Session
from sample_images import ANIMATED_GIF, BMP, GIF, JPEG, WEBP, png
from support import make_files

APP = """\
import os


class Cart:
    @property
    def total(self):
        return sum(self.items)

    def clear(self):
        self.items = []


def total():
    return 0
"""
TOTAL = "5:    @property\n6:    def total(self):\n7:        return sum(self.items)\n"


def functions(count, lines=8, indent=""):
    body = f"{indent}    value = compute(value, 'some words to fill the line')\n" * lines
    return "".join(f"{indent}def step_{number}(value):\n{body}\n" for number in range(count))


def numbers(text):
    return [int(number) for number in re.findall(r"(?m)^(\d+):", text)]


@pytest.fixture
def project(root):
    with Session(root) as session:

        def run(code):
            result = session.run(code)
            assert "output(" not in result.text, "the report cut the output"
            return result

        def show(*targets):
            result = run(f"view({', '.join(map(repr, targets))})")
            assert result.ok, result.text
            return result.output

        yield SimpleNamespace(run=run, show=show, make=lambda files: make_files(root, files))


def test_files_as_they_are_saved(project):
    clean = "# Le café est déjà prêt à côté de la fenêtre\n\n\tif x:\f pass\n"
    forms = [clean.encode(), clean.replace("\n", "\r\n").encode("utf-8-sig"), clean.encode("utf-16")]
    forms += [clean[:-1].encode(), clean.replace("\n", "\r").encode(), clean.encode("cp1252")]
    for form in forms:
        project.make({"a.txt": form})
        assert project.show("a.txt") == f"a.txt (3 lines)\n1:{clean.splitlines()[0]}\n2:\n3:\tif x:\f pass\n"
    project.make({"empty.py": "", "min.js": "x;" * 50_000, "a.zip": b"PK\3\4abc", "b": b"\0\1\2\xff" * 9})
    assert project.show("empty.py", "min.js", "a.zip", "b").split("\n\n") == [
        "empty.py (empty file)",
        f"min.js (1 line)\n1:{'x;' * 150}...(+99700 characters)",
        "a.zip: zip archive, 7 bytes, not text.",
        "b: binary data, 36 bytes, not text.\n",
    ]


def test_the_ways_to_name_a_place(project):
    project.make({"src/app.py": APP, "odd:2": "one\ntwo\nthree\n"})
    ranges = ("src/app.py:5-7", "src/app.py#L5-L7", "./src/app.py:5..7", "app.py:5-7")
    spots = ("src/app.py:7", "src/app.py:7:5", "src/app.py:7:  return a::b", 'File "src/app.py", line 7, in total')
    names = (
        "src/app.py::Cart.total",
        "Cart.total",
        "src/app.py::Cart::total[1-a::b]",
        "app.Cart.total",
        "src::Cart.total",
    )
    for target in (*ranges, *spots, *names):
        assert numbers(project.show(target)) == [5, 6, 7], target
    assert project.show("src/app.py:5-7") == f"src/app.py (14 lines)\n{TOTAL}"
    assert project.show("src/app.py:7") == f"src/app.py (14 lines)\n... in Cart (4-10)\n{TOTAL}"
    assert numbers(project.show("src/app.py:13-", "src/app.py:0-1", "src/app.py:14-99")) == [1, 13, 14]
    assert numbers(project.show("src/app.py", 5, 7)) == [5, 6, 7]
    assert project.show("odd:2").startswith("odd:2 (3 lines)\n1:one")
    assert project.show("src/*.py") == project.show("src/app.py", "src/app.py::Cart")
    assert numbers(project.show("total")) == [13, 14]
    assert project.run("os.chdir('src'); view(Path('app.py'))").output.startswith("app.py (14 lines)\n")


def test_matches_symbols_and_nestings(project):
    project.make({"app.py": APP, "long.py": functions(1, lines=90).replace("compute", "needle", 2)})
    nested = project.run("view([(m for m in grep('items', 'app.py'))], {('app.py:6-6',)})")
    assert (nested.value, numbers(nested.output), nested.output.count("app.py")) == (None, [5, 6, 7, 9, 10], 1)
    assert numbers(project.run("view(grep('needle'))").output) == list(range(1, 14))
    assert project.show({"file": "long.py", "line": 50}).startswith("long.py (92 lines)\n... in step_0 (1-91)\n40:")
    moved = project.run("found = symbols('clear'); edit('app.py', 'import os', 'import os\\nimport re'); view(found)")
    assert numbers(moved.output) == [10, 11]
    assert "empty" in project.run("view(grep('absent'))").text


def test_an_ambiguous_name_shows_all_if_they_are_few(project):
    project.make({f"{name}.py": "def load():\n    pass\n" for name in "ab"})
    assert numbers(project.show("load")) == [1, 2, 1, 2]
    project.make({f"{name}.py": "def load():\n    pass\n" for name in "cd"})
    assert project.show("load").splitlines()[1:] == [f"{name}.py::load (1-2)" for name in "abcd"]


def test_a_method_is_found_in_a_base_class_and_nowhere_else(project):
    project.make({"a.py": "class Base:\n    def run(self): ...\nclass Child(Base): ...\nclass Other: ...\n"})
    assert "view showed Base.run" in project.run("view('a.py::Child::run')").text
    assert "Nearest: Base.run" in project.run("view('a.py::Other::run')").error


def test_a_bad_target_does_not_cost_the_others(project):
    project.make({"src/app.py": APP, "b.py": "def other(): pass\n", ".env": "A=hunter2\n"})
    for bad, expected in {
        "'src/ap.py:3'": "FileNotFoundError: No file or directory src/ap.py. Nearest: src/app.py",
        "'Cart.totl'": "Nearest: src/app.py::Cart.total",
        "'src/app.py::Cart.claer'": "Nearest: Cart.clear",
        "'b.py::clear'": "Nearest: src/app.py::Cart.clear",
        "'b.py:9-12'": "b.py has no line 9: it has 1 line",
        "'src/app.py:9-3'": "ends before it starts",
        "None": "not NoneType",
        "read('src/app.py')": "To show text, print it",
        "'.env'": "Denied",
        "{'file': '.env', 'line': 1}": "Denied",
    }.items():
        result = project.run(f"view({bad}, 'src/app.py:5-7')")
        assert (numbers(result.output), expected in result.error) == ([5, 6, 7], True), result.text
    assert project.run("view('.env')").status == "denied"
    assert re.search("first.txt(.|\n)*second.txt", project.run("view('first.txt', 'second.txt')").error[-130:])


def test_secrets_are_masked_across_lines_and_cuts(project):
    key = "-----BEGIN " + "PRIVATE KEY-----\n" + "Qk9HVVMxMjM0NTY3ODkwYWJjZGVmZ2hpams\n" * 3 + "-----END\nafter\n"
    project.make({"notes.txt": key, "min.js": f"{'x' * 280} ghp_{'aB3' * 12} {'y' * 2000}"})
    shown = project.show("notes.txt:3-6", "min.js")
    assert ("Qk9H" in shown, "aB3" in shown, "6:after" in shown) == (False, False, True)


def test_what_is_too_long_gives_way(project):
    big = "class Big:\n" + functions(40, indent="    ")
    sections = "".join(f"## Part {number}\n\n```\n# code\n```\n{'words ' * 90}\n" for number in range(50))
    project.make({"big.py": big, "app.py": APP, "one.py": functions(1, 400), "a.md": sections})
    shown = project.show("big.py", "app.py")
    assert ("  392-400 def step_39(value)" in shown, numbers(shown)) == (True, list(range(1, 15)))
    assert 'view("big.py::Big.step_0")' in project.show("Big")
    assert numbers(project.show("big.py", "big.py:12-13")) == [12, 13]
    assert "\n295-300 ## Part 49\n1:## Part 0" in project.show("a.md")
    project.make({"table.py": "TABLE = [\n" + "    ('key', 'value'),\n" * 900 + "]\n"})
    assert "\n1:TABLE = [\n2:" in project.show("table.py")
    seen, target = [], "one.py::step_0"
    while target:
        seen += numbers(shown := project.show(target))
        target = (found := re.search(r'Continue with view\("(.*)"\)', shown)) and found[1]
    assert seen == list(range(1, 402))


def test_the_budget_is_shared_by_the_whole_turn(project):
    files = {f"m{number}.py": functions(6) for number in range(60)}
    project.make({**files, "a.log": "a line of the log\n" * 3000, "b.log": "語" * 99 + "\n" + "語語語\n" * 3000})
    project.make({"blank.log": "\n" * 9000, "app.py": APP})
    assert "14:    return 0" in project.run("view('a.log'); view('b.log'); view('app.py')").text
    assert len(project.run("view('a.log')").text) > 9000
    for code in (
        "view('a.log', 'b.log'); print('digest ' * 420)",
        "print('digest ' * 800); view('a.log')",
        "view('blank.log')",
        "view(glob('*.py'))",
        "view(grep('compute'))",
        "view('a.log', 'absent.txt', 'Absent.name')",
    ):
        assert numbers(project.run(code).text), code
    assert "no room left" in project.run("for path in glob('*.py'): view(path)").text


def test_room_is_left_only_for_what_may_still_print(project):
    project.make({"a.py": functions(14)})  # about 7,200 characters as shown
    digest = "print('digest ' * 300)"
    for code in (
        f"{digest}; view('a.py')",
        f"{digest}; view('a.py'); print('done')",
        "view('a.py'); count = 1",
        "view('a.py')\nif False: print(git.log())",
        "view('a.py')\nif False: print('last:', git.log(n=3))",
    ):
        assert numbers(project.run(code).text) == list(range(1, 141)), code
    assert 140 not in numbers(project.run(f"view('a.py'); {digest}").text)
    assert 140 not in numbers(project.run("view('a.py')\nif False: print(git.log(None))").text)


def test_ranges_that_do_not_fit_take_the_room_that_later_calls_are_unlikely_to_need(project):
    project.make({"a.py": functions(30), "app.py": APP})
    text = project.run("view('a.py:1-100', 'a.py:200-290'); view('app.py:1-3'); view('app.py:14-14')").text
    assert len(text) > 6000 and "Continue with" in text
    assert numbers(text)[-4:] == [1, 2, 3, 14]


def test_a_file_that_half_fits_shows_its_start_and_the_outline_of_the_rest(project):
    project.make({"a.py": functions(30), "b.py": functions(60)})
    shown = project.show("a.py")
    last = numbers(shown)[-1]
    assert (numbers(shown), last > 150) == (list(range(1, last + 1)), True)
    assert all(f"def step_{number}(" in shown for number in range(30))
    assert shown.endswith(f'291-299 def step_29(value)\n[Continue with view("a.py:{last + 1}-300")]\n')
    assert numbers(project.show("b.py")) == []


def test_a_problem_shows_its_test_too(project):
    tests = "def test_a():\n    check(1)\n\n\nclass TestB:\n    def test_b(self):\n        check(2)\n"
    project.make({"tests/common.py": "def check(x):\n    assert not x\n", "test_x.py": tests})

    def shown(*names, file="tests/common.py", line=2):
        return numbers(project.show([{"name": name, "file": file, "line": line} for name in names]))

    assert shown("test_x.py::test_a[1-b::c]", "test_x.py::TestB::test_b") == [1, 2, 1, 2]
    for name in ("test_x.py::TestB::test_b", "test_x.TestB.test_b", "test_b (test_x.TestB)", "tests::test_b"):
        assert shown(name) == [1, 2, 6, 7], name
    assert shown("check") == shown("a test > of sums") == shown("gone.py::test_c") == [1, 2]
    assert (
        shown("test_x.py::test_a", file="test_x.py") == shown("test_x.py::test_a", file="test_x.py", line=0) == [1, 2]
    )


def test_a_long_test_is_shown_from_its_start(project):
    tests = "def test_a():\n    pass\n\n\ndef test_b():\n" + "    check(1)\n" * 50
    project.make({"tests/common.py": "def check(x):\n    assert not x\n", "test_x.py": tests})
    problem = {"name": "test_x.py::test_b", "file": "tests/common.py", "line": 2}
    assert numbers(project.show([problem])) == [1, 2, *range(5, 16)]


def test_keywords_get_the_right_call(project):
    for arguments, expected in {
        "'a.py', start_line=3, end_line=9": "a.py:3-9",
        "Path('a.py'), offset=3, limit=7": "a.py:3-9",
        "path='a.py', view_range=[3, -1]": "a.py:3-",
        "'a.py', symbol='Cart.total'": "a.py::Cart.total",
    }.items():
        assert project.run(f"view({arguments})").error.endswith(f'Write view("{expected}")')


def test_many_matches_get_little_more_than_their_lines(project):
    filler = "    other = 1\n" * 8
    user = f"from lib import needle\n\n\ndef use():\n{filler}    needle()\n{filler}"
    project.make({"lib.py": f"def needle():\n{filler}", "a.py": user, "CHANGES.md": "a\nb\nneedle\nc\n"})

    def shown(call="grep('needle')"):
        return {part.split()[0]: numbers(part) for part in project.run(f"view({call})").output.split("\n\n")}

    whole = {"a.py": [1, *range(4, 22)], "lib.py": list(range(1, 10)), "CHANGES.md": [3]}
    assert list(shown().items()) == list(whole.items())
    assert shown("grep('needle', 'lib.py', context=1)") == {"lib.py": [1, 2]}
    project.make({f"tests/test_{number}.py": user for number in range(30)})
    assert shown() == {**whole, **{f"tests/test_{number}.py": [1, 13] for number in range(30)}}
    project.make({f"b{number}.py": user for number in range(4)})
    assert (shown()["a.py"], shown()["lib.py"]) == ([1, 11, 12, 13, 14, 15], whole["lib.py"])


def test_a_directory_shows_a_map(project):
    project.make({"src/app.py": APP, "src/a.txt": "", ".gitignore": "out/\n", "out/x.py": "", "src/.env": ""})
    assert project.show(".") == "./ (3 files)\n.gitignore\nsrc/ a.txt\n  app.py: Cart, total\n"
    project.make({f"lib/part{number % 30}/deep/file_{number}.txt": "" for number in range(900)})
    shown = project.show(".")
    assert ("lib/part29/deep/ file_" in shown, "src/ a.txt, app.py" in shown, "Shortened" in shown) == (True,) * 3


def test_a_notebook_shows_its_cells(project):
    outputs = [
        {"output_type": "stream", "text": [f"epoch {number}\n" for number in range(500)]},
        {"output_type": "display_data", "data": {"image/png": "QUJD" * 9000, "text/plain": "<Figure>"}},
        {"output_type": "error", "ename": "KeyError", "evalue": "'x'", "traceback": ["\x1b[31m"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": f"# Plot\n![](data:image/png;base64,{'QUJD' * 900})"},
        {"cell_type": "code", "source": ["x = 1\n", "plot(x)"], "outputs": outputs},
    ]
    plain = {"cell_type": "code", "source": "x = 1"}
    project.make({"a.ipynb": json.dumps({"cells": cells}), "b.ipynb": json.dumps({"cells": [plain] * 600})})
    shown = project.show("a.ipynb")
    assert shown.startswith("a.ipynb (notebook, 2 cells)\n[cell 0: markdown]\n# Plot\n")
    assert "[cell 1: code]\nx = 1\nplot(x)\n[output]\nepoch 0\n" in shown
    assert (shown.endswith("[image/png]\nKeyError: 'x'\n"), len(shown) < 350) == (True, True)
    assert re.search(r'Continue with view\("b.ipynb::\d+-599"\)', project.show("b.ipynb"))
    assert re.findall(r"\[cell (\d+)", project.show("b.ipynb::7-8")) == ["7", "8"]
    assert "has no cell 2" in project.run("view('a.ipynb::2')").error
    project.make({"broken.ipynb": '{"cells": ['})
    broken = project.run("view('broken.ipynb')")
    assert (broken.output, "shown as text" in broken.text) == ('broken.ipynb (1 line)\n1:{"cells": [\n', True)


def test_a_database_shows_its_tables(project, root):
    with contextlib.closing(sqlite3.connect(root / "data.bin")) as database:
        database.executescript("""
            create table orders(id integer primary key, total real); insert into orders values (1, 2), (2, 3);
            create table "a ""b"(x); create view big as select total from orders;""")
    before = (root / "data.bin").read_bytes()
    assert project.show("data.bin").splitlines() == [
        "data.bin (SQLite, 2 tables)",
        '"a ""b"(x): 0 rows',
        "orders(id INTEGER PK, total REAL): 2 rows",
        "big(total REAL): view",
    ]
    assert (root / "data.bin").read_bytes() == before
    project.make({"cut.db": before[:200]})
    assert "cut.db" in project.run("view('cut.db')").error.splitlines()[-1]


def test_images_go_to_the_result(project):
    project.make({"a.dat": png(), "b.png": JPEG, "c.gif": GIF, "d.webp": WEBP, "e.svg": "<svg/>", "f.bmp": BMP})
    result = project.run("view(glob('*')); view('a.dat')")
    assert [(image.media_type, image.data) for image in result.images] == [
        *(("image/png", png()), ("image/jpeg", JPEG), ("image/gif", GIF), ("image/webp", WEBP))
    ]
    assert all(part in result.text for part in ("b.png: JPEG image, 3x2", "1:<svg/>", "BMP image", "Convert it"))
    assert project.run("1").images == []
    project.make({"metadata.png": png(padding=4).replace(b"paDd\0", b"paDd\1")})
    result = project.run("view('metadata.png')")
    assert [image.data for image in result.images] == [png()] and "first frame" not in result.text
    for content, expected in {
        b"": "is an empty file",
        png()[:-20]: "truncated or damaged",
        png().replace(b"IDATx", b"IDATy"): "truncated or damaged",
        png(8001, 1): "(8001x1) was not sent",
        png(padding=4_000_000): "(4 MB) was not sent",
    }.items():
        project.make({"bad.png": content})
        result = project.run("view('bad.png', 'a.dat')")
        assert (len(result.images), expected in result.error) == (1, True), result.text
    project.make({"moving.gif": ANIMATED_GIF, **{f"many/{shade}.png": png(shade=shade) for shade in range(21)}})
    assert "first frame" in project.run("view('moving.gif')").text
    result = project.run("view(glob('many/*'))")
    assert (len(result.images), "a turn may show 20 images" in result.error) == (20, True)


def test_a_top_level_definition_is_preferred_to_many_nested_ones(session, root):
    nested = "".join(f"class Test{n}:\n    Cache = {n}\n" for n in range(9))
    make_files(root, {"cache.py": "class Cache:\n    size = 1\n", "test_cache.py": nested})
    text = session.run("view('Cache')").text
    assert "2:    size = 1" in text and "9 nested definitions are named Cache" in text


def test_of_many_problems_a_few_are_shown_and_the_source_first(session, root):
    tests = "".join(f"    def test_{n}(self):\n        assert {n} < 0\n" for n in range(20))
    tests = f"import app, unittest\nclass T(unittest.TestCase):\n{tests}    def test_z(self): app.run()\n"
    other = "import unittest\nclass T(unittest.TestCase):\n    def test(self): assert 'other' < ''\n"
    make_files(root, {"app.py": "def run():\n    raise KeyError\n", "test_app.py": tests, "test_other.py": other})
    text = session.run(f"view(sh('{sys.executable} -m unittest').tests.problems)").text
    assert text.startswith("app.py") and "assert 6 <" not in text and "assert 'other'" in text
    assert "6 of the 22 places where tests failed. The others: test_app.py:" in text
