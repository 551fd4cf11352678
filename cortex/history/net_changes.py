"""The net change of several turns, and choosing paths from it. Both `cortex diff` and `cortex undo` start here."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from cortex.config.zones import inside, inside_any
from cortex.effects.search.wildcards import translate
from cortex.history.losses import is_unlisted
from cortex.history.versions import NOTHING, is_directory
from cortex.store.changes import Change, Version
from cortex.store.contents import is_dropped_mark
from cortex.types import CortexError


class NetChanges(NamedTuple):
    """What each path held before the first turn that changed it, and after the last."""

    changes: dict[str, Change]  # by path; one that is back at its old version is left out
    turns: dict[str, list[int]]  # those that changed each path
    # For a path that somebody else changed between two of the turns: the later turn, and its change.
    interrupted: dict[str, tuple[int, Change]]


def combine(steps: Iterable[tuple[int, Iterable[Change]]]) -> NetChanges:
    """`steps` are turns with their changes, oldest first."""
    net = NetChanges({}, {}, {})
    unlisted: dict[str, Version] = {}  # new directories whose entries were not recorded when they were made
    for turn, changes in steps:
        for change in changes:
            path, earlier = change.path, net.changes.get(change.path)
            if is_unlisted(change) and not (earlier or change).old.mode:
                unlisted[path] = change.new
            elif path in unlisted and is_directory(change.new):
                change = change._replace(new=unlisted[path]._replace(mode=change.new.mode))
            elif not earlier and inside_any(path, unlisted) and path not in unlisted:
                if not change.new.mode:
                    continue
                change = change._replace(old=NOTHING)
            if earlier and path not in unlisted and not _follows(earlier, change):
                net.interrupted.setdefault(path, (turn, change))
            net.turns.setdefault(path, []).append(turn)
            if earlier is None:
                net.changes[path] = change
            elif earlier.old != change.new:
                net.changes[path] = Change(path, earlier.old, change.new, earlier.shared or change.shared)
            else:
                del net.changes[path], net.turns[path]
                net.interrupted.pop(path, None)
    return net


def _follows(earlier: Change, later: Change) -> bool:
    return earlier.new == later.old or is_dropped_mark(later.old.content, earlier.new.content)


class PathPattern:
    """A path or a glob that a user gave, absolute or relative to `root`. A directory stands for all that is in it.

    A glob without a slash, such as `*.md`, matches at any depth. A file's own name, such as `[id].tsx`, is no glob.
    Nor is a text with `is_name`. Raises CortexError if it is outside the workspace.
    """

    def __init__(self, text: str, root: str, *, is_name: bool = False) -> None:
        self.text, self.is_name = text, is_name
        absolute = os.path.normpath(os.path.join(root, text))
        if not inside(absolute, root):  # it may lead there through a link, as /tmp does on macOS
            absolute = os.path.join(os.path.realpath(os.path.dirname(absolute)), os.path.basename(absolute))
        if not text or not inside(absolute, root):
            raise CortexError(f"{text!r} is not a path in the project")
        self.path = os.path.relpath(absolute, root)
        self.is_glob = not is_name and any(mark in self.path for mark in "*?[") and not os.path.lexists(absolute)
        anywhere = "**/" if self.is_glob and "/" not in text else ""
        self._glob = re.compile(f"(?:{translate(anywhere + self.path, lenient=True)})(?:/.*)?", re.DOTALL)

    def matches(self, path: str) -> bool:
        """`path` is relative to the workspace."""
        return self.path == "." or inside(path, self.path) or (self.is_glob and bool(self._glob.fullmatch(path)))
