"""Decide which version of a project's policy files is in force, and store what the user has trusted.

Cortex cannot tell the user's edit of a policy file from a command's, so the time of the edit decides. While one of the
agent's commands may be running, a marker file says so. Any process that reads the policy compares the files on disk
with the accepted versions in `policy/ledger.json`, under a lock, and moves each file between two states:

    State     The file on disk                      Markers  Next state
    accepted  has changed                           none     accepted, with the new content
    accepted  has changed                           some     waiting; the old content stays in force
    either    has settings that only got tighter    any      accepted, with the new content
    waiting   equals the accepted content again     any      accepted
    waiting   is accepted by `cortex trust`         any      accepted, with the content that the user was shown
    waiting   has changed in any other way          any      waiting

There are two kinds of marker:

    Name            Made by                             Removed                           Stale
    running-RANDOM  a host process, which locks it      when its commands have ended      once the lock is free
    token-HASH      a hook, for a harness's command     at a result, a stop or a prompt   after 15 minutes

A stale marker counts one last time, because its command may have made a change that no process has seen yet. Then it
is removed. Any other file in the directory is ignored.

The record follows a project that is renamed. For one that is replaced, see `hand_over`.

A file being in force does not let it loosen the settings. For that, `loading` also needs each loosening value to be in
`trust.json`. That is a file of its own so that the user can withdraw this trust by deleting it.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from cortex.config import servers, sources
from cortex.config.paths import Workspace, project_directory
from cortex.config.settings import ONLY_TIGHTEN, SCALES, Server
from cortex.config.trust.files import SETTINGS, File, Files, Scan, write_files
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import read_versioned, replacing, stamp, write_atomic
from cortex.util.locks import is_locked, locking, try_lock

FORMAT = 1  # of both stored files
_HOST_MARKER, _HOOK_MARKER = "running-", "token-"
_HOOK_MARKER_SECONDS = 15 * 60  # longer than harnesses let a command run
_MAX_TIGHTENING_BYTES = 16 << 10


class Ledger(msgspec.Struct):
    """The content of `policy/ledger.json`."""

    format: int = FORMAT
    accepted: Files = {}  # the version of each file that is in force
    waiting: list[str] = []  # the files whose version on disk waits for `cortex trust`
    trusted: dict[str, str] = {}  # the fingerprint of each project rule that may do more than read, by path
    proposed: dict[str, str] = {}  # a digest of each waiting version, for `hand_over`


class TrustedSettings(msgspec.Struct):
    """The content of `trust.json`: the loosening settings that the user agreed to, as pairs of key and value."""

    format: int = FORMAT
    settings: list[tuple[str, Any]] = []

    @staticmethod
    def path(root: str) -> str:
        return os.path.join(project_directory(root), "trust.json")

    @classmethod
    def read(cls, root: str) -> "TrustedSettings":
        return _read_record(cls.path(root), cls, "delete it and run `cortex trust` again")

    def write(self, root: str) -> None:
        project_directory(root, create=True)
        try:
            write_atomic(self.path(root), msgspec.json.format(msgspec.json.encode(self)))
        except OSError as error:
            raise CortexError(f"{self.path(root)} cannot be written: {error.strerror}") from None

    def covers(self, key: str, value: object) -> bool:
        """Whether a value is trusted. A list is checked item by item, so that it may be shortened or reordered."""
        trusted = [known for name, known in self.settings if name == key]
        if key == servers.KEY and isinstance(value, dict):
            return all(any(_covers_server(known, *item) for known in trusted) for item in value.items())
        plain = msgspec.json.decode(msgspec.json.encode(value))
        if isinstance(plain, list):
            return all(any(item in known for known in trusted if isinstance(known, list)) for item in plain)
        return plain in trusted


def _covers_server(known: Any, name: str, server: Server) -> bool:
    """A trusted server stays so with fewer tools, another time limit or another transport to the same URL."""
    try:
        return servers.is_within(server, msgspec.convert(known[name], Server))
    except (LookupError, TypeError, ValueError):
        return False


class _HeldMarker(msgspec.Struct, frozen=True):
    name: str
    descriptor: int  # holds the lock


class AcceptedPolicy:
    """One process's view of the policy files: `scan` has them as they are on disk, and `record` as they are in force.

    It is not safe to share between threads. Methods raise CortexError if the stored record cannot be used.
    """

    def __init__(self, root: str, *, update: bool = True) -> None:
        """Without `update`, the stored record is not read yet: the files on disk are in force, with no rule trusted."""
        self.root = root
        self._workspace = Workspace(root)
        self.scan = Scan(root)
        self.record = Ledger(accepted=self.scan.files)
        self._directory = os.path.join(self._workspace.directory, "policy")
        self._path = os.path.join(self._directory, "ledger.json")
        self._own_marker: _HeldMarker | None = None
        self._others_are_running = False
        self._directory_stamp: object = None
        # The record as it is stored, which is decoded again only when its stamp changes.
        self._stored = Ledger()
        self._stored_stamp: object = None
        if update:
            self.update()

    def is_current(self) -> bool:
        """Whether `update` would find nothing new. Another process's marker can go stale with no change on disk."""
        return (
            not self._others_are_running and self.scan.is_current() and stamp(self._directory) == self._directory_stamp
        )

    def update(self) -> None:
        """Take in changes to the policy files, and to the markers and the record of other processes."""
        self._rescan()
        # The order matters: if the directory is missing after the scan, no command had started during the scan.
        if os.access(self._directory, os.F_OK):
            with self._locked():
                self._reconcile()
        else:
            self._workspace.require_in_place()
            self.record = Ledger(accepted=self.scan.files)
            self._directory_stamp, self._others_are_running = None, False

    def commands_start(self, token: str = "") -> None:
        """Store the present policy, and make a marker: a hook's with a token, else this process's own."""
        if self._own_marker and not token:
            return
        with self._locked():
            self._reconcile()
            self._save()
            name = _marker_name(token) if token else _HOST_MARKER + os.urandom(8).hex()
            descriptor = os.open(path := os.path.join(self._directory, name), os.O_RDONLY | os.O_CREAT, 0o600)
            if token:
                os.close(descriptor)
                os.utime(path)  # the same token may be used again, and then its time starts afresh
            else:
                try_lock(descriptor)  # it succeeds, since markers are only probed under the directory's lock
                self._own_marker = _HeldMarker(name, descriptor)

    def commands_end(self, token: str = "") -> None:
        """Remove the marker that `commands_start` made. A token also ends those below it: `a` ends `a/1` and `a/2`."""
        if token:
            if os.access(self._directory, os.F_OK):
                self._remove_markers(_marker_name(token))
        elif marker := self._own_marker:
            try:
                self._remove_markers(marker.name)
            finally:
                self._own_marker = None
                os.close(marker.descriptor)

    def proposed(self) -> dict[str, File | None]:
        """The waiting files as they are on disk, with None for one that was deleted."""
        return {name: self.scan.files.get(name) for name in self.record.waiting}

    def accept(self, shown: Mapping[str, File | None], trusted: Mapping[str, str]) -> None:
        """Put in force exactly what the user was shown, and replace the fingerprints of the trusted project rules.

        A file that has changed again since it was shown goes on waiting.
        """
        with self._locked():
            self._reconcile()
            accepted = {name: file for name, file in {**self.record.accepted, **shown}.items() if file}
            waiting = [name for name in self.record.waiting if accepted.get(name) != self.scan.files.get(name)]
            self.record = Ledger(FORMAT, accepted, waiting, dict(trusted), _digests(waiting, self.scan.files))
            self._save()

    def policy_root(self) -> str:
        """The directory whose `.reflex/` holds the accepted rules: the project, or a copy while a change waits."""
        if all(name in SETTINGS for name in self.record.waiting):
            return self.root
        # The copy has links into the project, so it is of no use after a rename.
        inputs = (os.fsencode(self.root), self.record.accepted, self.record.waiting, self.record.trusted)
        digest = hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()
        copy = os.path.join(self._directory, "copies", digest[:16])
        if not os.path.isdir(copy):
            with self._locked():
                if not os.path.isdir(copy):
                    with replacing(copy) as draft:
                        self._copy_accepted(draft)
        return copy

    def _copy_accepted(self, target: str) -> None:
        """A rule may import or read other files by a relative path, so whatever does not wait is linked in too."""
        os.makedirs(target)
        write_files(target, self.record.accepted)
        for directory in [directory.removeprefix(target) for directory, _, _ in os.walk(target)]:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in (f"{directory}/{entry}" for entry in os.listdir(self.root + directory)):
                    waits = any(f"/{other}/".startswith(f"{name}/") for other in self.record.waiting)
                    if not waits and not os.path.lexists(target + name):
                        os.symlink(self.root + name, target + name)

    def _remove_markers(self, prefix: str) -> None:
        with self._locked():
            self._reconcile()
            if self.record.waiting:
                self._save()  # if this fails the markers must stay, or the change would be accepted
            for name in os.listdir(self._directory):
                if name.startswith(prefix):
                    os.unlink(os.path.join(self._directory, name))

    def _rescan(self) -> None:
        if not self.scan.is_current():
            self.scan = Scan(self.root)

    def _reconcile(self) -> None:
        """Apply the table in the module's docstring. The caller holds the lock."""
        self._directory_stamp = stamp(self._directory)
        markers = [name for name in os.listdir(self._directory) if name.startswith((_HOST_MARKER, _HOOK_MARKER))]
        others = [name for name in markers if not (self._own_marker and name == self._own_marker.name)]
        stale = [name for name in others if self._is_stale(name)]
        self._others_are_running = len(others) > len(stale)

        self._rescan()
        self._workspace.require_in_place()  # or the scan shows no files, or those of another project
        stored, on_disk = self._read(), self.scan.files
        may_wait = {*stored.accepted, *on_disk} if markers else stored.waiting
        changed = sorted(name for name in may_wait if stored.accepted.get(name) != on_disk.get(name))
        waiting = [
            name
            for name in changed
            if not _only_tightens(self.root, name, stored.accepted.get(name), on_disk.get(name))
        ]
        accepted = {name: file for name, file in on_disk.items() if name not in waiting}
        accepted |= {name: stored.accepted[name] for name in waiting if name in stored.accepted}
        self.record = Ledger(FORMAT, accepted, waiting, stored.trusted, _digests(waiting, on_disk))

        # Inside a confined command the directory is read-only. The markers then stay, for the next process to act on.
        with log.log_errors("the accepted policy was not stored", OSError):
            # A tightening is stored at once, so that the running command cannot take it back.
            if waiting != stored.waiting or waiting != changed or self.record.proposed != stored.proposed:
                log.debug("policy files that wait for trust: %s", waiting)
                self._save()
            for name in stale:
                os.unlink(os.path.join(self._directory, name))

    def _is_stale(self, marker: str) -> bool:
        path = os.path.join(self._directory, marker)
        if marker.startswith(_HOST_MARKER):
            return not is_locked(path)
        return time.time() - os.stat(path).st_mtime >= _HOOK_MARKER_SECONDS

    def _read(self) -> Ledger:
        if (now := stamp(self._path)) != self._stored_stamp:
            self._stored = _read_record(self._path, Ledger, "check the project's policy files, and delete it")
            self._stored_stamp = now
        return self._stored

    def _save(self) -> None:
        if self.record == self._stored:
            return
        write_atomic(self._path, msgspec.json.encode(self.record), durable=True)
        self._stored, self._stored_stamp = self.record, object()  # equal to no stamp, so the next read is from disk
        if not self.record.waiting and os.path.isdir(copies := os.path.join(self._directory, "copies")):
            import shutil  # slow to import, and seldom needed

            shutil.rmtree(copies, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The lock is on the directory itself, so that a process that may only read can take it too."""
        try:
            if not os.access(self._directory, os.F_OK):
                project_directory(self.root, create=True)
                os.makedirs(os.path.dirname(self._directory), mode=0o700, exist_ok=True)
                os.makedirs(self._directory, mode=0o700, exist_ok=True)
            descriptor = os.open(self._directory, os.O_RDONLY)
            try:
                with locking(descriptor):
                    yield
            finally:
                os.close(descriptor)
        except OSError as error:
            raise CortexError(f"{self._directory} cannot be used: {error.strerror}") from None


def hand_over(old: str, new: str, root: str) -> None:
    """A new project has taken the path of another. `old` and `new` are their data directories.

    A copy put in a project's place must not get its policy accepted. So if a command may have put it there, or it has a
    change that was waiting, the accepted files stay in force until `cortex trust`. No trust is handed over.
    Raises OSError or CortexError.
    """
    if not os.path.isdir(directory := f"{old}/policy"):
        return
    ledger, files = _read_record(f"{directory}/ledger.json", Ledger, "delete it"), Scan(root).files
    arrived = os.stat(root).st_ctime_ns
    markers = [
        name
        for name in os.listdir(directory)
        if name.startswith((_HOST_MARKER, _HOOK_MARKER)) and os.stat(f"{directory}/{name}").st_mtime_ns <= arrived
    ]
    now = _digests(ledger.waiting, files)
    waiting = [name for name in ledger.waiting if ledger.proposed.get(name, now[name]) == now[name]]
    if markers or waiting:
        os.makedirs(new, mode=0o700, exist_ok=True)
        untrusted = Ledger(FORMAT, ledger.accepted, waiting)
        write_atomic(f"{new}/policy/ledger.json", msgspec.json.encode(untrusted), durable=True)
        for name in markers:
            write_atomic(f"{new}/policy/{name}", b"")
            os.utime(f"{new}/policy/{name}", (0, 0))  # stale, so it counts once


def _digests(names: list[str], files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(files[name].content).hexdigest() if name in files else "" for name in names}


_Stored = TypeVar("_Stored", Ledger, TrustedSettings)


def _read_record(path: str, kind: type[_Stored], fix: str) -> _Stored:
    """A missing file is an empty record. `fix` tells the user what to do about a damaged one."""
    try:
        return read_versioned(path, kind, FORMAT) or kind()
    except (OSError, msgspec.DecodeError) as error:
        raise CortexError(f"{path}: {error}; {fix}") from None


def _marker_name(token: str) -> str:
    """Each part of the token is hashed separately, so that the name for `a` is a prefix of the name for `a/1`."""
    parts = token.encode("utf-8", "replace").split(b"/", 3)
    return _HOOK_MARKER + "-".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)


def _only_tightens(root: str, name: str, old: File | None, new: File | None) -> bool:
    """Whether a change to a settings file makes the policy stricter, and does nothing else.

    A new regular expression or a very large file does not count. Either could slow a hook down until it times out, and
    then the harness lets the call through.
    """
    if name not in SETTINGS or new is None or len(new.content) > _MAX_TIGHTENING_BYTES:
        return False
    try:
        before, after = (sources.from_file(f"{root}/{name}", one.content, root) if one else {} for one in (old, new))
    except CortexError:
        log.exception("a change to %s waits, since one of its versions cannot be parsed", name)
        return False

    def is_tighter(key: str) -> bool:
        if key not in ONLY_TIGHTEN:
            return key in SCALES and after.get(key) == SCALES[key][-1]
        had, has = set(before.get(key, ())), set(after.get(key, ()))
        return had <= has and not any(item.startswith("re:") for item in has - had)

    return before != after and all(is_tighter(key) for key in before | after if before.get(key) != after.get(key))
