"""How a program is compiled and run: forgiven slips, refused introspection, values and tracebacks."""

import pytest

from cortex import Session
from support import cases, make_files, value


@pytest.mark.parametrize("confinement", ["on", "off"])
def test_ordinary_programs_run(root, monkeypatch, confinement):
    monkeypatch.setenv("CORTEX_CONFINEMENT", confinement)
    with Session(root) as session:
        results = [session.run(case["code"]) for case in cases("programs.jsonl")]
    assert len(results) == 63
    assert [result.text for result in results if not (result.ok and result.output.endswith("OK\n"))] == []


FORGIVEN = [
    "```python\n1 + 1\n```",
    "\n```\nx = 1\nx + 1\n```\n",
    "```py\n  x = 1\n  x + 1\n```\nThis adds them.",
    "````python\ns = '''\n```\n'''\ns.count('\\n')\n````",
    "```python\n1 + 1```",
    "```python\r\n1 + 1\r\n```\r\n",
    "\ufeff1 + 1",
    "    x = 1\n    x + 1",
    "\tx = 1\n\tx + 1",
    "    s = '''\nab'''\n    len(s) - 1",
    "return 2",
    "x: int = 1\ndef f():\n    global x\n    x += 1\nf()\nif x:\n    return x\nreturn 0",
    "from math import *\ntry:\n    return floor(2.5)\nexcept:\n    return 0",
    "from __future__ import annotations\nclass A:\n    b: B\nreturn [n for n in (1, 2)][1]",
    "import asyncio\nawait asyncio.sleep(0)\n2",
    "import asyncio\nreturn await asyncio.sleep(0, 2)",
    "await fs.write('a', 'xy')\nlen(await fs.read('a'))",
    "(await sh('exit 2')).exit_code",
    "async def main():\n    return 2\nmain()",
    "import asyncio\nasync def main():\n    return (await sh('exit 2')).exit_code\nasyncio.run(main())",
    "async def read(n):\n    return n\nawait read(2)",
    " + ".join(["0"] * 400) + " + 2",
]


def test_slips_are_forgiven(session):
    assert {code: result.text for code in FORGIVEN if (result := session.run(code)).value != 2} == {}


def test_exit(session):
    assert session.run("print('a'); sys.exit(0); print('b')").text == "a"
    assert session.run("exit()").ok
    for code, shown in [("sys.exit(3)", "3"), ("sys.exit('bad config')", "bad config")]:
        result = session.run(code)
        assert result.status == "error" and shown in result.error


@pytest.mark.parametrize("trick", ["().__class__.__base__.__subclasses__()", "read.__globals__", "sys._getframe()"])
def test_introspection_is_refused_before_anything_runs(session, trick):
    result = session.run(f"print('ran')\n{trick}")
    assert result.status == "error" and result.output == ""
    assert "internals" in result.error and "line 2" in result.error and trick in result.error


def test_a_traceback_has_the_programs_lines_and_none_of_ours(session, root):
    make_files(root, {"helper.py": "def load(name):\n    return open(name).read()\n"})
    result = session.run("import helper\ndef go():\n    helper.load('nope')\ngo()")
    assert result.status == "error"
    for part in ["line 4", "go()", "helper.load('nope')", '"helper.py", line 2', "open(name).read()", "'nope'"]:
        assert part in result.error
    assert "cortex" not in result.error


def test_a_syntax_error_shows_its_line_and_no_earlier_output(session):
    session.run("print('earlier')")
    result = session.run("print('now')\nx = (1,\ny = 2 +")
    assert result.status == "error" and result.output == ""
    assert "SyntaxError" in result.text and "x = (1," in result.text and "earlier" not in result.text
    assert session.run("a\0b").status == "error"


def test_values(session):
    assert value(session, "{'a': [1, 2.5, None, (True,)]}") == {"a": [1, 2.5, None, [True]]}
    for code, shown in [("{1, 2}", "{1, 2}"), ("b'x'", "b'x'"), ("{1: 2}", "{1: 2}"), ("float('nan')", "nan")]:
        result = session.run(code)
        assert (result.value, result.text) == (shown, shown)
    assert value(session, "a = []; a.append(a); a") == "[[...]]"
    assert "repr raised" in value(session, "class A:\n    def __repr__(self): 1 / 0\nA()")
    assert "int" in session.run("10 ** 5000").text
    assert value(session, "'\\udcff'") == "\udcff"
    for code, shown in [("0", "0"), ("''", "''"), ("[]", "[]"), ("False", "False")]:
        assert session.run(code).text == shown


def test_a_silent_program_says_so(session):
    assert "`total`" in session.run("total = 3").text
    assert all("printed nothing" in session.run(code).text for code in ["", "pass", "# note", "None"])


def test_each_turn_has_a_fresh_interpreter(session):
    session.run("x = 1; json.marker = 1; os.environ['MARK'] = '1'; os.chdir('/')")
    code = "'x' in globals(), hasattr(json, 'marker'), 'MARK' in os.environ, os.getcwd()"
    assert value(session, code) == [False, False, False, session.root]
    assert len({value(session, "import random; random.random()") for _ in range(5)}) == 5


def test_workspace_modules_are_imported_afresh(session, root):
    make_files(root, {"src/pkg/__init__.py": "", "src/pkg/a.py": "N = 1", "json.py": "raise SystemExit(9)"})
    assert value(session, "from pkg.a import N\nimport json\nN") == 1
    assert value(session, "write('src/pkg/a.py', 'N = 2')\nfrom pkg.a import N\nN") == 2
    assert not list(root.rglob("__pycache__"))


def test_inputs_and_help(session):
    assert value(session, "inputs['body']", inputs={"body": "a\\n'''\"\n"}) == "a\\n'''\"\n"
    assert "timeout" in session.run("help(sh)").text
    assert "read_many(" in session.run("help(fs)").text
    assert value(session, "dir(fabric)") == ["lookup", "observe"]
    assert "needs no import" in session.run("import fs").text


def test_a_programs_own_gather_gets_plain_values(session):
    code = "def gather(*texts):\n    return ''.join(texts)\nawait write('a', 'xy')\ngather(read('a'), read('a'))"
    assert value(session, code) == "xyxy"


def test_a_programs_own_gather_that_is_awaited_gets_awaitables(session):
    wrapper = "import asyncio\ndef gather(*calls):\n    return asyncio.gather(*calls)\n"
    assert value(session, wrapper + "write('a', 'xy')\nawait gather(read('a'), read('a'))") == ["xy", "xy"]


def test_an_exit_that_fails_the_turn_rolls_a_transaction_back(session, root):
    assert not session.run("with transaction():\n    write('a', '')\n    sys.exit('')").ok
    assert not (root / "a").exists()
