"""What decides git's view of a tree besides the `.gitignore` files.

That is `info/exclude`, the user's global excludes file, `core.ignoreCase`, and the index: a tracked file is listed
even if a rule ignores it.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence

from cortex.effects.search.ignores import IgnoreFile
from cortex.sandbox.captured import Captured
from cortex.util import log
from cortex.util.files import peek, stamp

# Runs a helper program. The arguments are its argv, its directory and the most bytes of output to accept.
Run = Callable[[Sequence[str], str, int], Captured]

_MAX_OUTPUT = 1 << 30


class RepositoryState:
    """A repository's exclude rules and tracked files at one moment.

    A new object is made only when something changed, so caches can compare these by identity.
    """

    def __init__(self, top: str, excludes: tuple[bytes, ...], index: bytes, fold_case: bool) -> None:
        self.top = top
        self.source = (excludes, index, fold_case)  # compared to detect a change
        self.fold_case = fold_case
        self.exclude_files = [IgnoreFile(content, fold_case) for content in excludes if content]
        self._tracked = index.split(b"\0")[:-1]  # git sorts them

    def tracks(self, path: str, is_directory: bool) -> bool:
        """Whether git tracks the path or, for a directory, anything below it."""
        wanted = os.fsencode(path[len(self.top) :])
        return self._first_at_or_after(wanted) == wanted or (
            is_directory and self._first_at_or_after(wanted + b"/").startswith(wanted + b"/")
        )

    def _first_at_or_after(self, path: bytes) -> bytes:
        at = bisect_left(self._tracked, path)
        return self._tracked[at] if at < len(self._tracked) else b""


def git_directory(top: str) -> str | None:
    """The git directory of `top`, or None if `top` is not the root of a working tree. `top` ends in a slash."""
    directory = top + ".git"
    if os.path.isfile(directory):
        directory = os.path.join(top, _read_line(directory).removeprefix("gitdir: "))
    return directory if os.path.lexists(directory + "/HEAD") else None


class Repository:
    """Caches a `RepositoryState`, and runs git again only when its index or configuration files change.

    `git` is the git directory, or None outside a repository, where only the user's global excludes apply.
    `before_work` is as for `Tree`.
    """

    def __init__(self, top: str, git: str | None, run: Run, before_work: Callable[[], None]) -> None:
        self._top, self._git_directory, self._run, self._before_work = top, git, run, before_work
        self._common_directory = git and os.path.join(git, _read_line(git + "/commondir"))
        self._config_stamps: dict[str, object] = {}
        self._excludes_file = ""
        self._fold_case = False
        self._stamps: object = None
        self._index_stamp: object = object()
        self._index = b""
        self._state = RepositoryState(top, (), b"", False)

    def state(self) -> RepositoryState:
        """The current state. It is the same object as last time if nothing has changed."""
        if not self._config_stamps or any(stamp(path) != old for path, old in self._config_stamps.items()):
            self._read_config()
        if self._git_directory and (index_stamp := stamp(self._git_directory + "/index")) != self._index_stamp:
            self._index, self._index_stamp = self._git_output("ls-files", "-z", "--cached"), index_stamp
        files = [self._common_directory + "/info/exclude"] if self._common_directory else []
        files.append(self._excludes_file)
        stamps = (files, [stamp(path) for path in files], self._index_stamp, self._fold_case)
        if stamps != self._stamps:
            self._before_work()
            source = (tuple(peek(path) for path in files), self._index, self._fold_case)
            if source != self._state.source:
                self._state = RepositoryState(self._top, *source)
            self._stamps = stamps
        return self._state

    def _read_config(self) -> None:
        """Read `core.excludesFile` and `core.ignoreCase`, and stamp every file that could change them."""
        user = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
        files = [
            os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
            os.environ.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            f"{user}/config",
        ]
        if self._git_directory:
            files += [f"{self._common_directory}/config", f"{self._git_directory}/config.worktree"]
        stamps = {path: stamp(path) for path in files}
        excludes_file, fold_case = f"{user}/ignore", False
        words = os.fsdecode(self._git_output("config", "--list", "--show-origin", "-z")).split("\0")
        for origin, entry in zip(words[::2], words[1::2], strict=False):
            key, has_value, value = entry.partition("\n")
            source = os.path.join(self._top, origin.removeprefix("file:"))
            if key == "core.excludesfile":
                excludes_file = os.path.join(self._top, os.path.expanduser(value))
            elif key == "core.ignorecase":
                fold_case = not has_value or value.lower() not in ("false", "no", "off", "0", "")
            elif key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                included = os.path.join(os.path.dirname(source), os.path.expanduser(value))
                stamps[included] = stamp(included)
                if key.startswith("includeif.onbranch:") and self._git_directory:
                    stamps[f"{self._git_directory}/HEAD"] = stamp(f"{self._git_directory}/HEAD")
        self._config_stamps, self._excludes_file, self._fold_case = stamps, excludes_file, fold_case

    def _git_output(self, *arguments: str) -> bytes:
        """Git's output, or nothing if git is missing or rejects the repository. Ignore files still apply then."""
        self._before_work()
        try:
            answer = self._run(["git", "-c", "core.fsmonitor=false", *arguments], self._top, _MAX_OUTPUT)
        except (FileNotFoundError, PermissionError):
            log.exception("git could not be started in %s", self._top)
            return b""
        if not 0 <= answer.exit_code <= 128:
            raise InterruptedError("git was stopped")  # partial output must not be cached
        return answer.stdout if answer.exit_code == 0 else b""


def _read_line(path: str) -> str:
    return os.fsdecode(peek(path, 8192).partition(b"\0")[0].rstrip(b"\r\n"))
