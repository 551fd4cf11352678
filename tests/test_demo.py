"""`make demo` runs examples/demo.py, which must work and must leave the user's files alone."""

import subprocess
import sys

from support import CHECKOUT


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_the_demo_shows_a_real_turn_and_a_refusal_and_leaves_no_trace(root, home):
    examples = CHECKOUT / "examples"
    before = contents(examples / "shop") | contents(home)
    demo = subprocess.run([sys.executable, examples / "demo.py"], cwd=root, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for expected in ("uses = grep(", "Renamed 7 uses.", "Ran 3 tests", "Open the shop", "(denied,", "no-force-push"):
        assert expected in demo.stdout
    assert contents(examples / "shop") | contents(home) == before
