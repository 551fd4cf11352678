"""What git knows beyond the `.gitignore` files: further rules, and the tracked files that no rule hides."""

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence

from cortex.effects.search.ignores import Rules
from cortex.sandbox.supervisor import Captured
from cortex.util.files import peek, stamp

Run = Callable[[Sequence[str], str, int], Captured]  # argv, cwd, the most output

_MOST_OUTPUT = 1 << 30


class Facts:
    """One state of a repository. A new object means that something changed."""

    def __init__(self, top: str, excludes: tuple[bytes, ...], index: bytes, fold_case: bool) -> None:
        self.top = top
        self.source = (excludes, index, fold_case)
        self.fold_case = fold_case
        self.rules = [Rules(content, fold_case) for content in excludes if content]
        self._tracked = index.split(b"\0")[:-1]  # git sorts them

    def tracks(self, path: str, is_directory: bool) -> bool:
        """Whether the path is tracked, or anything below it."""
        wanted = os.fsencode(path[len(self.top) :])
        return self._first_from(wanted) == wanted or (
            is_directory and self._first_from(wanted + b"/").startswith(wanted + b"/")
        )

    def _first_from(self, path: bytes) -> bytes:
        place = bisect_left(self._tracked, path)
        return self._tracked[place] if place < len(self._tracked) else b""


def git_directory(top: str) -> str | None:
    """The git directory of a directory (given with a final slash) that is the top of a working tree."""
    directory = top + ".git"
    if os.path.isfile(directory):
        directory = os.path.join(top, _line(directory).removeprefix("gitdir: "))
    return directory if os.path.lexists(directory + "/HEAD") else None


class Repository:
    """Asks git again only when a file that the answer came from has changed. A plain directory has no `git`."""

    def __init__(self, top: str, git: str | None, run: Run) -> None:
        self._top, self._git, self._run = top, git, run
        self._common = git and os.path.join(git, _line(git + "/commondir"))
        self._config_stamps: dict[str, object] = {}
        self._excludes_file = ""
        self._fold_case = False
        self._stamps: object = None
        self._index_stamp: object = object()
        self._index = b""
        self._facts = Facts(top, (), b"", False)

    def facts(self) -> Facts:
        if not self._config_stamps or any(stamp(path) != old for path, old in self._config_stamps.items()):
            self._read_config()
        if self._git and (index_stamp := stamp(self._git + "/index")) != self._index_stamp:
            self._index, self._index_stamp = self._ask("ls-files", "-z", "--cached"), index_stamp
        files = [self._common + "/info/exclude"] if self._common else []
        files.append(self._excludes_file)
        stamps = (files, [stamp(path) for path in files], self._index_stamp, self._fold_case)
        if stamps != self._stamps:
            source = (tuple(peek(path) for path in files), self._index, self._fold_case)
            if source != self._facts.source:
                self._facts = Facts(self._top, *source)
            self._stamps = stamps
        return self._facts

    def _read_config(self) -> None:
        user = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
        files = [
            os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
            os.environ.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            f"{user}/config",
            *([f"{self._common}/config", f"{self._git}/config.worktree"] if self._git else []),
        ]
        stamps = {path: stamp(path) for path in files}
        excludes_file, fold_case = f"{user}/ignore", False
        words = os.fsdecode(self._ask("config", "--list", "--show-origin", "-z")).split("\0")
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
                if key.startswith("includeif.onbranch:") and self._git:
                    stamps[f"{self._git}/HEAD"] = stamp(f"{self._git}/HEAD")
        self._config_stamps, self._excludes_file, self._fold_case = stamps, excludes_file, fold_case

    def _ask(self, *arguments: str) -> bytes:
        """Empty where git is missing or turns the repository down; the ignore files still count then."""
        try:
            answer = self._run(["git", "-c", "core.fsmonitor=false", *arguments], self._top, _MOST_OUTPUT)
        except (FileNotFoundError, PermissionError):
            return b""
        if not 0 <= answer.exit_code <= 128:
            raise InterruptedError("git was stopped")  # so that half an answer is never kept
        return answer.stdout if answer.exit_code == 0 else b""


def _line(path: str) -> str:
    return os.fsdecode(peek(path, 8192).partition(b"\0")[0].rstrip(b"\r\n"))
