import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.history.diffs import Matcher
from support import make_files, tree_of

NAMES = ["a", "b", "c d", "d", "d/a", "d/e", "d/e/f", "g", "g/é"]
STEPS = [
    "write({p!r}, {t!r})",
    "fs.append({p!r}, {t!r})",
    "fs.remove({p!r}, recursive=True)",
    "fs.move({p!r}, {q!r})",
    "fs.copy({p!r}, {q!r})",
    "fs.mkdir({p!r})",
    "Path({p!r}).write_bytes({t!r}.encode())",
    "os.chmod({p!r}, 0o{m})",
    "os.symlink({q!r}, {p!r})",
    "os.link({q!r}, {p!r})",
    "os.rename({p!r}, {q!r})",
    "shutil.rmtree({p!r})",
    "shutil.move({p!r}, {q!r})",
    "sh(\"echo {m} >> '{p}'\")",
    "sh(['rm', '-r', {p!r}])",
    "sh(['mv', {p!r}, {q!r}])",
    "sh(['cp', '-a', {p!r}, {q!r}])",
    "sh(['mkdir', '-p', {p!r}])",
    "sh(['chmod', '{m}', {p!r}])",
    "sh(['ln', '-sfn', {q!r}, {p!r}])",
]


def program(chance):
    def step():
        values = {"p": chance.choice(NAMES), "q": chance.choice(NAMES), "m": chance.choice(["700", "755", "711"])}
        code = chance.choice(STEPS).format(t=chance.choice(["", "x\r\n", "y\n" * 50]), **values)
        return f"with contextlib.suppress(OSError): {code}"

    lines = [step() for _ in range(chance.randint(1, 10))]
    if chance.random() < 0.4:
        block = ["with transaction() as t:", *(f"    {step()}" for _ in range(4)), "    t.rollback()"]
        lines.insert(chance.randrange(len(lines)), "\n".join(block))
    return "import contextlib, shutil\n" + "\n".join(lines)


@pytest.mark.parametrize("seed", range(12))
def test_any_turns_can_be_undone_and_redone(session, root, seed):
    chance = random.Random(seed)
    make_files(root, {"a": "1\n", "d/a": "2\r\n", "d/e/f": "3", "c d": "4"})
    trees, turns = [tree_of(root)], []
    for _ in range(6):
        result = session.run(program(chance))
        assert result.ok, result.text
        if tree_of(root) != trees[-1]:
            trees.append(tree_of(root))
            turns.append(result.turn)
    undos = []
    for turn, tree in zip(reversed(turns), reversed(trees[:-1]), strict=True):
        undos.append(session.undo(turn))
        assert tree_of(root) == tree, undos[-1].text
    for undone, tree in zip(reversed(undos), trees[1:], strict=True):
        session.undo(undone.turn)
        assert tree_of(root) == tree


LINES = st.lists(st.sampled_from([bytes([letter]) for letter in b"abcdefghijkl"]), max_size=30)


@given(LINES, LINES)
def test_matched_lines_turn_the_old_text_into_the_new(old, new):
    steps = Matcher(old, new).get_opcodes()
    assert [line for tag, a, x, b, y in steps for line in (old[a:x] if tag == "equal" else new[b:y])] == new
    assert [line for _, a, x, _, _ in steps for line in old[a:x]] == old


@given(LINES.filter(bool))
def test_equal_texts_are_one_block(lines):
    assert Matcher(lines, lines).get_opcodes() == [("equal", 0, len(lines), 0, len(lines))]


def matched(old, new):
    return sum(block.size for block in Matcher(old, new).get_matching_blocks())


def test_every_unique_line_that_stays_is_matched_in_a_long_text():
    old = [b"%d" % number for number in range(5000)]
    new = [b"first", *(line if number % 7 else b"edited" for number, line in enumerate(old) if number % 11), b"last"]
    assert matched(old, new) == len(set(old) & set(new))


def test_a_moved_line_does_not_displace_the_rest():
    old = [b"%d" % number for number in range(1000)]
    assert matched(old, [*old[1:], old[0]]) == 999


def test_repeated_lines_are_matched_in_a_short_gap_and_when_edited_in_place():
    assert matched([b"x", b"a", b"a", b"y"], [b"p", b"q", b"a", b"a", b"r"]) == 2
    assert matched([b"a", b"b"] * 500, [b"c", *[b"b", b"a"] * 499, b"c"]) == 998
