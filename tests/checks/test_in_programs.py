"""`sh(...).tests`, as a program uses it."""

from cortex import Session
from support import make_files, value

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


def test_the_messages_of_loose_assertions_in_node_keep_each_value_with_its_label(session, root):
    tests = """const {test} = require('node:test'), assert = require('node:assert')
test('text', () => assert.equal('2', '1'))
test('lines', () => assert.equal('a\\nb', 'a\\nc'))
test('same', () => assert.notEqual(1, 1))
test('throws', () => assert.doesNotThrow(() => { throw new RangeError('too far') }))
"""
    make_files(root, {"a.test.js": tests})
    code = "[problem.message for problem in sh('node --test --test-reporter=tap').tests.problems]"
    text, lines, same, throws = value(session, code)
    assert same == "AssertionError: 1 != 1"
    assert text == "AssertionError: not equal\nexpected: '1'\nactual: '2'"
    assert lines.endswith("(- expected, + actual)\n a\n-c\n+b")
    assert "too far" in throws and "actual:" not in throws


def test_a_digest_leaves_out_the_notices_of_npm(session, root):
    (root / "test_cart.py").write_text(SAMPLE)
    notices = "echo npm notice; echo npm notice New minor version of npm available; echo the database is down"
    text = session.run(f"sh(sys.executable + ' -m unittest; {notices}')").text
    assert "the database is down" in text and "npm notice" not in text
