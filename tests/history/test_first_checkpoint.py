"""A project's first checkpoint keeps its own copy of each file, whatever git says, and tells how far it has got."""

import contextlib
import random

from cortex import Session
from cortex.store import contents
from cortex.store.database import Database
from entry_points import SLOW_TO_SCAN, at_terminal
from git_states import shell
from support import make_files, run_git, tree_of


def test_files_that_git_would_not_give_back_are_restored(repo, tmp_path):
    make_files(repo, {"crlf": "a\r\nb\r\n", "filtered": "abc", "hidden": "one", "private": "p", "large": "x" * 70_000})
    make_files(repo, {".gitattributes": "crlf text\nfiltered filter=upper\n"})
    shell(repo, "chmod 600 private; git -c filter.upper.clean='tr a-z A-Z' add .; git commit -qm all; git gc -q")
    shell(repo, "git update-index --assume-unchanged hidden; printf two > hidden")
    before, head = tree_of(repo), run_git(repo, "rev-parse", "HEAD")
    make_files(tmp_path, {"wipe.sh": "chmod -R u+w .; find . -type f -exec truncate -s 0 {} +; rm -rf .git *"})
    with Session(repo) as session:
        assert session.run(f"sh('sh {tmp_path}/wipe.sh').ok").value
        assert session.undo().ok
    assert (tree_of(repo), run_git(repo, "rev-parse", "HEAD")) == (before, head)
    run_git(repo, "fsck")


def test_a_large_batch_is_stored_whole(root):
    chance = random.Random(0)
    sizes = [chance.choice([0, 300, 2047, 2048, 5000, 40_000]) for _ in range(1200)]
    texts = [chance.choice([b"", b"\x78\x01"]) + chance.randbytes(50) * (size // 50) for size in sizes]
    with contextlib.closing(Database(str(root))) as database:
        store = contents.Contents(database)
        for count in (100, len(texts)):  # the second time, some are known
            digests = [store.add(text) for text in texts[:count]]
            store.flush()
        assert [store.read(digest) for digest in digests] == texts
        assert sum(store.sizes({}).values()) < sum(map(len, texts)) * 0.7


def test_a_terminal_shows_the_progress_and_erases_it(root):
    make_files(root, {f"d/{number}": "" for number in range(150)})
    with at_terminal(root, "run", "-c", "sh('touch new')", command=SLOW_TO_SCAN) as terminal:
        terminal.expect(line := "cortex: saving a checkpoint for undo: 150 files so far")
        (root / "seen").touch()
        terminal.expect(f"\r{' ' * len(line)}\r")
        assert terminal.finish() == 0
