"""Walks a directory tree, and lists the files that git would not ignore.

Walks are cached. Each one compares the stamp (see `util.files.stamp`) of every directory and ignore file with the
cached one, and rereads only those that changed. Unchanged results stay the same objects, so the layers above can
compare them by identity. In a large tree, `stamps` spares the `stat` of each directory that has not changed.

A directory is always an absolute path with a final slash.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cortex.effects.search.ignores import IgnoreFile, as_latin1
from cortex.effects.search.repository import Repository, RepositoryState, Run, git_directory
from cortex.util.files import all_unchanged, peek, stamp

if TYPE_CHECKING:
    from cortex.effects.search.stamps import DirectoryStamps

_MAX_CACHED_DIRECTORIES = 100_000
FEW_STATS = 48  # so many `stat` calls are quick, and not worth one of the user's few inotify instances


class _Scope(NamedTuple):
    """The ignore rules that apply in one directory."""

    state: RepositoryState
    layers: tuple[tuple[int, IgnoreFile], ...]  # highest precedence first, each with its directory's path length
    in_ignored_directory: bool = False  # if so, only tracked files are listed

    def ignores(self, path: str, name: str, is_directory: bool) -> bool:
        if self.in_ignored_directory:
            return True
        path, name = as_latin1(path), as_latin1(name)
        for start, rules in self.layers:
            if (ignored := rules.ignores(path[start:], name, is_directory)) is not None:
                return ignored
        return False

    def includes_file(self, directory: str, name: str) -> bool:
        """Whether a file is listed: it is not ignored, or git tracks it anyway."""
        return not self.ignores(directory + name, name, False) or self.state.tracks(directory + name, False)

    def for_subdirectory(self, directory: str, name: str) -> "_Scope | None":
        """The scope inside a subdirectory, or None if nothing in it is listed."""
        if not self.ignores(directory + name, name, True):
            return self
        return _Scope(self.state, (), in_ignored_directory=True) if self.state.tracks(directory + name, True) else None


@dataclass(eq=False, slots=True)
class Listing:
    """One directory's entries, without the ignored ones. The object is reused until they change."""

    directory: str
    files: list[str]
    links: list[str]
    subdirectories: list[tuple[str, _Scope | None]]
    scope: _Scope | None  # None when ignored files are included
    file_count: int  # including the ignored files


@dataclass(slots=True)
class _Entries:
    """One directory's entries as they are on disk, with the listings that were made from them."""

    files: list[str]
    links: list[str]
    directories: list[str]
    has_git: bool
    has_gitignore: bool
    stamp: object = field(compare=False)
    listings: dict[bool, Listing] = field(default_factory=dict, compare=False)  # by whether ignored files are included


class _CachedIgnoreFile(NamedTuple):
    stamp: object
    content: bytes
    fold_case: bool
    rules: IgnoreFile


class Walk(NamedTuple):
    """The listings of one walk, with what is needed to tell whether they are still current."""

    listings: list[Listing]
    outer_scope: _Scope | None  # the rules from above the walk's top directory
    stamps: dict[str, object]  # of each `.gitignore` that was read, and each directory that is not watched
    nested: dict[str, _Scope | None]  # for the directories that have a `.git`
    version: object  # of the watched directories' stamps; None if nothing was being watched


class Tree:
    """The cache of directories, ignore files and repositories for one workspace. It is not thread-safe.

    `before_work` is called before anything that takes longer than a few `stat` calls. It may raise.
    """

    def __init__(self, root: str, run: Run, before_work: Callable[[], None] = lambda: None) -> None:
        self._root = os.path.join(root, "")
        self._run, self._before_work = run, before_work
        self._watched: DirectoryStamps | None = None
        self._entries: dict[str, _Entries] = {}
        self._rules: dict[str, _CachedIgnoreFile] = {}
        self._repositories: dict[tuple[str, str | None], Repository] = {}

    def walk(self, top: str, include_ignored: bool, enter: Callable[[str], bool], last: Walk | None) -> Walk:
        """List `top` and each subdirectory for which `enter` returns true. Links are never followed.

        `last` is an earlier walk with the same arguments. It is returned as it is if nothing has changed.
        """
        outer_scope = None if include_ignored else self._scope_from_parents(top)
        version = self._refresh_watched()
        if last and (last.outer_scope, last.version) == (outer_scope, version) and self._is_current(last):
            return last
        self._before_work()
        if len(self._entries) > _MAX_CACHED_DIRECTORIES:
            self._entries.clear()
            self._rules.clear()
        walk = Walk([], outer_scope, {}, {}, version)
        pending = [(top, outer_scope)]
        while pending:
            directory, scope = pending.pop()
            entries = self._scan(directory)
            if not (self._watched and directory in self._watched.remembered):
                walk.stamps[directory] = entries.stamp
            if scope and entries.has_git and directory != top:
                walk.nested[directory] = self._nested_scope(directory)
                scope = walk.nested[directory] or scope
            if scope and entries.has_gitignore:
                current_stamp = walk.stamps[directory + ".gitignore"] = stamp(directory + ".gitignore")
                scope = self._add_gitignore(directory, current_stamp, scope)
            listing = entries.listings.get(scope is None)
            if listing is None or listing.scope != scope:
                listing = entries.listings[scope is None] = _make_listing(directory, entries, scope)
            walk.listings.append(listing)
            pending += [subdirectory for subdirectory in listing.subdirectories if enter(subdirectory[0])]
        return walk

    def release(self) -> None:
        """Give back the memory and the descriptors. A later walk starts from nothing."""
        if self._watched:
            self._watched.close()
        self._watched, self._entries, self._rules, self._repositories = None, {}, {}, {}

    def hides(self, path: str, is_ignored: bool) -> bool:
        """Whether a path is ignored and git tracks nothing in it. `is_ignored` treats it as ignored without a rule."""
        if not is_ignored and self._scope_from_parents(path + "/") is not None:
            return False
        directory, git = _enclosing_repository(path + "/")
        return not git or not self._repository_scope(directory, git).state.tracks(path, True)

    def candidates_to_hide(self, directory: str) -> Callable[[str], bool]:
        """A quick test of the names in a directory, by the rules as they are now. `hides` is false where it is."""
        if (scope := self._scope_from_parents(directory)) is None:
            return lambda _: True
        if not os.path.islink(directory + ".gitignore"):
            scope = self._add_gitignore(directory, stamp(directory + ".gitignore"), scope)
        return lambda name: scope.ignores(directory + name, name, True)

    def _is_current(self, walk: Walk) -> bool:
        if len(walk.stamps) > FEW_STATS:
            self._before_work()
        return all_unchanged(walk.stamps) and all(
            self._nested_scope(top) == scope for top, scope in walk.nested.items()
        )

    def _refresh_watched(self) -> object:
        """Watching starts with the walk after the one that found the tree to be large, so a single walk never pays."""
        if not self._watched:
            if len(self._entries) <= FEW_STATS:
                return None
            self._before_work()
            from cortex.effects.search import stamps  # a hook never gets here

            self._watched = stamps.DirectoryStamps(self._root)
        self._watched.refresh()
        return self._watched.version

    def _nested_scope(self, directory: str) -> _Scope | None:
        """The scope at the top of a nested repository, or None if the directory's `.git` is not a real one."""
        git = git_directory(directory)
        return self._repository_scope(directory, git) if git else None

    def _scope_from_parents(self, top: str) -> _Scope | None:
        """The rules that `top` inherits from its parents and its repository.

        The result is None if `top` is itself ignored: a caller who names an ignored directory wants all that is in
        it.
        """
        directory, git = _enclosing_repository(top)
        in_workspace = top.startswith(self._root)
        if not git:
            directory = self._root if in_workspace else top
        scope = self._repository_scope(directory, git)
        while directory != top:
            name = top[len(directory) :].partition("/")[0]
            if not os.path.islink(directory + ".gitignore"):
                scope = self._add_gitignore(directory, stamp(directory + ".gitignore"), scope)
            if not scope.ignores(directory + name, name, True):
                directory += name + "/"
            elif in_workspace and len(directory) < len(self._root):
                # Disregard an outer repository that ignores the whole workspace, such as one for dotfiles.
                directory, scope = self._root, self._repository_scope(self._root, None)
            else:
                return None
        return scope

    def _repository_scope(self, top: str, git: str | None) -> _Scope:
        """The scope at the top of a repository, before any `.gitignore` is added."""
        if (top, git) not in self._repositories:
            self._repositories[top, git] = Repository(top, git, self._run, self._before_work)
        state = self._repositories[top, git].state()
        return _Scope(state, tuple((len(as_latin1(top)), rules) for rules in state.exclude_files))

    def _add_gitignore(self, directory: str, current_stamp: object, scope: _Scope) -> _Scope:
        """The scope with the directory's `.gitignore` added. `current_stamp` is None if there is no such file."""
        path, fold_case = directory + ".gitignore", scope.state.fold_case
        if current_stamp is None or scope.in_ignored_directory:
            return scope
        cached = self._rules.get(directory)
        if cached is None or cached.stamp != current_stamp or cached.fold_case != fold_case:
            self._before_work()
            content = peek(path)
            if cached and (cached.content, cached.fold_case) == (content, fold_case):
                rules = cached.rules  # the same object keeps the cached listings valid
            else:
                rules = IgnoreFile(content, fold_case)
            cached = self._rules[directory] = _CachedIgnoreFile(current_stamp, content, fold_case, rules)
        return _Scope(scope.state, ((len(as_latin1(directory)), cached.rules), *scope.layers))

    def _scan(self, directory: str) -> _Entries:
        """A directory's entries, from the cache if it has not changed. An unreadable directory is empty."""
        current_stamp = self._watched.get(directory) if self._watched else stamp(directory)
        cached = self._entries.get(directory)
        if cached and cached.stamp == current_stamp:
            return cached
        entries = _Entries([], [], [], False, False, current_stamp)
        try:
            with os.scandir(directory) as found:
                for entry in found:
                    if entry.name == ".git":
                        entries.has_git = True
                    elif entry.is_file(follow_symlinks=False):
                        entries.files.append(entry.name)
                    elif entry.is_symlink():
                        entries.links.append(entry.name)
                    elif entry.is_dir():
                        entries.directories.append(entry.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass
        entries.has_gitignore = ".gitignore" in entries.files
        if cached and cached == entries:
            cached.stamp = current_stamp
            return cached
        self._entries[directory] = entries
        return entries


def _enclosing_repository(directory: str) -> tuple[str, str | None]:
    """The root and the git directory of the nearest repository at or above a directory, or `/` and None."""
    while not (git := git_directory(directory)) and directory != "/":
        directory = directory[: directory.rindex("/", 0, -1) + 1]
    return directory, git


def _make_listing(directory: str, entries: _Entries, scope: _Scope | None) -> Listing:
    if scope is None:
        subdirectories: list[tuple[str, _Scope | None]] = [
            (f"{directory}{name}/", None) for name in entries.directories
        ]
        return Listing(directory, entries.files, entries.links, subdirectories, None, len(entries.files))
    files = [name for name in entries.files if scope.includes_file(directory, name)]
    links = [name for name in entries.links if scope.includes_file(directory, name)]
    subdirectories = [
        (f"{directory}{name}/", inner)
        for name in entries.directories
        if (inner := scope.for_subdirectory(directory, name))
    ]
    return Listing(directory, files, links, subdirectories, scope, len(entries.files))
