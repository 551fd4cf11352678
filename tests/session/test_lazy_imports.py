"""A turn pays only for the calls that it makes."""

import subprocess
import sys

_SCRIPT = """
import sys
import psutil
from cortex import Session

LIBRARIES = ("ast_grep_py", "ruamel", "yaml", "tomlkit", "httpx2", "ty")
OURS = ("cortex.code", "cortex.data", "cortex.report.views", "cortex.session.references")

def loaded():
    return [name for name in sys.modules if name.partition(".")[0] in LIBRARIES or name.startswith(OURS)]

def parsers():
    return [one for one in psutil.Process().children(recursive=True) if "parser_process" in " ".join(one.cmdline())]

with Session(sys.argv[1]) as session:
    assert session.run("write('a.txt', 'a'); edit('a.txt', 'a', 'b'); grep('b'); sh('true')").ok
    assert (loaded(), parsers()) == ([], []), loaded()
    assert session.run("write('a.py', 'def f(): pass'); view('f')").ok
    assert loaded() and parsers()
"""


def test_a_plain_turn_loads_no_parser(root):
    subprocess.run([sys.executable, "-c", _SCRIPT, root], check=True)
