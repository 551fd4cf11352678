"""The files that git would not ignore, directory by directory.

Every walk looks at each directory and ignore file with `stat`, and redoes only the work that rested on what changed.
Directories are absolute paths with a final slash.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cortex.effects.search.ignores import Rules, bytewise
from cortex.effects.search.repository import Facts, Repository, Run, git_directory
from cortex.util.files import all_hold, peek, stamp

_MOST_DIRECTORIES = 100_000


class _Scope(NamedTuple):
    """The rules in force in a directory."""

    facts: Facts
    layers: tuple[tuple[int, Rules], ...]  # the strongest first, each with the length of its directory's path
    buried: bool = False  # in an ignored directory, where only tracked files show

    def ignores(self, path: str, name: str, is_directory: bool) -> bool:
        if self.buried:
            return True
        path, name = bytewise(path), bytewise(name)
        for start, rules in self.layers:
            if (verdict := rules.verdict(path[start:], name, is_directory)) is not None:
                return verdict
        return False

    def shows(self, directory: str, name: str) -> bool:
        return not self.ignores(directory + name, name, False) or self.facts.tracks(directory + name, False)

    def below(self, directory: str, name: str) -> "_Scope | None":
        """None if nothing in that subdirectory shows."""
        if not self.ignores(directory + name, name, True):
            return self
        return _Scope(self.facts, (), buried=True) if self.facts.tracks(directory + name, True) else None


@dataclass(eq=False, slots=True)
class Listing:
    """What shows in one directory. The same object is handed out for as long as it is true."""

    directory: str
    files: list[str]
    links: list[str]
    subdirectories: list[tuple[str, _Scope | None]]
    scope: _Scope | None  # None when ignored files are included
    size: int  # the number of files, with those that do not show


@dataclass(slots=True)
class _Entries:
    files: list[str]
    links: list[str]
    directories: list[str]
    has_git: bool
    has_rules: bool
    stamp: object = field(compare=False)
    listings: dict[bool, Listing] = field(default_factory=dict, compare=False)


class Walk(NamedTuple):
    """Listings, and all that they rest on."""

    listings: list[Listing]
    around: _Scope | None
    stamps: dict[str, object]
    nested: dict[str, _Scope | None]  # for the directories that have a `.git`


class Tree:
    """Not thread-safe."""

    def __init__(self, root: str, run: Run) -> None:
        self._root = os.path.join(root, "")
        self._run = run
        self._entries: dict[str, _Entries] = {}
        self._rules: dict[str, tuple[object, tuple[bytes, bool], Rules]] = {}
        self._repositories: dict[tuple[str, str | None], Repository] = {}

    def walk(self, top: str, include_ignored: bool, enter: Callable[[str], bool], last: Walk | None) -> Walk:
        """Links are never followed, and a subdirectory is visited only if `enter` agrees.

        `last` is an earlier walk with the same arguments, which is handed back if it is still true.
        """
        around = None if include_ignored else self._scope_around(top)
        if last and last.around == around and self._holds(last):
            return last
        if len(self._entries) > _MOST_DIRECTORIES:
            self._entries.clear()
            self._rules.clear()
        walk = Walk([], around, {}, {})
        pending = [(top, around)]
        while pending:
            directory, scope = pending.pop()
            entries = self._scan(directory)
            walk.stamps[directory] = entries.stamp
            if scope and entries.has_git and directory != top:
                walk.nested[directory] = self._nested_scope(directory)
                scope = walk.nested[directory] or scope
            if scope and entries.has_rules:
                now = walk.stamps[directory + ".gitignore"] = stamp(directory + ".gitignore")
                scope = self._with_rules(directory, now, scope)
            listing = entries.listings.get(scope is None)
            if listing is None or listing.scope != scope:
                listing = entries.listings[scope is None] = _listed(directory, entries, scope)
            walk.listings.append(listing)
            pending += [subdirectory for subdirectory in listing.subdirectories if enter(subdirectory[0])]
        return walk

    def hides(self, path: str, is_ignored: bool) -> bool:
        """Whether a path is ignored, by a rule or as the caller says, and nothing in it is tracked."""
        if not is_ignored and self._scope_around(path + "/") is not None:
            return False
        directory, git = _repository_around(path + "/")
        return not git or not self._fresh_scope(directory, git).facts.tracks(path, True)

    def _holds(self, walk: Walk) -> bool:
        return all_hold(walk.stamps) and all(self._nested_scope(top) == scope for top, scope in walk.nested.items())

    def _nested_scope(self, directory: str) -> _Scope | None:
        git = git_directory(directory)
        return self._fresh_scope(directory, git) if git else None

    def _scope_around(self, top: str) -> _Scope | None:
        """The rules that reach a directory from above. Whoever names an ignored directory wants to see all that is in it."""
        directory, git = _repository_around(top)
        in_workspace = top.startswith(self._root)
        if not git:
            directory = self._root if in_workspace else top
        scope = self._fresh_scope(directory, git)
        while directory != top:
            name = top[len(directory) :].partition("/")[0]
            if not os.path.islink(directory + ".gitignore"):
                scope = self._with_rules(directory, stamp(directory + ".gitignore"), scope)
            if not scope.ignores(directory + name, name, True):
                directory += name + "/"
            elif in_workspace and len(directory) < len(self._root):
                # A repository that ignores the whole workspace, such as one for dotfiles, has no say in it.
                directory, scope = self._root, self._fresh_scope(self._root, None)
            else:
                return None
        return scope

    def _fresh_scope(self, top: str, git: str | None) -> _Scope:
        if (top, git) not in self._repositories:
            self._repositories[top, git] = Repository(top, git, self._run)
        facts = self._repositories[top, git].facts()
        return _Scope(facts, tuple((len(bytewise(top)), rules) for rules in facts.rules))

    def _with_rules(self, directory: str, now: object, scope: _Scope) -> _Scope:
        path, fold_case = directory + ".gitignore", scope.facts.fold_case
        if now is None or scope.buried:
            return scope
        known = self._rules.get(directory)
        if known is None or known[0] != now or known[1][1] != fold_case:
            source = (peek(path), fold_case)
            known = self._rules[directory] = (now, source, known[2] if known and known[1] == source else Rules(*source))
        return _Scope(scope.facts, ((len(bytewise(directory)), known[2]), *scope.layers))

    def _scan(self, directory: str) -> _Entries:
        now = stamp(directory)
        known = self._entries.get(directory)
        if known and known.stamp == now:
            return known
        entries = _Entries([], [], [], False, False, now)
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
        entries.has_rules = ".gitignore" in entries.files
        if known and known == entries:
            known.stamp = now
            return known
        self._entries[directory] = entries
        return entries


def _repository_around(directory: str) -> tuple[str, str | None]:
    while not (git := git_directory(directory)) and directory != "/":
        directory = directory[: directory.rindex("/", 0, -1) + 1]
    return directory, git


def _listed(directory: str, entries: _Entries, scope: _Scope | None) -> Listing:
    if scope is None:
        subdirectories: list[tuple[str, _Scope | None]] = [
            (f"{directory}{name}/", None) for name in entries.directories
        ]
        return Listing(directory, entries.files, entries.links, subdirectories, None, len(entries.files))
    files = [name for name in entries.files if scope.shows(directory, name)]
    links = [name for name in entries.links if scope.shows(directory, name)]
    subdirectories = [
        (f"{directory}{name}/", inner) for name in entries.directories if (inner := scope.below(directory, name))
    ]
    return Listing(directory, files, links, subdirectories, scope, len(entries.files))
