"""What a model is shown of test runs and failed commands, in real turns."""

import re
import sys

import pytest

from checks.faults import output, write_project
from cortex import Session

TESTS = """import os, time, unittest
from shop import cart
class Cart(unittest.TestCase): pass
def check(self):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    cart.total([{} if "RED" in os.environ else {"cost": 1}])
for number in range(300): setattr(Cart, f"test_{number}", check)
"""
RUN = f"{sys.executable} -B -m unittest -v test_many"
PLACE = 'app/shop/cart.py:5 in price: return item["cost"]'


@pytest.fixture
def session(root):
    write_project("faults.txt", "unittest", root / "app")
    (root / "app/test_many.py").write_text(TESTS)
    with Session(root) as opened:
        yield opened


def full_output(session, result):
    (call,) = set(re.findall(r"output\(\d+\)", result.text))
    return session.run(call).value


def test_a_green_run_is_short_and_its_output_is_kept(session):
    result = session.run(f"sh({RUN!r}, cwd='app')")
    assert result.text == "unittest: 300 passed"
    assert result.value["stderr"].count("... ok") == 300
    assert result.value["stderr"] in session.run(f"output({result.turn})").value


def test_a_red_run_is_a_digest_however_it_is_shown(session):
    session.run(f"state.r = sh('RED=1 ' + {RUN!r}, cwd='app')")
    for shown in ("r", "print(r)", "print('run:', r)", "[r]", "(1, r)", "print({'a': [r]})", "r.check_returncode()"):
        result = session.run(f"r = state.r\n{shown}")
        assert result.text.count(PLACE) == 1, shown
        assert "and 296 more" in result.text
        assert ".stdout/.stderr, or output(" in result.text
        assert len(result.text) < 1200
    assert full_output(session, result).count("KeyError") == 300
    for shown in ("r.tests", "print(r.tests)", "r.tests.problems", "print([p for p in r.tests.problems if p.line])"):
        assert (
            "app/shop/cart.py:5: test_many.Cart.test_0 and 299 more\n  KeyError"
            in session.run(f"r = state.r\n{shown}").text
        )
    problem = {"name": "test_many.Cart.test_0", "file": "app/shop/cart.py", "line": 5, "message": "KeyError: 'cost'"}
    assert session.run("state.r.tests.problems[0]").value == problem
    whole = """import contextlib, io
r, file = state.r, io.StringIO()
print(r, file=file)
with contextlib.redirect_stdout(file): print(r)
[text.count("KeyError") for text in (str(r), f"{r}", file.getvalue())], repr(r)[:10]"""
    assert session.run(whole).value == [[300, 300, 600], "Completed("]


def test_what_matters_besides_the_counts_is_shown(session, root):
    (root / "app/notes.txt").write_text("".join(f"note {number}\n" for number in range(100)))
    (root / "app/test.log").write_text(output("unittest", "python -m unittest -v"))
    (root / "app/run_tests.sh").write_text(f"{RUN}; seq 900; echo 'ERROR: coverage is 80%'; seq 900; exit 2")

    def text(command, **options):
        return session.run(f"sh({command!r}, cwd='app', **{options})").text

    assert re.search(r"(?s)300 passed \[exit code 2\].*ERROR: coverage is 80%", text("bash run_tests.sh"))
    assert re.search(r"(?s)^note 0\n.*note 50\n.*note 99\nunittest: 300 passed$", text(f"cat notes.txt; {RUN}"))
    assert text("tail -n 500 test.log").strip() == (root / "app/test.log").read_text().strip()
    session.run(f"sh({f'{RUN} 2> green.log; RED=1 {RUN} 2> red.log'!r}, cwd='app')")
    assert text("cat green.log") == "unittest: 300 passed"
    assert text("cat red.log").count(PLACE) == 1
    assert text(f"PAUSE=9 {RUN}", timeout=0.3).splitlines()[-1] == "[timed out]"
    assert "Ran 0 tests" in text(f"{RUN} -k nothing")


def test_a_long_failure_and_a_list_of_commands_show_their_causes(session):
    failing = "seq 5000; echo a.c:{}:1: error: no {}; seq 5000; exit 1"
    alone = session.run(f"sh({failing.format(1, 'x')!r})")
    assert "a.c:1:1: error: no x" in alone.text
    assert "\n2500\n" in full_output(session, alone)
    commands = [failing.format(at, "abc"[at // 20]) if at % 20 == 0 else f"seq {at}00" for at in range(60)]
    result = session.run(f"results = sh.map({commands})\nprint([r for r in results if not r.ok])\nresults")
    assert [result.text.count(f"\n  a.c:{at}:1: error") for at in (0, 20, 40)] == [2, 2, 2]
    assert "60 commands: 57 ok, 3 failed" in result.text
    assert len(result.value) == 60
    listed = session.run(f"sh.map({commands})")
    assert listed.text.count("\nok $ seq") == 57
    assert "left out" not in listed.text
    assert "\n5900\n" in full_output(session, listed)


def test_a_filtered_list_of_symbols_prints_as_an_outline(session):
    whole = session.run("outline('app/shop/cart.py')").text
    assert session.run("print([symbol for symbol in outline('app/shop/cart.py')])").text == whole
    assert whole.count("cart.py") == 1


def test_a_digest_shows_the_condition_above_a_raise(session, root):
    (root / "age.py").write_text('def check(age):\n    """Docs."""\n    if age > 0:\n        raise ValueError()\n')
    test = "import age, unittest\nclass T(unittest.TestCase):\n    def test_a(self): age.check(1)\n"
    (root / "test_age.py").write_text(test)
    assert "Above age.py:4:\n3:    if age > 0:\n" in session.run(f"sh('{sys.executable} -m unittest')").text


def test_an_assertion_of_several_lines_is_shown_whole(session, root):
    (root / "test_long.py").write_text("""import unittest
class T(unittest.TestCase):
    def test_a(self):
        self.assertEqual(
            len(
                ':(',  # a frown :(
            ),
            3,
        )
        a = 1
        b = 2
""")
    text = session.run(f"r = sh('{sys.executable} -m unittest'); print(r); view(r.tests.problems)").text
    assert "test_long.py:4: self.assertEqual(len(':('), 3)\n" in text
    assert text.endswith("8:            3,\n9:        )\n10:        a = 1")


def test_a_doctest_that_raises_is_placed_where_it_raised(session, root):
    (root / "half.py").write_text('def half(x):\n    """\n    >>> half(2)\n    1\n    """\n    return x / 0\n')
    text = session.run(f"sh('{sys.executable} -m pytest --doctest-modules half.py')").text
    cause = "half.py:6 in half: return x / 0\n  ZeroDivisionError: division by zero\n"
    assert f"{cause}  from half.py:3 in half: >>> half(2)\n" in text
