"""Read git's state from the snapshot of a git directory, and compare two such states.

Git can hold one state in many ways: `git gc` moves refs into `packed-refs`, and `git status` rewrites the index. So a
state is compared by its items. An item has the path of a file in the git directory, and a value:

    Kind       Paths                                         Its value               An undo
    ref        refs/*                                        the id, loose or packed restores it
    worktree   HEAD, index, MERGE_HEAD, rebase-merge/* ...   the content, or for the restores it
                                                             index what is staged
    setting    config, hooks/*, the stash's log, the rest    the content and mode    restores it
    log        the other logs/*                              the content             puts back lost lines
    object     objects/*, lfs/*                              the content             puts it back, and never deletes it
    minor      directories, locks, ORIG_HEAD, packed-refs .. the content and mode    restores it if it is as it was left

Only the first three kinds are significant: they make a turn worth undoing, and conflict with later changes.

A git directory can hold more of them: `worktrees/NAME` for a linked worktree, and `modules/NAME` for a submodule. Here
each is known by its prefix, such as `modules/lib/`; the outermost has the empty one. Where one keeps its refs and
reflogs in a reftable, those are shown as the files that the older format would have.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from cortex.config.zones import inside
from cortex.history import git_index, reftable, snapshots
from cortex.history.snapshots import Directory
from cortex.history.store import HistoryStore
from cortex.history.versions import NOTHING, is_directory, is_hashed, is_restorable
from cortex.store.changes import Change, Version
from cortex.store.database import StoreError

Kind = Literal["ref", "worktree", "setting", "log", "object", "minor"]

_KINDS: tuple[tuple[Kind, str], ...] = (
    ("minor", r".*\.lock|objects/(.*/)?\.?tmp[-_].*|packed-refs|(ORIG|FETCH)_HEAD|\w+_EDITMSG|gc\.(log|pid)|info/refs"),
    ("minor", r"fsmonitor--daemon.*|rr-cache/.*|MERGE_RR|AUTO_MERGE|lfs/(?!objects/).*"),
    ("setting", r"logs/refs/stash|objects/info/alternates|refs/heads"),
    ("object", r"(objects|lfs|annex/objects)/.*|sharedindex\..*"),
    ("log", r"logs/.*"),
    ("ref", r"refs/.*"),
    ("worktree", r"index|\w*HEAD|(MERGE|SQUASH|BISECT)_\w+|(rebase-merge|rebase-apply|sequencer)/.*"),
)
_SIGNIFICANT = ("ref", "worktree", "setting")
# By the first word of their files' names. A cherry-pick or a rebase has `MERGE_MSG` too, so a merge comes last.
_OPERATIONS = {
    "rebase": "rebase",
    "cherry": "cherry-pick",
    "revert": "revert",
    "sequencer": "cherry-pick or revert",
    "bisect": "bisect",
    "merge": "merge",
    "squash": "merge",
}


class Item(NamedTuple):
    """Where a path lies in a git directory, and what it is."""

    prefix: str  # of the innermost git directory that holds it
    name: str  # the rest of the path
    kind: Kind

    @property
    def is_significant(self) -> bool:
        return self.kind in _SIGNIFICANT


class GitState:
    """A git directory at one moment. `path` is as in a `Change`. Methods raise StoreError if a copy is damaged."""

    def __init__(self, store: HistoryStore, path: str, version: Version) -> None:
        self.path, self._store = path, store
        self.top = store.scanner.load_repository(path, version)
        self._packed: dict[str, dict[str, bytes]] = {}
        self._indexes: dict[Version, git_index.IndexSummary] = {}
        self.stacks: dict[str, reftable.Stack] = {}  # by prefix; see `load`
        self.in_reftables: dict[str, bytes] = {}  # what those hold, as files

    def file(self, path: str) -> Version:
        if path in self.in_reftables:
            return Version(stat.S_IFREG | 0o644, self._store.contents.add(self.in_reftables[path]))
        return (self.top and snapshots.look_up(self.top, path or ".")) or NOTHING

    def read(self, path: str) -> bytes:
        """The content of a file; empty if there is none."""
        if path in self.in_reftables:
            return self.in_reftables[path]
        version = self.file(path)
        if not (version.content and is_restorable(version)):
            return b""
        if not self._store.contents.is_intact(version.content):
            raise StoreError(f"the saved copy of {self.path}{path} is damaged")
        return self._store.contents.read(version.content)

    @cached_property
    def prefixes(self) -> set[str]:
        return set(_prefixes(self.top, "")) if self.top else set()

    def packed_refs(self, prefix: str) -> dict[str, bytes]:
        if prefix not in self._packed:
            self._packed[prefix] = parse_packed_refs(self.read(f"{prefix}packed-refs"))
        return self._packed[prefix]

    def refs(self, prefix: str) -> dict[str, bytes]:
        """Every ref of a repository, by its full name."""
        loose = snapshots.compare(None, self.top and snapshots.subdirectory(self.top, f"{prefix}refs"))
        names = [f"refs/{name}" for name, (_, version) in loose.items() if version and not is_directory(version)]
        names += (path.removeprefix(prefix) for path in self.in_reftables if path.startswith(f"{prefix}refs/"))
        return self.packed_refs(prefix) | {name: self.read(prefix + name).strip() for name in names}

    def ref(self, prefix: str, name: str) -> bytes:
        """An id, or `ref: NAME`; empty if there is no such ref."""
        return self.read(prefix + name).strip() or self.packed_refs(prefix).get(name, b"")

    def branch(self, prefix: str) -> str:
        """The path of the ref that a worktree has checked out; empty if its HEAD is detached."""
        head = os.fsdecode(self.read(f"{prefix}HEAD").strip())
        return common(prefix) + head.removeprefix("ref: ") if head.startswith("ref: ") else ""

    def commit(self, prefix: str) -> bytes:
        """The id of a worktree's commit; empty if it has none."""
        if branch := self.branch(prefix):
            return self.ref(common(prefix), branch.removeprefix(common(prefix)))
        return self.read(f"{prefix}HEAD").strip()

    def index(self, prefix: str, version: Version) -> git_index.IndexSummary:
        """The summary of a saved index of a worktree."""
        if version not in self._indexes:
            is_sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", self.read(f"{common(prefix)}config"))
            data = self._store.contents.read(version.content)
            self._indexes[version] = git_index.summarize(data, 32 if is_sha256 else 20)
        return self._indexes[version]

    def value(self, item: Item) -> Version:
        if item.kind == "ref":
            return Version(stat.S_IFREG, id_) if (id_ := self.ref(item.prefix, item.name)) else NOTHING
        version = self.file(item.prefix + item.name)
        if item.name == "index" and version.content and is_restorable(version):
            return Version(stat.S_IFREG, staged) if (staged := self.index(item.prefix, version).staged) else NOTHING
        return NOTHING if is_directory(version) and item.is_significant else version

    def is_elsewhere(self, prefix: str) -> bool:
        """Whether the files of a worktree lie outside the workspace, so that an undo would not restore them."""
        zones, real = self._store.zones, self._store.versions.real(self.path)
        prefix = prefix[: found.start() + len(found[1])] if (found := re.search("(^|/)modules/", prefix)) else prefix
        if zones.git and os.path.normpath(f"{real}/{prefix}") == zones.git[0]:
            return False
        mark = os.path.join(real, prefix, os.fsdecode(self.read(f"{prefix}gitdir").strip())) if prefix else real
        return not inside(os.path.normpath(mark), zones.root)

    def describe(self, item: Item) -> str:
        """An item in words, such as `branch main` or `the index`."""
        name = item.name.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1)
        if operation := _operation(item):
            name = f"the state of the {operation}"
        elif name.startswith("reftable/"):
            name = "the refs"
        words = {"refs/stash": "the stash", "logs/refs/stash": "the stash", "index": "the index"}
        return self.qualified(item.prefix, words.get(name, name))

    def describe_all(self, values: Iterable[tuple[Item, Version]]) -> list[str]:
        """Items in words, given their new values. Each worktree's operation in progress is named once."""
        words: list[str] = []
        operations: dict[str, list[Item]] = {}
        for item, value in values:
            if _operation(item):
                operations.setdefault(item.prefix, []).append(item)
            else:
                is_deleted = not value.mode and item.name != "index" and not item.name.endswith("refs/stash")
                words.append(self.describe(item) + " (deleted)" * is_deleted)
        order = list(_OPERATIONS.values())
        words += (
            self.describe(min(items, key=lambda one: order.index(_operation(one)))) for items in operations.values()
        )
        return list(dict.fromkeys(words))

    def qualified(self, prefix: str, what: str) -> str:
        """Adds which git directory is meant, unless it is the workspace's own."""
        is_own = self.path + prefix == ".git/" or self._store.versions.real(self.path + prefix) in self._store.zones.git
        return what if is_own else f"{what} in {(self.path + prefix)[:-1]}"


def load(store: HistoryStore, path: str, versions: Sequence[Version]) -> list[GitState]:
    """States of one git directory that are to be compared.

    They come oldest first. A reftable is opened up only if it is in all of them since its git directory was made.
    Otherwise it cannot be changed by adding a table, and counts as its own files.
    """
    states = {version: GitState(store, path, version) for version in versions}
    for prefix in states[versions[-1]].prefixes:
        made = next(at for at, version in enumerate(versions) if prefix in states[version].prefixes)
        stacks = {states[version]: _stack(states[version], prefix) for version in versions[made:]}
        for state, stack in stacks.items():
            if stack and all(stacks.values()):
                state.stacks[prefix] = stack
                state.in_reftables |= {prefix + name: content for name, content in stack.files().items()}
    return [states[version] for version in versions]


def _stack(state: GitState, prefix: str) -> reftable.Stack | None:
    names = os.fsdecode(state.read(prefix + reftable.LIST)).split()
    return reftable.read(state.read(f"{prefix}reftable/{name}") for name in names)


def _operation(item: Item) -> str:
    return _OPERATIONS.get(re.split("[-_/]", item.name)[0].lower(), "") if item.kind == "worktree" else ""


def parse_packed_refs(text: bytes) -> dict[str, bytes]:
    """The ids by name. An undo writes a file of that name, so one that could lead out of `refs` is left out."""
    found = re.findall(rb"(?m)^([0-9a-f]{40,64}) (refs(?:/[^./\0- ][^/\0- ]*)+)$", text)
    return {os.fsdecode(name): id_ for id_, name in found}


def common(prefix: str) -> str:
    """The prefix of the repository that has the refs and objects of a worktree."""
    return re.sub(r"(^|/)worktrees/[^/]+/$", r"\1", prefix)


def locate(path: str, *states: GitState) -> Item:
    """What a path in a git directory is, given the states in which it may exist."""
    prefix = max((one for state in states for one in state.prefixes if path.startswith(one)), key=len, default="")
    name = path.removeprefix(prefix)
    versions = [version for state in states if (version := state.file(path)).mode]
    if versions and all(map(is_directory, versions)) and not any(name in one.packed_refs(prefix) for one in states):
        return Item(prefix, name, "minor")
    return Item(prefix, name, next((kind for kind, pattern in _KINDS if re.fullmatch(pattern, name)), "setting"))


def compare(old: GitState, new: GitState) -> dict[Change, Item]:
    """The items whose values differ, except for the work in worktrees that lie elsewhere."""
    paths = {"" if path == "." else path for path in snapshots.compare(old.top, new.top)}
    for prefix in old.prefixes | new.prefixes:
        if f"{prefix}packed-refs" in paths:
            paths |= {prefix + name for name, _ in old.packed_refs(prefix).items() ^ new.packed_refs(prefix).items()}
    tables = tuple(f"{prefix}reftable/" for prefix in new.stacks)
    paths = {path for path in paths if not path.startswith(tables)}
    paths |= {path for path, _ in old.in_reftables.items() ^ new.in_reftables.items()}
    elsewhere = {
        prefix
        for prefix in old.prefixes & new.prefixes
        if old.read(f"{prefix}HEAD") and new.read(f"{prefix}HEAD") and old.is_elsewhere(prefix)
    }
    their_branches = {new.branch(prefix) for prefix in elsewhere} - {""}
    for prefix in {common(prefix) for prefix in elsewhere}:
        # All worktrees share the stash, but each entry names the branch on which it was made.
        before, after = (state.read(f"{prefix}logs/refs/stash") for state in (old, new))
        named = re.findall(rb"\t(?:WIP on|On) (\S+): ", after.removeprefix(before)) if after.startswith(before) else []
        if named and {f"{prefix}refs/heads/{os.fsdecode(name)}" for name in named} <= their_branches:
            paths -= {f"{prefix}refs/stash", f"{prefix}logs/refs/stash"}
    found = {}
    for path in paths:
        item = locate(path, old, new)
        was, now = old.value(item), new.value(item)
        is_theirs = (item.kind == "worktree" and item.prefix in elsewhere) or (path in their_branches and now.mode)
        if was != now and not is_theirs:
            found[Change(path, was, now)] = item
    return found


class GitChange(NamedTuple):
    """What a turn did to a git directory, in short."""

    items: list[str]  # the paths of the significant items that changed
    words: list[str]  # the same for people
    is_empty: bool  # nothing changed but how the same state is stored
    is_damaged: bool  # a repository has lost its HEAD, or objects that it has not packed anew
    unsaved: list[str]  # the paths of the changed files of which there is no copy
    objects: frozenset[str]  # the paths of the changed objects and packs: all, if the repository is new or deleted

    @property
    def dated_items(self) -> list[str]:
        """Those whose times tell who made the change. An editor refreshes the index, so it counts only if alone."""
        return [item for item in self.items if not item.endswith("index")] or self.items


def summarize(store: HistoryStore, change: Change) -> GitChange:
    old, new = load(store, change.path, [change.old, change.new])
    found = compare(old, new)
    objects = [one for one, item in found.items() if item.kind == "object"]
    dropped = any(one.old.mode for one in objects if is_hashed(one.path))
    is_repacked = any(one.new.mode and one.path.endswith(".pack") for one in objects)
    lost_head = bool(old.read("HEAD")) and not new.read("HEAD")
    significant = sorted(one for one, item in found.items() if item.is_significant)
    if lost_head or not old.top:
        words = [new.qualified("", f"the whole repository ({'deleted' if lost_head else 'new'})")]
    else:
        words = new.describe_all((found[one], one.new) for one in significant)
    return GitChange(
        [one.path for one in significant],
        words,
        not found,
        lost_head or (dropped and not is_repacked),
        sorted(one.path for one in found if not is_restorable(old.file(one.path))),
        frozenset(one.path for one in objects),
    )


def _prefixes(directory: Directory, prefix: str) -> Iterator[str]:
    yield prefix
    pending = [(f"{prefix}{name}/", directory.directories.get(name)) for name in ("modules", "worktrees")]
    while pending:
        path, parent = pending.pop()
        for name, inner in parent.directories.items() if parent else ():
            if inner.names:
                yield from _prefixes(inner, f"{path}{name}/")
            else:  # a part of a submodule's name that has a slash in it
                pending.append((f"{path}{name}/", inner))
