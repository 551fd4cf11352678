"""A project's settings, zones and reflexes, kept up to date: everything that a verdict depends on."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

from msgspec.structs import replace

from cortex.config import loading
from cortex.config.settings import Settings
from cortex.config.trust import files
from cortex.config.trust import settings as trust
from cortex.config.trust.files import DIRECTORY, SETTINGS, Files
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.zones import compute_zones
from cortex.reflexes import abide
from cortex.reflexes.policy import Policy, misspelled
from cortex.types import CortexError, Kind, Operation, Verdict
from cortex.util.files import stamp
from cortex.util.masking import Masker
from cortex.util.paths import resolve
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:
    from cortex.policy.reflex_processes import ReflexProcesses, Watcher
    from cortex.reflexes.project.reflex_set import ReflexSet
    from cortex.sandbox.supervisor import Supervisor

# For each path of an operation, whether it acts on what a link points to, and not on the link.
_FOLLOWS: dict[Kind, tuple[bool, ...]] = {
    "mkdir": (False,),
    "delete": (False,),
    "move": (False, False),
    "link": (True, False),
}
_REST_PER_FILE = 20e-6  # seconds between looks at the disk within a turn, so that a large directory slows no loop


class SessionOverrides(Protocol):
    """What holds for one session alone."""

    def applied(self, settings: Settings) -> Settings: ...
    def hide(self, text: str) -> str: ...


class PolicyEngine:
    """Safe to share between threads.

    A process that does not outlive a command, such as a harness's hook, names it with a token `SESSION/CALL`:
    `before_command(token)` here, `after_command(token)` in any process, and `after_turn(SESSION)` for any left over.
    """

    def __init__(
        self, root: str, supervisor: "Supervisor | None" = None, overrides: "SessionOverrides | None" = None
    ) -> None:
        self.root = root
        usual = Masker(os.environ).mask
        self.mask: Callable[[str], str] = (lambda text: usual(overrides.hide(text))) if overrides else usual
        self._overrides = overrides
        self._supervisor = supervisor
        self._environ = dict(os.environ)
        self._lock = threading.RLock()
        self._ledger = self._open_ledger()
        self._watched = [*(path for path, is_users in loading.files(root) if is_users), trust.path(root)]
        self._settings_problem = self._ledger_problem = ""
        self._reflex_processes: ReflexProcesses | None = None
        self._watcher: Watcher | None = None
        self._running = self._refreshes = 0
        self._may_have_strays = self._is_closed = False
        self._next_look = 0.0
        self._place = self._ledger.reflex_dir()
        self._files = self._reflex_files()
        self._sources = self._current_sources()
        self._load()

    def refresh(self) -> None:
        """Take in changed settings and reflexes. A broken settings file leaves the earlier ones in force."""
        with self._lock:
            self._reload_if_changed()
            if (sources := self._current_sources()) != self._sources:
                self._sources, self._settings_problem = sources, ""
                try:
                    self._load()
                except CortexError as error:
                    self._settings_problem = render("gate.stale_settings", why=error)
            self._refreshes += 1
            if self._reflex_processes and self._refreshes > 1 and not (self._watcher or self._is_closed):
                from cortex.policy.reflex_processes import Watcher  # a session of one turn would gain nothing

                self._watcher = Watcher(os.path.join(self.root, DIRECTORY), self._on_save)

    def file_operation(self, kind: Kind, *given: str | bytes, follow: bool = True, **details: Any) -> Operation:
        """An operation on paths as they are spelled, absolute or relative to the workspace."""
        if kind == "read" and given[0][:1] == b"/":  # most calls of all
            real = resolve(path := os.fsdecode(given[0]), follow=follow)
            return Operation(kind, (real,), () if real == path else (path,), **details)
        spelled = tuple(path and os.path.join(self.root, path) for path in map(os.fsdecode, given))
        follows = _FOLLOWS.get(kind, ()) + (follow,) * len(spelled)
        paths = tuple(resolve(path, follow=through) for path, through in zip(spelled, follows, strict=False))
        return Operation(kind, paths, () if paths == spelled else spelled, **details)

    def judge(self, op: Operation, raw: object = None) -> Verdict:
        """What the reflexes say, whatever the mode. `raw` is a harness's own payload, for the project's reflexes."""
        if self._files:
            with self._lock:
                if time.monotonic() >= self._next_look:
                    self._reload_if_changed()
                if reflex_set := self._reflex_set():
                    return reflex_set.judge(op, self.policy.judge, self._moved, raw)
        return self.policy.judge(op)

    def is_project_reflex(self, name: str) -> bool:
        with self._lock:
            return bool(self._files and (reflex_set := self._reflex_set()) and reflex_set.has(name))

    def before_command(self, token: str = "") -> None:
        """One of the agent's commands is about to start. Raises CortexError if that cannot be recorded."""
        with self._lock:
            self._ledger.commands_start(token)
            if not token:
                self._running += 1
                self._may_have_strays = True
            self._follow_ledger()

    def after_command(self, token: str = "") -> None:
        """One of the agent's commands has exited. What it left running may go on until the turn ends."""
        with self._lock:
            if not token:
                self._running -= 1
            self._end_commands(token)
            self._reload_if_changed()

    def after_turn(self, token: str = "") -> None:
        """Every process of the turn has gone, but for jobs."""
        with self._lock:
            if token or self._may_have_strays:
                self._may_have_strays = self._may_have_strays and bool(token)
                self._end_commands(token)

    def after_operation(self, op: Operation, output: str, exit_code: int | None, raw: object = None) -> list[str]:
        """What the project's reflexes have to add to the result of an operation."""
        if not self._files:
            return []
        with self._lock:
            reflex_set = self._reflex_set()
            return [self.mask(note) for note in reflex_set.reactions(op, output, exit_code, raw)] if reflex_set else []

    def notices(self) -> list[str]:
        with self._lock:
            withheld = ", ".join({f"{item.key} in {self.zones.short(item.file)}": 0 for item in self._withheld})
            own = [
                self._settings_problem,
                self._ledger_problem,
                withheld and render("gate.withheld", settings=withheld),
            ]
            for item in self._withheld:
                own += [f"{self.zones.short(item.file)}: {typo}" for typo in misspelled(item.key, item.value)]
            if waiting := self._ledger.record.waiting:
                own.append(render("project.waiting", files=abbreviate_list(waiting, 5)))
            if left_out := self._ledger.scan.left_out:
                limits = {"files": f"{files.MAX_FILES:,}", "megabytes": files.MAX_BYTES >> 20}
                own.append(render("project.left_out", names=abbreviate_list(left_out, 5), **limits))
            if reflex_set := self._reflex_set():
                own += map(self.mask, reflex_set.notices())
            return [*filter(None, own), *self.policy.notices()]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end_commands("")
            if self._reflex_processes:
                self._reflex_processes.close()
        if self._watcher:
            self._watcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_ledger(self) -> AcceptedPolicy:
        return AcceptedPolicy(self.root)

    def _load(self) -> None:
        loaded = loading.load(self.root, self._environ, loading.in_force(self._ledger))
        self.settings, self._withheld = loaded.settings, loaded.withheld
        if self._overrides:
            self.settings = self._overrides.applied(self.settings)
        self.zones = compute_zones(self.root, self.settings, self._environ)
        self.policy = Policy(self.zones, self.settings, self._place)

    def _current_sources(self) -> list[object]:
        accepted, left_out = self._ledger.record.accepted, self._ledger.scan.left_out
        return [*map(stamp, self._watched), *map(accepted.get, SETTINGS), left_out]

    def _reflex_files(self) -> Files:
        return {name: file for name, file in self._ledger.record.accepted.items() if name not in SETTINGS}

    def _reload_if_changed(self) -> None:
        if not (self._is_closed or self._ledger.is_current()):
            with self._updating_trust():
                self._ledger.update()
        self._next_look = time.monotonic() + _REST_PER_FILE * len(self._files)

    def _end_commands(self, token: str) -> None:
        if token or self._is_closed or not (self._running or self._may_have_strays):
            with self._updating_trust():
                self._ledger.commands_end(token)

    @contextlib.contextmanager
    def _updating_trust(self) -> Iterator[None]:
        """Around a change to the ledger. If it fails, the earlier policy holds."""
        try:
            yield
            self._follow_ledger()
            self._ledger_problem = ""
        except CortexError as error:
            self._ledger_problem = render("project.stale", why=error)

    def _follow_ledger(self) -> None:
        if (place := self._ledger.reflex_dir()) != self._place:
            self._place, self.policy = place, Policy(self.zones, self.settings, place)
        self._files = self._reflex_files()
        if self._reflex_processes and not self.has_reflexes():
            self._reflex_processes.dismiss()

    def has_reflexes(self) -> bool:
        return len(self._files) > (abide.FILE in self._files)

    def _reflex_set(self) -> "ReflexSet | None":
        if self._is_closed or not self.has_reflexes():
            return None
        if self._reflex_processes is None:
            from cortex.policy.reflex_processes import ReflexProcesses

            self._reflex_processes = ReflexProcesses(self._supervisor)
        return self._reflex_processes.reflex_set(
            self._files, self._place, self._ledger.record.trusted, self.zones, self.settings
        )

    def _on_save(self) -> None:
        with self._lock:
            self._reload_if_changed()
            if self.settings.mode != "off" and (reflex_set := self._reflex_set()):
                reflex_set.warm_up()

    def _moved(self, op: Operation, spelled: list[str]) -> Operation:
        try:
            moved = self.file_operation(op.kind, *spelled)
        except OSError as error:
            raise ValueError(str(error)) from None
        return replace(op, paths=moved.paths, spelled=moved.spelled)
