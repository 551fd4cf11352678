"""`sh(...).tests`, as a program uses it."""

from cortex import Session
from support import value

SAMPLE = """import unittest
class Cart(unittest.TestCase):
    def test_adds(self): pass
    def test_total(self): self.fail()
"""
NAME = "test_cart.Cart.test_total"


def test_a_program_reads_keeps_and_dumps_results(root):
    (root / "test_cart.py").write_text(SAMPLE)
    shape = {"runner": "unittest", "passed": 1, "failed": 1, "skipped": 0, "failing": [NAME], "total": 2, "ok": False}
    with Session(root) as session:
        code = "done = sh([sys.executable, '-m', 'unittest']); state.tests = done.tests; state.done = done; done.tests"
        assert value(session, code) == shape
        assert value(session, "state.tests, json.loads(json.dumps(state.done))['tests']") == [shape, shape]
        guesses = "t = state.tests; t['passed'], t.errors, t.failures, t.failed_names"
        assert value(session, guesses) == [1, 1, [NAME], [NAME]]
        assert value(session, "sh('echo passed').tests") is None
