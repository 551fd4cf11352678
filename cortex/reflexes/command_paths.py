"""Apply the file rules to the files that a shell command touches.

`PathJudge` judges one real path. A command's path may hold globs, links and placeholders for unknown text, so this
module works out which real paths it could mean, and asks about each.
"""

import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain, islice

from cortex.config.zones import inside
from cortex.reflexes.paths import GUARDED, PathJudge, is_stream
from cortex.reflexes.rule import Rule
from cortex.reflexes.rules import files as rules
from cortex.reflexes.shell.model import AROUND_FILE, FETCHED, NAME, OPAQUE, UNKNOWN, UNSET, Access, Touch, is_glob
from cortex.util.secrets import is_secret, is_secret_directory

# Globs that match all of a directory, or all of its hidden files.
_EVERYTHING = ("*", "**", ".*", "*.*", ".[!.]*", ".[^.]*", ".??*", "..?*")
_USUAL_SECRETS = (".env", ".env.local")
_USUAL_TEMPLATES = (".env.example", ".env.sample", ".env.template")
_MAX_PATH = 4096
_MAX_NAME = 255
_MAX_LISTED = 2000
_AS_NAME = str.maketrans(dict.fromkeys((UNSET, UNKNOWN, FETCHED), NAME))


class TargetJudge:
    """Judges the file accesses of one command. It caches directory listings, so it must not outlive the command."""

    def __init__(self, paths: PathJudge) -> None:
        self._paths = paths
        self._root = paths.zones.root
        self._listings: dict[str, list[str]] = {}
        self._matches_left = 20 * _MAX_LISTED

    def judge(self, access: Access) -> Iterator[Rule]:
        """The rules that an access fires."""
        scope = access.scope
        if (path := scope.on_host(access.path)) is None:
            return
        if len(path) > _MAX_PATH:
            path = os.path.normpath(path)[:_MAX_PATH]
        if access.touch in ("read", "scan"):
            yield from self._reading(path, access)
            return
        call = access.call
        if access.touch in ("delete", "wipe") and call and "find" in (call.name, call.parent and call.parent.name):
            yield from self._guarded_below(path)
        for rule in self._changing(access.touch, path):
            if rule is rules.WRITE_OUTSIDE and scope.machine == "remote":
                yield rules.WRITE_ELSEWHERE
            else:
                yield rules.WRITE_AS_ROOT if rule is rules.WRITE_OUTSIDE and scope.elevated else rule

    def _guarded_below(self, pattern: str) -> Iterator[Rule]:
        """The rules of the protected paths that `find` would reach, since it matches a name at any depth."""
        directory, _, name = os.path.normpath(pattern).rpartition("/")
        for guarded, rule in GUARDED.items():
            path = f"{self._root}/{guarded}"
            if not inside(path, directory) or not os.path.lexists(path):
                continue
            if _glob_matches(os.path.basename(path), name) or any(self._on_disk(f"{path}/{name}")):
                yield rule

    def _reading(self, path: str, access: Access) -> Iterator[Rule]:
        if access.copy and self._stays_secret(path, access.copy):
            return
        is_sourced = access.call is not None and access.call.name in ("source", ".")
        if access.scope.task and (is_sourced or access.is_captured) and inside(os.path.normpath(path), self._root):
            return  # this is how a project's tasks load their `.env`
        for candidate in self._secret_candidates(path) if is_glob(path) else (path,):
            real = self._resolve(candidate, follow=True) if candidate[0] == "/" else candidate
            yield from self._paths.reading(real, candidate.rstrip("/"), whole_directory=access.touch == "scan")

    def _stays_secret(self, source: str, copy: str) -> bool:
        """Whether a copy is as well protected as its source, so that making it reveals nothing."""
        return is_secret(copy) and self._paths.may_be_copied(os.path.normpath(source))

    def _secret_candidates(self, pattern: str) -> Iterator[str]:
        """The files that a glob matches now, and the secret files that it seems to be aimed at."""
        directory, _, name = pattern.rpartition("/")
        if not any(_glob_matches(template, name) for template in _USUAL_TEMPLATES):
            yield pattern.replace("*", "")
            yield pattern.replace("*", "x").replace("?", "x")
        if name == "*" and is_secret_directory(directory):
            yield from (f"{directory}/{held}" for held in ("credentials", "config", "config.json", "hosts.yml"))
        if name.startswith("."):
            yield from (f"{directory}/{usual}" for usual in _USUAL_SECRETS if _glob_matches(usual, name))
        yield from self._on_disk(pattern)

    def _changing(self, touch: Touch, path: str) -> Iterator[Rule]:
        """Judge a change to a path that may hold placeholders. An unset variable is also tried as empty."""
        if path.isascii() or not any(placeholder in path for placeholder in OPAQUE):
            yield from self._changing_known(touch, path)
            return
        is_sweeping = touch in ("wipe", "chmod-tree") or (touch == "delete" and path.endswith("/*"))
        if path[0] == "/":
            yield from self._changing_known(touch, path.translate(_AS_NAME))
            harms_if_empty = is_sweeping and UNSET in path and any(self._changing_known(touch, _with_unset_empty(path)))
            if harms_if_empty or (touch == "wipe" and self._may_be_history(path)):
                yield rules.DELETE_UNKNOWN
        elif is_sweeping and path.startswith(UNSET + "/"):
            yield from self._changing_known(touch, _with_unset_empty(path))
        elif is_sweeping and touch != "chmod-tree" and not _is_named_within(path):
            yield rules.DELETE_UNKNOWN

    def _may_be_history(self, path: str) -> bool:
        """Whether an unknown name lies directly in a git directory, or in a part of it that holds history."""
        directory, _, name = path.rstrip("/").rpartition("/")
        directory = directory.translate(_AS_NAME)
        is_anything = name.translate(_AS_NAME) == NAME and self._resolve(directory, follow=True) != self._root
        return is_anything and rules.DELETE_REPOSITORY in self._changing_one("wipe", directory + "/")

    def _changing_known(self, touch: Touch, path: str) -> Iterator[Rule]:
        """Judge a change to a path that may still be a glob."""
        if is_stream(path):
            if touch in ("replace", "delete", "wipe", "remove"):
                yield rules.WRITE_DEVICE
            return
        yield from self._changing_one(touch, path)
        if not is_glob(path):
            return
        directory, _, name = path.rstrip("/").rpartition("/")
        if touch in ("wipe", "delete") and name in _EVERYTHING:
            yield from self._emptying(directory or "/", name, touch)
        matched = list(self._on_disk(path))
        if name.startswith(".") and self._resolve(directory or "/", follow=True) == self._root:
            guarded = {".git", *(guarded.partition("/")[0] for guarded in GUARDED)}
            matched += (
                f"{directory}/{each}" for each in sorted(guarded) if name in _EVERYTHING and _glob_matches(each, name)
            )
        for each in matched:
            yield from self._changing_one(touch, each)

    def _emptying(self, directory: str, name: str, touch: Touch) -> Iterator[Rule]:
        """Judge the deletion of everything in a directory."""
        real = self._resolve(directory, follow=True)
        if real == self._root or (touch == "delete" and real in self._paths.zones.temp):
            yield rules.DELETE_EVERYTHING
        elif touch == "wipe" and not name.startswith("."):
            yield from self._paths.deleting(real, directory, recursive=True)

    def _changing_one(self, touch: Touch, spelled: str) -> Iterator[Rule]:
        """Judge a change to one path, taken literally."""
        follows_link = touch not in ("delete", "wipe", "remove", "replace") or spelled.endswith("/")
        path = self._resolve(spelled, follow=follows_link)
        if touch in ("delete", "wipe", "remove"):
            return self._paths.deleting(path, spelled, recursive=touch == "wipe")
        if touch in ("chmod", "chmod-tree"):
            return self._paths.changing_mode(path, spelled, recursive=touch == "chmod-tree")
        if path.startswith(f"{self._root}/.") and path.endswith(f"/{NAME}") and touch != "mkdir":
            # Files of unknown names that land in a directory such as `.claude` may be its settings.
            directory = os.path.dirname(path)
            return chain(self._paths.writing(path, spelled), self._paths.guards_of(directory))
        return self._paths.writing(path, spelled, tree=touch == "replace", is_directory=touch == "mkdir")

    def _resolve(self, spelled: str, *, follow: bool) -> str:
        """A faster `realpath`, which skips the workspace's own path and whatever is below a missing directory."""
        is_within = inside(spelled, self._root)
        path = self._root.rstrip("/") if is_within else ""
        names = [name for name in spelled[len(path) :].split("/") if name not in ("", ".")]
        missing = 0
        for left, name in zip(range(len(names) - 1, -1, -1), names, strict=True):
            if name == "..":
                path = path.rpartition("/")[0]
                missing = max(0, missing - 1)
                continue
            path = f"{path}/{name}"
            if missing or not (left or follow):
                missing += 1
                continue
            try:
                if stat.S_ISLNK(os.lstat(path).st_mode) and not path.startswith(("/proc/", "/dev/")):
                    path = os.path.realpath(path).rstrip("/")
            except (OSError, ValueError):
                missing = 1
        return path or "/"

    def _on_disk(self, pattern: str) -> Iterator[str]:
        """The files that a glob matches. Only its last name is matched, within a budget, so no tree is walked."""
        directory, _, name = pattern.rstrip("/").rpartition("/")
        if is_glob(directory.removeprefix(self._root)) or not pattern.startswith("/") or self._matches_left < 0:
            return
        if directory not in self._listings:
            try:
                with os.scandir(directory or "/") as entries:
                    self._listings[directory] = [entry.name for entry in islice(entries, _MAX_LISTED)]
            except (OSError, ValueError):
                self._listings[directory] = []
        self._matches_left -= len(self._listings[directory])
        yield from (f"{directory}/{entry}" for entry in self._listings[directory] if _glob_matches(entry, name))


def _glob_matches(name: str, pattern: str) -> bool:
    """Match as the shell does, where only a leading dot matches a hidden file."""
    is_visible = name[0] != "." or pattern.startswith(".")
    return is_visible and len(pattern) <= _MAX_NAME and fnmatchcase(name, pattern.replace("[^", "[!"))


def _with_unset_empty(path: str) -> str:
    return path.replace(UNSET, "").translate(_AS_NAME)


def _is_named_within(path: str) -> bool:
    """Whether a path in an unknown directory picks something by name, as `node_modules` does and `*` does not."""
    names = [name for name in path.split("/")[1:] if name not in ("", ".")]
    return bool(names) and ".." not in names and names[-1] not in (*_EVERYTHING, *OPAQUE, AROUND_FILE, ".git")
