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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cortex.config.zones import inside
from cortex.history import git_state
from cortex.history.git_state import GitState, Item, common
from cortex.history.store import HistoryStore
from cortex.history.undo.git_files import GitFiles
from cortex.history.undo.git_turns import GitTurns, Step
from cortex.history.versions import NOTHING, is_restorable
from cortex.store.changes import Change, Version
from cortex_prompts import abbreviate_list, render

_KEPT = "refs/cortex/undone/"


class GitConflict(NamedTuple):
    """Work in git that an undo would overwrite or disturb."""

    what: str  # in words, such as `the index`
    repository: str  # the path of the git directory
    path: str  # of the item in it that was changed


class GitPlan(NamedTuple):
    """How to take back the changes to a git directory."""

    wanted: dict[str, Version]  # what its files should hold, by their paths in the workspace
    present: dict[str, Version]  # what those hold now
    times: dict[str, int]  # the modification times that restored indexes must get, in seconds
    restored: list[str]  # in words
    conflicts: list[GitConflict]
    remarks: list[str]
    keeps_commits: bool
    is_partial: bool  # the user's choice of paths has left out some of it
    lost: list[str]  # files of which there is no copy


def plan(
    store: HistoryStore,
    changes: Sequence[tuple[int, Change]],
    is_chosen: Callable[[str], bool],
    *,
    commits: bool,
    has_lost_data: bool,
) -> GitPlan:
    """`changes` are those of one git directory, each with its turn, oldest first. Raises StoreError.

    `is_chosen` tells whether to restore an item, given the git directory's path and the item's, joined.
    `has_lost_data` says that the turns deleted files which cannot be restored, so that git may have their only copy.
    """
    return _Planner(GitTurns(store, changes), is_chosen, commits).plan(has_lost_data)


class _Planner:
    def __init__(self, turns: GitTurns, is_chosen: Callable[[str], bool], commits: bool) -> None:
        self._turns, self._commits = turns, commits
        self._left, self._now, self._items = turns.left, turns.now, turns.items
        significant = {path: one for path, one in turns.net.changes.items() if self._items[path].is_significant}
        # The items to restore. Those that are to stay are taken out.
        self._changes = {path: one for path, one in significant.items() if is_chosen(turns.path + path)}
        self._is_partial = len(self._changes) < len(significant)
        self._files = GitFiles(turns)
        self._times: dict[str, int] = {}
        self._remarks: list[str] = []
        self._keeps_commits = False

    def plan(self, has_lost_data: bool) -> GitPlan:
        turns, files = self._turns, self._files
        keeps_repository = self._keep_commits()
        if has_lost_data and any(item.kind == "object" for item in self._items.values()):
            self._keep_stored_files()
        for path in [path for path in self._changes if self._items[path].name == "index"]:
            self._plan_index(self._items[path].prefix)
        conflicts = [*self._conflicts(), *self._leave_what_is_in_use()]
        due = {path: one for path, one in self._changes.items() if self._now.value(self._items[path]) != one.old}
        removed = self._removed_prefixes()
        for path, change in due.items():
            if self._items[path].name.startswith("refs/heads/") and not path.startswith(removed):
                self._name_dropped_commits(self._items[path], change.old.content, due)
        if not (keeps_repository or self._is_partial):
            deleted = {path for path, one in turns.net.changes.items() if not one.new.mode}
            files.restore_logs_and_minor_items(deleted - self._changes.keys())
        files.restore(due)
        for prefix in removed:
            files.remove(prefix)
        files.restore_objects(due, removed)
        files.write_reftables(removed)

        restored = [render("history.git_removed", path=turns.path + prefix) for prefix in removed]
        if not self._now.read("HEAD") and "HEAD" in due:
            restored = [self._now.qualified("", render("history.git_whole"))]
        else:
            described = (
                (self._items[path], one.old) for path, one in sorted(due.items()) if not path.startswith(removed)
            )
            restored += self._now.describe_all(described)
        paths = {path: (turns.path + path).rstrip("/") for path in files.wanted}
        return GitPlan(
            {paths[path]: version for path, version in files.wanted.items() if is_restorable(version)},
            {paths[path]: self._present(path) for path in files.wanted},
            {turns.path + path: seconds for path, seconds in self._times.items()},
            restored,
            conflicts,
            self._remarks,
            self._keeps_commits,
            self._is_partial,
            [paths[path] for path, version in files.wanted.items() if not is_restorable(version)],
        )

    def _present(self, path: str) -> Version:
        if path or self._now.top:
            return self._now.file(path)
        return self._turns.store.versions.observe(
            self._turns.path[:-1]
        ).version  # it may be a file that points elsewhere

    def _keep_commits(self) -> bool:
        """Apply the table above. Returns whether a new repository stays for the sake of its commits."""
        created = {common(prefix) for prefix in self._left.prefixes - self._turns.steps[0].old.prefixes}
        for path, change in sorted(self._changes.items()):
            prefix, name, _ = self._items[path]
            if name.startswith("refs/remotes/") and self._was_pushed(prefix, name):
                del self._changes[path]
            # A repository that the turns made goes as a whole, unless it is the workspace's own.
            if self._commits or (common(prefix) in created and self._turns.path + prefix != ".git/"):
                continue
            if name.startswith("refs/heads/"):
                self._keep_new(path, change.old.content, change.new.content)
            elif name == "HEAD" and not (self._left.branch(prefix) or self._is_mid_rebase(prefix)):
                before = self._turns.before(path)
                old = None if before.branch(prefix) else before.commit(prefix)
                self._keep_new(path, old, self._left.commit(prefix))
        if keeps_repository := "" in created and "HEAD" in self._changes and self._keeps_commits:
            self._changes = {path: one for path, one in self._changes.items() if path == "index"}
        return keeps_repository

    def _keep_new(self, path: str, old: bytes | None, new: bytes) -> None:
        """Let a branch stay if it has only got new commits. `old` is None for a HEAD that has been detached."""
        item = self._items[path]
        if not (made := self._made(item.prefix, new, self._turns.before(path))):
            return
        names = {"commits": abbreviate_list(made, 3), "branch": self._now.describe(item)}
        if old == b"" or (old and self._is_ancestor(item.prefix, old, new)):
            del self._changes[path]
            now = self._now.commit(item.prefix) if item.name == "HEAD" else self._now.value(item).content
            if not self._is_ancestor(item.prefix, new, now):
                return  # the user has since taken them off
            self._remarks.append(render("history.git_commits_stay", **names))
        else:
            self._remarks.append(render("history.git_commits_kept", ref=self._keep_ref(item.prefix, new), **names))
        self._keeps_commits = True

    def _keep_stored_files(self) -> None:
        """Keep what the turns stashed, staged or committed within reach."""
        for path, change in sorted(self._changes.items()):
            item, place = self._items[path], ""
            is_staged = item.name == "index" and self._stages_new_files(item.prefix)
            if is_staged or (item.name in ("refs/stash", "logs/refs/stash") and change.new.mode):
                place = self._now.describe(item)
                del self._changes[path]
            elif item.name.startswith("refs/heads/") and change.new.content.isalnum():
                place = self._keep_ref(item.prefix, change.new.content)
            if place and (remark := render("history.git_may_hold", place=place)) not in self._remarks:
                self._remarks.append(remark)

    def _stages_new_files(self, prefix: str) -> bool:
        """Whether the index has files that HEAD has not, outside a merge or the like."""
        arguments = ("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD")
        items = (self._items[path] for path in self._changes)
        is_plain = all(one.name == "index" for one in items if (one.prefix, one.kind) == (prefix, "worktree"))
        return is_plain and bool(self._turns.git(prefix, *arguments))

    def _keep_ref(self, prefix: str, id_: bytes) -> str:
        name = _KEPT + id_[:12].decode()
        self._files.wanted[common(prefix) + name] = self._turns.saved(id_ + b"\n")
        return name

    def _made(self, prefix: str, tip: bytes, before: GitState) -> list[str]:
        """The commits up to `tip` that were neither there before, nor fetched."""
        repository, visited = common(prefix), re.findall(rb"[0-9a-f]{40,64}", before.read(f"{prefix}logs/HEAD"))
        known = [before.commit(prefix), *before.refs(repository).values(), *visited]
        for name, id_ in self._left.refs(repository).items():
            if name.startswith("refs/remotes/") and not self._was_pushed(repository, name):
                known.append(id_)
        return self._turns.commits(prefix, tip, known)

    def _name_dropped_commits(self, branch: Item, old: bytes, due: Mapping[str, Change]) -> None:
        """Say which commits a branch loses that no other branch has, and whether they were pushed."""
        prefix, tip = branch.prefix, self._now.value(branch).content
        if not tip.isalnum() or prefix + _KEPT + tip[:12].decode() in self._files.wanted:
            return
        if old and (not old.isalnum() or self._turns.git(prefix, "cat-file", "-e", old) is None):
            return  # git cannot compare with a commit that is only now being put back
        staying = [(name, id_) for name, id_ in self._now.refs(prefix).items() if prefix + name not in due]
        staying += [(path.removeprefix(prefix), one.old.content) for path, one in due.items() if one.old.content]
        local, remote = (
            [id_ for name, id_ in staying if name.startswith(f"refs/{kind}/")] for kind in ("heads", "remotes")
        )
        if dropped := self._turns.commits(prefix, tip, [old, *local]):
            is_pushed = remote and self._turns.commits(prefix, tip, [old, *local, *remote]) != dropped
            section = "history.git_dropped_pushed" if is_pushed else "history.git_dropped"
            self._remarks.append(
                render(section, branch=self._now.describe(branch), commits=abbreviate_list(dropped, 5))
            )

    def _is_ancestor(self, prefix: str, old: bytes, new: bytes) -> bool:
        is_askable = old.isalnum() and new.isalnum()
        return old == new or (is_askable and self._turns.git(prefix, "merge-base", old, new) == old + b"\n")

    def _was_pushed(self, prefix: str, name: str) -> bool:
        log = f"{prefix}logs/{name}"
        return b"\tupdate by push" in self._left.read(log).removeprefix(self._turns.before(log).read(log))

    def _is_mid_rebase(self, prefix: str) -> bool:
        return any(self._left.file(prefix + name).mode for name in ("rebase-merge", "rebase-apply"))

    def _plan_index(self, prefix: str) -> None:
        """The index gets what was staged before. If HEAD will be at another commit, what that changed is added."""
        path = f"{prefix}index"
        before, item = self._turns.before(path), self._items[path]
        earlier = self._turns.commit_after(prefix, self._left, self._turns.net.changes)
        # Whether the index must change at all is judged without the user's later work, which may then be a conflict.
        for state in (self._left, self._now):
            version, commit = before.file(path), self._turns.commit_after(prefix, state, self._changes)
            if commit and commit != earlier and is_restorable(version):
                version = self._carried(prefix, before, earlier, commit) or version
            summary = before.index(prefix, version) if version.content and is_restorable(version) else None
            staged = Version(stat.S_IFREG, summary.staged) if summary and summary.staged else NOTHING
            if state is self._left and staged == state.value(item):
                del self._changes[path]
                return
        self._changes[path] = self._changes[path]._replace(old=staged)
        if staged != self._now.value(item):
            self._files.wanted[path] = version
            self._times[path] = _index_time(summary.times if summary else ())

    def _carried(self, prefix: str, before: GitState, earlier: bytes, commit: bytes) -> Version | None:
        """The earlier index, with the entries that differ between the earlier commit and this one replaced."""
        old = earlier or (self._turns.git(prefix, "hash-object", "-t", "tree", "--stdin") or b"").strip()
        if (listed := self._turns.git(prefix, "diff-tree", "-r", "-z", "--no-renames", old, commit)) is None:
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
            if self._turns.git(prefix, *arguments, given=given, index=index) is None:
                return None
            saved = self._turns.store.versions.observe(os.path.realpath(index)).version
            return Version(version.mode or stat.S_IFREG | 0o644, saved.content) if saved.mode > 0 else NOTHING

    def _conflicts(self) -> Iterator[GitConflict]:
        """What others changed, between the turns or since, of the items to restore and of their worktrees.

        HEAD, its branch, the index and an operation in progress only make sense together. For example, once the user
        has committed what a turn staged, putting the old index back would stage the reverse of that commit.
        """
        since = {path: self._turns.net.turns[path][0] for path in self._changes}
        worktrees: dict[str, int] = {}
        for path, turn in sorted(since.items(), key=lambda pair: pair[1]):
            for prefix in self._left.prefixes:
                item = self._items[path]
                if (item.kind == "worktree" and item.prefix == prefix) or path == self._left.branch(prefix):
                    worktrees.setdefault(prefix, turn)
        removed = self._removed_prefixes()
        for step, later in pairwise([*self._turns.steps, Step(0, self._now, self._now)]):
            watched = {prefix for prefix, turn in worktrees.items() if turn <= step.turn}
            branches = {step.new.branch(prefix) for prefix in watched}
            for change, item in git_state.compare(step.new, later.old).items():
                path = change.path
                if path in since and since[path] <= step.turn:
                    is_conflict = change.new != self._changes[path].old
                else:
                    in_worktree = (item.kind == "worktree" and item.prefix in watched) or path in branches
                    is_conflict = in_worktree or (item.is_significant and path.startswith(removed) and not later.turn)
                if is_conflict:
                    yield self._conflict(item)
        if self._turns.is_shared:
            yield from (self._conflict(self._items[path]) for path in self._changes)
        for prefix in worktrees:
            if self._now.file(lock := f"{prefix}index.lock").mode and not self._left.file(lock).mode:
                yield GitConflict(self._now.qualified(prefix, render("history.git_locked")), self._turns.path, lock)

    def _leave_what_is_in_use(self) -> Iterator[GitConflict]:
        """Take out the refs that even a forced undo must not restore, since that would break the repository."""
        checked_out = {
            self._now.branch(prefix): f"{prefix}HEAD"
            for prefix in self._now.prefixes
            if f"{prefix}HEAD" not in self._changes and self._now.branch(prefix) != self._left.branch(prefix)
        }
        staying: dict[str, list[str]] = {}  # the refs of each repository that the undo does not change
        for path, change in list(self._changes.items()):
            item = self._items[path]
            if item.kind != "ref" or (now := self._now.value(item)) == change.old:
                continue
            cause, section = checked_out.get(path, "") if now.mode else "", "history.git_checked_out"
            if not now.mode:  # a name cannot be both a ref and a directory of refs
                if item.prefix not in staying:
                    refs = (item.prefix + name for name, id_ in self._now.refs(item.prefix).items() if id_.isalnum())
                    staying[item.prefix] = [ref for ref in refs if ref not in self._changes]
                clashes = (ref for ref in staying[item.prefix] if inside(ref, path) or inside(path, ref))
                cause, section = next(clashes, ""), "history.git_name_taken"
            if cause:
                del self._changes[path]
                what = render(section, what=self._now.describe(item), other=cause)
                self._remarks.append(render("history.git_left", what=what))
                yield GitConflict(what, self._turns.path, cause)

    def _conflict(self, item: Item) -> GitConflict:
        return GitConflict(self._now.describe(item), self._turns.path, item.prefix + item.name)

    def _removed_prefixes(self) -> tuple[str, ...]:
        """The git directories that the turns made, and that are to go."""
        heads = {self._items[path].prefix for path in self._changes if self._items[path].name == "HEAD"}
        return tuple(sorted(one for one in heads if one not in self._turns.before(f"{one}HEAD").prefixes))


def _index_time(cached: Iterable[int]) -> int:
    """The modification time for a restored index.

    Git rereads a file whose cached time is not older than the index, since it may have changed again in that second.
    With the present time, it would take such a file for unchanged.
    """
    return max((seconds for seconds in cached if 0 < seconds <= time.time()), default=int(time.time()))
