"""Tell which directories are checkouts of one git repository. Hooks use this, so it runs no git."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from cortex.config.paths import is_no_project
from cortex.util.files import peek

CLAUDE_WORKTREES = "/.claude/worktrees/"


class Checkout(NamedTuple):
    top: str
    repository: str  # the git directory that all its worktrees share


def checkouts_above(directory: str) -> Iterator[Checkout]:
    """The checkouts that hold a real path, the nearest first. Dotfiles in git do not make the home directory one."""
    while directory != "/":
        if (repository := _repository(directory)) and not is_no_project(directory):
            yield Checkout(directory, repository)
        directory = os.path.dirname(directory)


def counterpart(root: str, directory: str) -> str | None:
    """The project `root` as it is in the checkout that holds `directory`. None if that is of another repository."""
    if not (os.path.isabs(directory) and (own := next(checkouts_above(root), None))):
        return None
    for other in checkouts_above(os.path.realpath(directory)):
        if other.repository == own.repository:
            path = other.top + root.removeprefix(own.top)
            return path if os.path.isdir(path) and os.path.realpath(path) == path else other.top
    return None


def origin_of(root: str) -> str:
    """The project whose policy holds at `root`. For a worktree that Claude Code made, that is the main checkout."""
    main, found, _ = root.partition(CLAUDE_WORKTREES)
    return (found and counterpart(root, main)) or root


def git_directory(directory: str) -> str:
    """The git directory of the checkout that holds a directory, or an empty string. Git is not run."""
    while not os.path.lexists(mark := f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return ""
    return _named_in(mark, directory) if os.path.isfile(mark) else mark


def _repository(top: str) -> str:
    """Empty unless `top` is the top of a checkout. A `.git` file can be made to name anything, so git must agree."""
    if os.path.isdir(mark := f"{top}/.git"):
        return "" if os.path.islink(mark) else mark
    if not (git := _named_in(mark, top)):
        return ""
    parent, kind = os.path.split(os.path.dirname(git))
    if kind == "worktrees":
        return parent if _named_in(f"{git}/gitdir", git) == mark else ""
    return git if os.path.isfile(f"{git}/HEAD") else ""  # a submodule, or `--separate-git-dir`


def _named_in(file: str, base: str) -> str:
    text = os.fsdecode(peek(file, 8192)).removeprefix("gitdir:").replace("\0", "").strip()
    return text and os.path.realpath(os.path.join(base, text))
