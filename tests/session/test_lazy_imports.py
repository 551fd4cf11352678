"""A turn pays only for the calls that it makes."""

import subprocess
import sys

from support import CHECKOUT

_SCRIPT = """
import sys
from cortex import Session
from processes import descendants

LIBRARIES = ("ast_grep_py", "ruamel", "yaml", "tomlkit", "httpx2", "ty")
OURS = ("cortex.code", "cortex.data", "cortex.report.views", "cortex.session.references")

def loaded():
    return [name for name in sys.modules if name.partition(".")[0] in LIBRARIES or name.startswith(OURS)]

with Session(sys.argv[1]) as session:
    assert session.run("write('a.txt', 'a'); edit('a.txt', 'a', 'b'); grep('b'); sh('true')").ok
    assert (loaded(), descendants("parser_process")) == ([], []), loaded()
    assert session.run("write('a.py', 'def f(): pass'); view('f')").ok
    assert loaded() and descendants("parser_process")
"""


def test_a_plain_turn_loads_no_parser(root):
    subprocess.run([sys.executable, "-c", _SCRIPT, root], cwd=CHECKOUT / "tests", check=True)
