"""Plan the undo of what turns did to one git directory. `git_state.py` says what becomes of each kind of item.

The plan is a set of files to write, as for the rest of the workspace. Git is only asked questions, inside the sandbox,
because a repository's hooks and settings can run programs.

Commits that the turns made stay, unless the user asks otherwise:

    A branch, or a detached HEAD,                    By default                              With `commits`
    got new commits on top of its old one            stays, and the index follows it         goes back
    was rewritten, as by an amend or a rebase        goes back; `refs/cortex/undone/ID`      goes back
                                                     keeps the new commits
    was moved to commits that were there or fetched  goes back                               goes back

A remote-tracking branch that a push moved always stays, since the push does.
"""

import os
import re
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cortex.history import git_state, snapshots
from cortex.history.git_state import GitState, Item, common
from cortex.history.net_changes import combine
from cortex.history.store import HistoryStore
from cortex.history.versions import NOTHING, is_hashed, is_restorable
from cortex.store.changes import Change, Version
from cortex_prompts import abbreviate_list, render

_FILE = stat.S_IFREG | 0o644
_KEPT = "refs/cortex/undone/"
_OPERATIONS = {
    "MERGE": "merge",
    "SQUASH": "merge",
    "CHERRY": "cherry-pick",
    "REVERT": "revert",
    "REBASE": "rebase",
    "rebase": "rebase",
    "sequencer": "cherry-pick or revert",
    "BISECT": "bisect",
}


class GitConflict(NamedTuple):
    """Work in git that an undo would overwrite or disturb."""

    what: str  # in words, such as `the index`
    repository: str  # the path of the git directory
    path: str  # of the item in it


class GitPlan(NamedTuple):
    """How to take back the changes to a git directory."""

    wanted: dict[str, Version]  # what its files should hold, by their paths in the workspace
    present: dict[str, Version]  # what those hold now
    times: dict[str, int]  # the modification times that restored indexes must get, in seconds
    restored: list[str]  # in words
    conflicts: list[GitConflict]
    remarks: list[str]  # about commits
    lost: list[str]  # files of which there is no copy


class _Step(NamedTuple):
    turn: int
    old: GitState
    new: GitState


def plan(store: HistoryStore, changes: Sequence[tuple[int, Change]], *, commits: bool) -> GitPlan:
    """`changes` are those of one git directory, each with its turn, oldest first. Raises StoreError."""
    return _Planner(store, changes, commits).plan()


class _Planner:
    def __init__(self, store: HistoryStore, changes: Sequence[tuple[int, Change]], commits: bool) -> None:
        self._store, self._commits, self._path = store, commits, changes[0][1].path
        self._steps = [
            _Step(turn, GitState(store, self._path, one.old), GitState(store, self._path, one.new))
            for turn, one in changes
        ]
        self._recorded = [change for _, change in changes]
        self._left = self._steps[-1].new
        self._now = GitState(store, self._path, store.versions.observe(self._path).version)
        found = [(step.turn, git_state.compare(step.old, step.new)) for step in self._steps]
        self._items = {change.path: item for _, changed in found for change, item in changed.items()}
        self._net = combine(found)
        # The significant items to restore. Those that stay are taken out.
        self._changes = {path: one for path, one in self._net.changes.items() if self._items[path].is_significant}
        self._files: dict[str, Version] = {}
        self._times: dict[str, int] = {}
        self._remarks: list[str] = []
        self._keeps_repository = False  # a new one, for the sake of its commits

    def plan(self) -> GitPlan:
        self._keep_commits()
        for path in [path for path in self._changes if self._items[path].name == "index"]:
            self._plan_index(self._items[path].prefix)
        conflicts = list(self._conflicts())
        if any(change.shared for change in self._recorded) and self._changes:
            conflicts += [GitConflict(self._described(self._items[path]), self._path, path) for path in self._changes]
        due = [path for path, change in self._changes.items() if self._now.value(self._items[path]) != change.old]
        if not self._keeps_repository:
            self._plan_logs_and_minor_items()
        self._plan_refs([path for path in due if self._items[path].kind == "ref"])
        for path in due:
            if self._items[path].kind != "ref":
                self._files.setdefault(path, self._before(path).file(path))
        self._log_moves()
        removed = self._plan_removals()
        self._plan_objects(due, removed)
        restored = [render("history.git_removed", path=self._path + prefix) for prefix in removed]
        if not self._now.read("HEAD") and "HEAD" in due:
            restored = [self._named("", render("history.git_whole"))]
        else:
            restored += [self._described(self._items[path]) for path in sorted(due) if not path.startswith(removed)]
        wanted = {(self._path + path).rstrip("/"): version for path, version in self._files.items()}
        lost = [path for path, version in wanted.items() if not is_restorable(version)]
        return GitPlan(
            {path: version for path, version in wanted.items() if is_restorable(version)},
            {(self._path + path).rstrip("/"): self._present(path) for path in self._files},
            {self._path + path: seconds for path, seconds in self._times.items()},
            list(dict.fromkeys(restored)),
            conflicts,
            self._remarks,
            lost,
        )

    def _present(self, path: str) -> Version:
        if path or self._now.top:
            return self._now.file(path)
        return self._store.versions.observe(self._path.rstrip("/")).version  # it may be a file that points elsewhere

    def _before(self, *paths: str) -> GitState:
        """The state before the first turn that changed one of these items."""
        first = min((self._net.turns[path][0] for path in paths if path in self._net.turns), default=0)
        return next(step.old for step in self._steps if step.turn >= first)

    def _keep_commits(self) -> None:
        """Apply the table above."""
        created = {common(prefix) for prefix in self._left.prefixes - self._steps[0].old.prefixes}
        for path, change in sorted(self._changes.items()):
            prefix, name, kind = self._items[path]
            if name.startswith("refs/remotes/") and self._was_pushed(prefix, name):
                del self._changes[path]
            # A repository that the turns made goes as a whole, unless it is the workspace's own.
            if self._commits or (common(prefix) in created and prefix + self._path != ".git/"):
                continue
            if name.startswith("reftable/") and self._added_objects(prefix):
                # This format has all refs in the same files, so they can only go back together.
                del self._changes[path]
                self._changes.pop(f"{prefix}index", None)
                self._remarks = [render("history.git_reftable")]
            elif kind == "ref" and name.startswith("refs/heads/"):
                self._keep_new(path, change.old.content, change.new.content)
            elif name == "HEAD" and not (self._left.branch(prefix) or self._is_mid_rebase(prefix)):
                before = self._before(path)
                self._keep_new(
                    path, None if before.branch(prefix) else before.commit(prefix), self._left.commit(prefix)
                )
        if "" in created and "HEAD" in self._changes and self._remarks:
            # Commits cannot stay without their repository.
            self._changes = {path: one for path, one in self._changes.items() if path == "index"}
            self._keeps_repository = True

    def _keep_new(self, path: str, old: bytes | None, new: bytes) -> None:
        """Let a branch stay if it has only got new commits. `old` is None for a HEAD that has been detached."""
        item = self._items[path]
        if not (made := self._made(item.prefix, new, self._before(path))):
            return
        names = {"commits": abbreviate_list(made, 3), "branch": self._described(item)}
        is_on_top = old == b"" or (old and self._git(item.prefix, "merge-base", old, new) == old + b"\n")
        if is_on_top:
            del self._changes[path]
            self._remarks.append(render("history.git_commits_stay", **names))
        else:
            kept = _KEPT + new[:12].decode()
            self._files[common(item.prefix) + kept] = self._saved(new + b"\n")
            self._remarks.append(render("history.git_commits_kept", ref=kept, **names))

    def _made(self, prefix: str, tip: bytes, before: GitState) -> list[str]:
        """The id and subject of each commit up to `tip` that was neither there before, nor fetched."""
        repository = common(prefix)
        known = {*before.refs(repository).values(), *re.findall(rb"[0-9a-f]{40,64}", before.read(f"{prefix}logs/HEAD"))}
        for name, id_ in self._left.refs(repository).items():
            if name.startswith("refs/remotes/") and not self._was_pushed(repository, name):
                known.add(id_)
        known.add(before.commit(prefix))
        revisions = b"".join([tip + b"\n", *(b"^%s\n" % id_ for id_ in known if id_.isalnum())])
        arguments = ("rev-list", "--ignore-missing", "--oneline", "--stdin")
        listed = self._git(prefix, *arguments, given=revisions) if tip.isalnum() else None
        return [line[:70] for line in (listed or b"").decode(errors="replace").splitlines()]

    def _was_pushed(self, prefix: str, name: str) -> bool:
        log = f"{prefix}logs/{name}"
        return b"\tupdate by push" in self._left.read(log).removeprefix(self._before(log).read(log))

    def _added_objects(self, prefix: str) -> bool:
        return any(item.kind == "object" and item.prefix == common(prefix) for item in self._items.values())

    def _is_mid_rebase(self, prefix: str) -> bool:
        return any(self._left.file(prefix + name).mode for name in ("rebase-merge", "rebase-apply"))

    def _commit_after(self, prefix: str, state: GitState, changes: Mapping[str, Change]) -> bytes:
        """The commit that a worktree will have checked out if these changes are taken back from `state`."""
        head = f"{prefix}HEAD"
        named_in = self._before(head) if head in changes else state
        if not (branch := named_in.branch(prefix)):
            return named_in.commit(prefix)
        if branch in changes:
            return changes[branch].old.content
        return state.ref(common(prefix), branch.removeprefix(common(prefix)))

    def _plan_index(self, prefix: str) -> None:
        """The index gets what was staged before. If HEAD will be at another commit, what that changed is added."""
        path = f"{prefix}index"
        before, item = self._before(path), self._items[path]
        earlier = self._commit_after(prefix, self._left, self._net.changes)
        # Whether the index must change at all is judged without the user's later work, which may then be a conflict.
        for state in (self._left, self._now):
            version, commit = before.file(path), self._commit_after(prefix, state, self._changes)
            if commit and commit != earlier and is_restorable(version):
                version = self._carried(prefix, before, earlier, commit) or version
            summary = before.index(prefix, version) if version.content and is_restorable(version) else None
            staged = Version(stat.S_IFREG, summary.staged) if summary and summary.staged else NOTHING
            if state is self._left and staged == state.value(item):
                del self._changes[path]
                return
        self._changes[path] = self._changes[path]._replace(old=staged)
        if staged != self._now.value(item):
            self._files[path] = version
            self._times[path] = _index_time(summary.times if summary else ())

    def _carried(self, prefix: str, before: GitState, earlier: bytes, commit: bytes) -> Version | None:
        """The earlier index, with the entries that differ between the earlier commit and this one replaced."""
        old = earlier or (self._git(prefix, "hash-object", "-t", "tree", "--stdin") or b"").strip()
        if (listed := self._git(prefix, "diff-tree", "-r", "-z", "--no-renames", old, commit)) is None:
            return None
        entries = re.findall(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]+)\0", listed)
        with tempfile.TemporaryDirectory(prefix="cortex-") as directory:
            index, version = f"{directory}/index", before.file(f"{prefix}index")
            if version.mode:
                with open(index, "wb") as file:
                    file.write(before.read(f"{prefix}index"))
                os.utime(index, (seconds := _index_time(before.index(prefix, version).times), seconds))
            given = b"".join(b"%s %s\t%s\0" % entry for entry in entries)
            arguments = ("update-index", "--no-split-index", "-z", "--index-info")
            if self._git(prefix, *arguments, given=given, index=index) is None:
                return None
            saved = self._store.versions.observe(os.path.realpath(index)).version
            return Version(version.mode or _FILE, saved.content) if saved.mode > 0 else NOTHING

    def _conflicts(self) -> Iterator[GitConflict]:
        """What others changed, between the turns or since, of the items to restore and of their worktrees.

        HEAD, its branch, the index and an operation in progress only make sense together. For example, once the user
        has committed what a turn staged, putting the old index back would stage the reverse of that commit.
        """
        since = {path: self._net.turns[path][0] for path in self._changes}
        worktrees: dict[str, int] = {}
        for path, turn in sorted(since.items(), key=lambda pair: pair[1]):
            for prefix in self._left.prefixes:
                item = self._items[path]
                if (item.kind == "worktree" and item.prefix == prefix) or path == self._left.branch(prefix):
                    worktrees.setdefault(prefix, turn)
        removed = tuple(self._removed_prefixes())
        for step, later in pairwise([*self._steps, _Step(0, self._now, self._now)]):
            watched = {prefix for prefix, turn in worktrees.items() if turn <= step.turn}
            branches = {step.new.branch(prefix) for prefix in watched}
            for change, item in git_state.compare(step.new, later.old).items():
                path = change.path
                if path in since and since[path] <= step.turn:
                    is_conflict = change.new != self._changes[path].old
                elif item.is_significant:
                    in_worktree = (item.kind == "worktree" and item.prefix in watched) or path in branches
                    is_conflict = in_worktree or (path.startswith(removed) and not later.turn)
                else:  # a git command that is running now holds this lock
                    is_conflict = item.name == "index.lock" and item.prefix in watched and not later.turn
                    is_conflict = is_conflict and bool(change.new.mode)
                if is_conflict:
                    yield GitConflict(self._described(item), self._path, path)

    def _plan_logs_and_minor_items(self) -> None:
        for path, change in self._net.changes.items():
            item, now = self._items[path], self._now.file(path)
            # A ref is restored as a loose file, so `packed-refs` only comes back if it is gone. A lock never does.
            stays = now.mode if item.name == "packed-refs" else path.endswith(".lock") and change.old.mode
            if item.kind == "log" and change.old.mode:
                self._plan_log(path)
            elif item.kind == "minor" and now == change.new and not stays:
                self._files[path] = change.old

    def _plan_objects(self, due: list[str], removed: tuple[str, ...]) -> None:
        """Put back the objects that the turns deleted, and those that the old state needs, whoever deleted them."""
        deleted = [
            path for path, one in self._net.changes.items() if self._items[path].kind == "object" and one.old.mode
        ]
        is_whole = not self._now.read("HEAD")
        for state in dict.fromkeys(map(self._before, (*due, *deleted))):
            for path, (old, now) in snapshots.compare(state.top, self._now.top).items():
                is_needed = old != now and not path.startswith(removed) and (is_whole or is_hashed(path))
                if is_needed and old.content and git_state.locate(path, state).kind == "object":
                    self._files.setdefault(path, old)

    def _plan_log(self, path: str) -> None:
        old, now = self._before(path).read(path), self._now.read(path)
        if not now.startswith(old) or not self._now.file(path).mode:
            lines = dict.fromkeys([*old.splitlines(keepends=True), *now.splitlines(keepends=True)])
            self._files[path] = self._saved(b"".join(lines) if now else old)

    def _plan_refs(self, paths: list[str]) -> None:
        for prefix in {self._items[path].prefix for path in paths}:
            text = self._planned(f"{prefix}packed-refs")
            packed, unwanted = git_state.parse_packed_refs(text), set()
            for path in (path for path in paths if self._items[path].prefix == prefix):
                name, id_ = self._items[path].name, self._changes[path].old.content
                if not id_:
                    self._files[path] = self._files[f"{prefix}logs/{name}"] = NOTHING
                    unwanted |= {os.fsencode(name)} if name in packed else set()
                elif id_ != packed.get(name) or self._now.file(path).mode:
                    self._files[path] = self._saved(id_ + b"\n")
            if unwanted:  # the line of an annotated tag is followed by one for its commit
                entries = re.finditer(rb"(?m)^\S+ (.+)\n(\^\w+\n)?", text)
                rest = b"".join(entry[0] for entry in entries if entry[1] not in unwanted)
                self._files[f"{prefix}packed-refs"] = self._saved(rest)

    def _log_moves(self) -> None:
        """Add a line to the reflog of each HEAD and branch that moves, so that the commit it leaves can be found."""
        moves = [
            (f"{prefix}logs/HEAD", self._now.commit(prefix), self._commit_after(prefix, self._now, self._changes))
            for prefix in self._now.prefixes
        ]
        for path, change in self._changes.items():
            if (item := self._items[path]).name.startswith("refs/heads/"):
                moves.append((f"{item.prefix}logs/{item.name}", self._now.value(item).content, change.old.content))
        for log, old, new in moves:
            if old != new and old.isalnum() and new.isalnum() and self._now.file(log).mode:
                line = b"%s %s Cortex <cortex@localhost> %d +0000\tcortex: undo\n" % (old, new, time.time())
                self._files[log] = self._saved(self._planned(log) + line)

    def _removed_prefixes(self) -> list[str]:
        """The git directories that the turns made, and that are to go."""
        heads = {self._items[path].prefix for path in self._changes if self._items[path].name == "HEAD"}
        return sorted(prefix for prefix in heads if prefix not in self._before(f"{prefix}HEAD").prefixes)

    def _plan_removals(self) -> tuple[str, ...]:
        removed = tuple(self._removed_prefixes())
        for prefix in removed:
            if top := self._now.top and snapshots.subdirectory(self._now.top, prefix):
                self._files |= {prefix + path: NOTHING for path in snapshots.compare(None, top)}
                self._files[prefix.rstrip("/")] = NOTHING
        return removed

    def _planned(self, path: str) -> bytes:
        if path not in self._files:
            return self._now.read(path)
        return self._store.contents.read(self._files[path].content) if self._files[path].content else b""

    def _saved(self, content: bytes) -> Version:
        return Version(_FILE, self._store.contents.add(content))

    def _git(self, prefix: str, *arguments: str | bytes, given: bytes = b"", index: str = "") -> bytes | None:
        directory = self._store.versions.real(self._path + prefix)
        return self._store.git([f"--git-dir={directory}", *map(os.fsdecode, arguments)], given, index)

    def _described(self, item: Item) -> str:
        name, start = item.name, re.split("[-_/]", item.name)[0]
        if name in ("refs/stash", "logs/refs/stash"):
            name = "the stash"
        elif name == "index":
            name = "the index"
        elif item.kind == "worktree" and start in _OPERATIONS:
            name = f"the state of the {_OPERATIONS[start]}"
        elif start == "reftable":
            name = "the refs"
        return self._named(item.prefix, name.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1))

    def _named(self, prefix: str, what: str) -> str:
        """Adds which git directory is meant, unless it is the workspace's own."""
        real, own = self._store.versions.real(self._path + prefix), self._store.zones.git
        return what if self._path + prefix == ".git/" or real in own else f"{what} in {(self._path + prefix)[:-1]}"


def _index_time(cached: Iterable[int]) -> int:
    """The modification time for a restored index.

    Git rereads a file whose cached time is not older than the index, since it may have changed again in that second.
    With the present time, it would take such a file for unchanged.
    """
    return max((seconds for seconds in cached if 0 < seconds <= time.time()), default=int(time.time()))
