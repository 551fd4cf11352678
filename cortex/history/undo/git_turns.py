"""What some turns did to one git directory, and what it holds now. The plan of their undo is made from this."""

import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cortex.history import git_state
from cortex.history.git_state import GitState, common
from cortex.history.net_changes import combine
from cortex.history.store import HistoryStore
from cortex.store.changes import Change, Version


class Step(NamedTuple):
    """One turn, with the states before and after it."""

    turn: int
    old: GitState
    new: GitState


class GitTurns:
    """`changes` are those of one git directory, each with its turn, oldest first. Methods raise StoreError."""

    def __init__(self, store: HistoryStore, changes: Sequence[tuple[int, Change]]) -> None:
        self.store, self.path = store, changes[0][1].path
        self.is_shared = any(change.shared for _, change in changes)
        versions = [side for _, change in changes for side in (change.old, change.new)]
        *states, self.now = git_state.load(store, self.path, [*versions, store.versions.observe(self.path).version])
        self.steps = [Step(turn, *states[2 * at : 2 * at + 2]) for at, (turn, _) in enumerate(changes)]
        self.left = states[-1]  # as the last turn left it
        found = [(step.turn, git_state.compare(step.old, step.new)) for step in self.steps]
        self.items = {change.path: item for _, changed in found for change, item in changed.items()}
        self.net = combine(found)

    def before(self, path: str) -> GitState:
        """The state before the first turn that changed an item, or else before the first turn."""
        first = self.net.turns.get(path, [0])[0]
        return next(step.old for step in self.steps if step.turn >= first)

    def commit_after(self, prefix: str, state: GitState, changes: Mapping[str, Change]) -> bytes:
        """The commit that a worktree will have checked out if these changes are taken back from `state`."""
        head = f"{prefix}HEAD"
        named_in = self.before(head) if head in changes else state
        if not (branch := named_in.branch(prefix)):
            return named_in.commit(prefix)
        if branch in changes:
            return changes[branch].old.content
        return state.ref(common(prefix), branch.removeprefix(common(prefix)))

    def commits(self, prefix: str, tip: bytes, known: Sequence[bytes]) -> list[str]:
        """The id and subject of each commit that `tip` reaches and the known ids do not, newest first."""
        revisions = b"".join([tip + b"\n", *(b"^%s\n" % id_ for id_ in set(known) if id_.isalnum())])
        arguments = ("rev-list", "--ignore-missing", "--oneline", "--stdin")
        listed = self.git(prefix, *arguments, given=revisions) if tip.isalnum() else None
        return [line[:70] for line in (listed or b"").decode(errors="replace").splitlines()]

    def git(self, prefix: str, *arguments: str | bytes, given: bytes = b"", index: str = "") -> bytes | None:
        directory = self.store.versions.real(self.path + prefix)
        return self.store.git([f"--git-dir={directory}", *map(os.fsdecode, arguments)], given, index)

    def saved(self, content: bytes) -> Version:
        return Version(stat.S_IFREG | 0o644, self.store.contents.add(content))
