"""Decide which files commands cannot read: logins, those in `shell.hide`, and in the strict sandbox the secret ones.

Git must go on working. So a secret file that git tracks stays visible, since git could print it anyway, and commands
see the hidden ones as ignored.
"""

import contextlib
import glob
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from cortex.config import logins
from cortex.config.paths import project_directory
from cortex.config.settings import Settings
from cortex.config.zones import Zones, inside, inside_any
from cortex.effects.home_credentials import Credentials, HomeCredentials
from cortex.util import log
from cortex.util.files import peek, read_versioned, stamp, write_atomic
from cortex.util.secret_files import SecretFiles
from cortex.util.secrets import is_secret

RECORD, RECORD_FORMAT = "hidden.json", 1
_SYSTEM = ("/bin", "/sbin", "/lib", "/lib64", "/usr", "/etc")
_NO_CREDENTIALS = Credentials((), (), ())

RunGit = Callable[[Sequence[str]], bytes | None]


class Hiding(NamedTuple):
    """Real paths, for the fields of a `Profile` with the same names."""

    hidden: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()
    replaced: tuple[tuple[str, bytes], ...] = ()

    def covers(self, path: str) -> bool:
        """The nearest hidden or shown path at or above it decides. A file that has lost its logins counts too."""
        if any(path == file for file, _ in self.replaced):
            return not path.endswith("/info/exclude")
        if not path.startswith(self.hidden):
            return False
        nearest = max((one for one in (*self.hidden, *self.shown) if inside(path, one)), key=len, default=None)
        return nearest in self.hidden

    def without(self, revealed: Sequence[str]) -> "Hiding":
        hidden = tuple(path for path in self.hidden if not inside_any(path, revealed))
        shown = (*self.shown, *(path for path in revealed if inside_any(path, hidden)))
        return Hiding(hidden, shown, tuple(item for item in self.replaced if not inside_any(item[0], revealed)))


_NOTHING = Hiding()


class _Record(msgspec.Struct):
    """The secret files that have been hidden. They stay so, whatever a command does to git's index or to a link."""

    format: int
    paths: list[bytes]  # relative to the workspace


class HiddenFiles:
    """Safe to share between threads."""

    def __init__(self, zones: Zones, settings: Settings, run_git: RunGit) -> None:
        self._zones, self._run_git = zones, run_git
        self._is_strict = settings.sandbox == "strict"
        self._is_configured = self._is_strict or bool(settings.shell.hide)
        self._logins = logins.directory()
        self._lock = threading.Lock()
        self._secret_files = SecretFiles(zones.root) if self._is_strict else None
        self._home = HomeCredentials(zones.home, os.environ) if self._is_strict else None
        self._entries = [os.path.expanduser(entry) for entry in settings.shell.hide if entry.strip()]
        self._matching = _matching(zones.root, self._entries)
        self._sources: tuple[object, ...] = ()
        self._stamps: dict[str, object] = {}  # of the files of git's that the answer depends on
        self._remembered: set[str] | None = None
        self._hiding = _NOTHING
        self.secret: list[str] = []  # the workspace's hidden secret files, the shallowest first
        self.tracked: list[str] = []  # the files in `shell.hide` that git tracks

    @property
    def is_active(self) -> bool:
        """Whether anything may be hidden. The user can log in to an MCP server at any time."""
        return self._is_configured or logins.any_in(self._logins)

    def current(self) -> Hiding:
        """As of now. It is the same object for as long as nothing changes."""
        if not self.is_active:
            return _NOTHING
        with self._lock:
            secrets = self._secret_files.current() if self._secret_files else frozenset[str]()
            credentials = self._home.current() if self._home else _NO_CREDENTIALS
            configured = self.configured()
            has_logins = logins.any_in(self._logins)
            sources = (secrets, credentials, configured, has_logins)
            if sources != self._sources or any(stamp(path) != before for path, before in self._stamps.items()):
                self._sources, self._stamps = (), {}
                hiding = self._work_out(secrets, credentials, configured, has_logins)
                self._hiding, self._sources = self._hiding if hiding == self._hiding else hiding, sources
            return self._hiding

    def among(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Those of these real paths that commands cannot see, and that the user could reveal."""
        if not (paths := [path for path in dict.fromkeys(paths) if not inside_any(path, self._zones.data)]):
            return ()
        return tuple(filter(self.current().covers, paths))

    def within(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Like `among`, but a directory stands for all that is covered in it."""
        if not (paths := list(paths)):
            return ()
        hiding, git = self.current(), self._zones.git
        below = (path for path in (*hiding.hidden, *dict(hiding.replaced)) if inside_any(path, paths))
        # The workspace's own `info/exclude` stays, or the command could stage what it is shown.
        return tuple(
            dict.fromkeys([*self.among(paths), *(p for p in below if not inside_any(p, (*git, *self._zones.data)))])
        )

    def configured(self) -> set[str]:
        """The real paths of the files and directories that `shell.hide` names now."""
        root, found = self._zones.root, set(self._matching.current() if self._matching else ())
        for entry in self._entries:
            if os.path.exists(path := os.path.join(root, entry)):
                found.add(path)
            elif not _is_workspace_pattern(root, entry):
                found.update(os.path.join(root, one) for one in glob.glob(entry, root_dir=root, recursive=True))
        return {real for path in found if os.path.exists(real := os.path.realpath(path))}

    def release(self) -> None:
        for watched in filter(None, (self._secret_files, self._matching)):
            watched.release()

    def close(self) -> None:
        for watched in filter(None, (self._secret_files, self._matching)):
            watched.close()

    def _work_out(
        self, secrets: frozenset[str], credentials: Credentials, configured: set[str], has_logins: bool
    ) -> Hiding:
        zones, remembered = self._zones, self._read_record()
        files: set[str] = set()
        for path in secrets:
            if (real := os.path.realpath(path)) != path:
                self._stamps[path] = stamp(path)
                # A command can make a link with a secret's name that leads to a file which every command needs.
                if inside_any(real, (*zones.git, *zones.install, *_SYSTEM)) and not is_secret(real):
                    continue
            files.update(filter(os.path.isfile, [real]))
        files.update(path for path in remembered if _may_be_file(path))
        untracked, named = set(), set(configured)
        replaced = dict(credentials.replaced)
        self.tracked = []
        for repository, paths in _by_repository(files | configured, zones).items():
            index = self._index_entries(repository, paths)
            untracked |= {
                path
                for path in files.intersection(paths)
                if path not in index or (path in remembered and self._hash(repository, path) != index[path])
            }
            for path in configured.intersection(paths):
                if tracked := [one for one in index if inside(one, path)]:
                    # An empty directory in its place would have `git add -A` stage the deletion of its files.
                    named = named - {path} | set(_files_at(path))
                    self.tracked += tracked
            replaced |= self._excludes(repository, [path for path in paths if path in untracked or path in configured])
        self._write_record(untracked)
        self.secret = sorted(untracked, key=lambda path: (path.count("/"), path))
        hidden = {*untracked, *named, *credentials.hidden}
        if hidden or self._is_strict:  # the history has copies of the workspace's files
            hidden.update(filter(os.path.isdir, zones.data))
        if has_logins:
            hidden.add(os.path.realpath(self._logins))
        hidden -= {"/", zones.root}
        needed = (zones.root, *zones.git, *zones.install, *zones.granted)
        public = [path for path in credentials.shown if not inside_any(path, named)]
        shown = {path for path in (*needed, *public) if path not in hidden and inside_any(path, hidden)}
        return Hiding(
            tuple(sorted(hidden)),
            tuple(sorted(shown)),
            tuple(item for item in replaced.items() if item[0] not in hidden),
        )

    def _index_entries(self, repository: str, paths: list[str]) -> dict[str, bytes]:
        """The object ids of the tracked files at or below these paths."""
        if not repository:
            return {}
        if index := self._git_path(repository, "index"):
            self._stamps[index] = stamp(index)
        listed = self._run_git(["-C", repository, "--literal-pathspecs", "ls-files", "-z", "--stage", "--", *paths])
        entries = (entry.partition(b"\t") for entry in (listed or b"").split(b"\0") if entry)
        return {os.path.join(repository, os.fsdecode(name)): fields.split()[1] for fields, _, name in entries}

    def _hash(self, repository: str, path: str) -> bytes:
        return (self._run_git(["-C", repository, "hash-object", "--no-filters", "--", path]) or b"").strip()

    def _git_path(self, repository: str, name: str) -> str:
        if os.path.isdir(f"{repository}/.git/objects"):
            return f"{repository}/.git/{name}"
        answer = self._run_git(["-C", repository, "rev-parse", "--git-path", name]) or b""
        return os.path.normpath(os.path.join(repository, os.fsdecode(answer.rstrip(b"\n")))) if answer else ""

    def _excludes(self, repository: str, paths: list[str]) -> dict[str, bytes]:
        """The repository's `info/exclude` as commands are to see it. Otherwise `git add -A` fails on a hidden file."""
        file = self._git_path(repository, "info/exclude") if repository and paths else ""
        if not file or os.path.realpath(file) != file or self._zones.of(file) != "workspace":
            return {}
        if not os.path.exists(file):
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(file), exist_ok=True)
                os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o666))
        self._stamps[file] = stamp(file)
        names = (os.fsencode(path.removeprefix(repository)) for path in sorted(paths))
        lines = (re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", name).replace(b"\n", b"?") for name in names)
        return {file: b"\n".join([peek(file), *lines, b""])} if os.path.isfile(file) else {}

    def _read_record(self) -> set[str]:
        if self._remembered is None and self._is_strict:
            record = None
            with log.log_errors("the record of hidden files cannot be read", OSError, msgspec.DecodeError):
                record = read_versioned(self._record_path(), _Record, RECORD_FORMAT)
            paths = record.paths if record else []
            self._remembered = {os.path.normpath(os.path.join(self._zones.root, os.fsdecode(path))) for path in paths}
        return self._remembered or set()

    def _write_record(self, paths: set[str]) -> None:
        if self._is_strict and paths != self._remembered:
            self._remembered = paths
            record = _Record(RECORD_FORMAT, [os.fsencode(os.path.relpath(path, self._zones.root)) for path in paths])
            with log.log_errors("the record of hidden files cannot be written", OSError):
                write_atomic(self._record_path(), msgspec.json.encode(record))

    def _record_path(self) -> str:
        return os.path.join(project_directory(self._zones.root), RECORD)


def _is_workspace_pattern(root: str, entry: str) -> bool:
    return inside(os.path.normpath(os.path.join(root, entry)), root)


def _matching(root: str, entries: list[str]) -> SecretFiles | None:
    """Finds the workspace's files that the entries match as lines of a `.gitignore` would."""
    patterns = [entry.removeprefix(root) for entry in entries if _is_workspace_pattern(root, entry)]
    patterns = [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns]
    # A plain path with a slash in it needs no search.
    if not (patterns := [pattern for pattern in patterns if glob.has_magic(pattern) or "/" not in pattern.rstrip("/")]):
        return None
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(patterns)
    return SecretFiles(root, matches=lambda path: spec.match_file(path[len(root) + 1 :]))


def _by_repository(paths: Iterable[str], zones: Zones) -> dict[str, list[str]]:
    """The paths by the top of the work tree that holds them, which is empty if there is none or it is not ours."""
    found: dict[str, list[str]] = {}
    for path in paths:
        top = os.path.dirname(path)
        while top != "/" and not os.path.lexists(f"{top}/.git"):
            top = os.path.dirname(top)
        is_ours = top != "/" and (inside(top, zones.root) or inside(zones.root, top))
        found.setdefault(top if is_ours else "", []).append(path)
    return found


def _files_at(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for directory, _, names in os.walk(path):
        yield from (file for name in names if not os.path.islink(file := os.path.join(directory, name)))


def _may_be_file(path: str) -> bool:
    """A file also counts while its directory cannot be entered."""
    try:
        return not os.path.isdir(path) and bool(os.lstat(path)) and not os.path.islink(path)
    except OSError as error:
        return isinstance(error, PermissionError)
