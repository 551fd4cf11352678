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
from cortex.config.trust.files import FOLDER, SETTINGS, Files
from cortex.config.trust.policy import Ledger
from cortex.config.zones import survey
from cortex.reflexes import abide
from cortex.reflexes.policy import Policy, misspelled
from cortex.reflexes.project.merge import decide
from cortex.types import CortexError, Kind, Operation, Verdict
from cortex.util.files import stamp
from cortex.util.masking import Masker
from cortex.util.paths import resolve
from cortex_prompts import few, say

if TYPE_CHECKING:
    from cortex.policy.reflex_processes import Residents
    from cortex.reflexes.project.reflex_set import Panel
    from cortex.reflexes.project.watcher import Watcher
    from cortex.sandbox.supervisor import Supervisor

# For each path of an operation, whether it acts on what a link points to, and not on the link.
_FOLLOWS: dict[Kind, tuple[bool, ...]] = {
    "mkdir": (False,),
    "delete": (False,),
    "move": (False, False),
    "link": (True, False),
}
_REST_PER_FILE = 20e-6  # seconds between looks at the disk within a turn, so that a large folder slows no loop


class OwnTerms(Protocol):
    """What holds for one session alone."""

    def applied(self, settings: Settings) -> Settings: ...
    def hide(self, text: str) -> str: ...


class Guard:
    """Safe to share between threads.

    A process that does not outlive a command, such as a harness's hook, names it with a token `SESSION/CALL`:
    `before_command(token)` here, `after_command(token)` in any process, and `after_turn(SESSION)` for any left over.
    """

    def __init__(self, root: str, supervisor: "Supervisor | None" = None, terms: "OwnTerms | None" = None) -> None:
        self.root = root
        usual = Masker(os.environ).mask
        self.mask: Callable[[str], str] = (lambda text: usual(terms.hide(text))) if terms else usual
        self._terms = terms
        self._supervisor = supervisor
        self._environ = dict(os.environ)
        self._lock = threading.RLock()
        self._ledger = self._open_ledger()
        self._watched = [*(path for path, is_users in loading.files(root) if is_users), trust.path(root)]
        self._settings_problem = self._ledger_problem = ""
        self._residents: Residents | None = None
        self._watcher: Watcher | None = None
        self._running = self._refreshes = 0
        self._may_have_strays = self._is_closed = False
        self._next_look = 0.0
        self._place = self._ledger.place()
        self._files = self._reflex_files()
        self._sources = self._current_sources()
        self._load()

    def refresh(self) -> None:
        """Take in changed settings and reflexes. A broken settings file leaves the earlier ones in force."""
        with self._lock:
            self._look()
            if (sources := self._current_sources()) != self._sources:
                self._sources, self._settings_problem = sources, ""
                try:
                    self._load()
                except CortexError as error:
                    self._settings_problem = say("gate.stale_settings", why=error)
            self._refreshes += 1
            if self._residents and self._refreshes > 1 and not (self._watcher or self._is_closed):
                from cortex.reflexes.project.watcher import Watcher  # a session of one turn would gain nothing

                self._watcher = Watcher(os.path.join(self.root, FOLDER), self._on_save)

    def on_files(self, kind: Kind, *given: str | bytes, follow: bool = True, **details: Any) -> Operation:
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
                    self._look()
                if panel := self._panel():
                    return decide(
                        op, self.policy.judge, lambda form: panel.verdicts(form, self._moved, form is op and raw)
                    )
        return self.policy.judge(op)

    def is_project_reflex(self, name: str) -> bool:
        with self._lock:
            return bool(self._files and (panel := self._panel()) and panel.has(name))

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
            self._look()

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
            panel = self._panel()
            return [self.mask(note) for note in panel.reactions(op, output, exit_code, raw)] if panel else []

    def notices(self) -> list[str]:
        with self._lock:
            withheld = ", ".join({f"{item.key} in {self.zones.short(item.file)}": 0 for item in self._withheld})
            own = [self._settings_problem, self._ledger_problem, withheld and say("gate.withheld", settings=withheld)]
            for item in self._withheld:
                own += [f"{self.zones.short(item.file)}: {typo}" for typo in misspelled(item.key, item.value)]
            if waiting := self._ledger.record.waiting:
                own.append(say("project.waiting", files=few(waiting, 5)))
            if left_out := self._ledger.scan.left_out:
                limits = {"files": f"{files.MAX_FILES:,}", "megabytes": files.MAX_BYTES >> 20}
                own.append(say("project.left_out", names=few(left_out, 5), **limits))
            if panel := self._panel():
                own += map(self.mask, panel.notices())
            return [*filter(None, own), *self.policy.notices()]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end_commands("")
            if self._residents:
                self._residents.close()
        if self._watcher:
            self._watcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_ledger(self) -> Ledger:
        return Ledger(self.root)

    def _load(self) -> None:
        loaded = loading.load(self.root, self._environ, loading.in_force(self._ledger))
        self.settings, self._withheld = loaded.settings, loaded.withheld
        if self._terms:
            self.settings = self._terms.applied(self.settings)
        self.zones = survey(self.root, self.settings, self._environ)
        self.policy = Policy(self.zones, self.settings, self._place)

    def _current_sources(self) -> list[object]:
        accepted, left_out = self._ledger.record.accepted, self._ledger.scan.left_out
        return [*map(stamp, self._watched), *map(accepted.get, SETTINGS), left_out]

    def _reflex_files(self) -> Files:
        return {name: file for name, file in self._ledger.record.accepted.items() if name not in SETTINGS}

    def _look(self) -> None:
        if not (self._is_closed or self._ledger.is_current()):
            with self._following():
                self._ledger.update()
        self._next_look = time.monotonic() + _REST_PER_FILE * len(self._files)

    def _end_commands(self, token: str) -> None:
        if token or self._is_closed or not (self._running or self._may_have_strays):
            with self._following():
                self._ledger.commands_end(token)

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        """Around a change to the ledger. If it fails, the earlier policy holds."""
        try:
            yield
            self._follow_ledger()
            self._ledger_problem = ""
        except CortexError as error:
            self._ledger_problem = say("project.stale", why=error)

    def _follow_ledger(self) -> None:
        if (place := self._ledger.place()) != self._place:
            self._place, self.policy = place, Policy(self.zones, self.settings, place)
        self._files = self._reflex_files()
        if self._residents and not self.has_reflexes():
            self._residents.dismiss()

    def has_reflexes(self) -> bool:
        return len(self._files) > (abide.FILE in self._files)

    def _panel(self) -> "Panel | None":
        if self._is_closed or not self.has_reflexes():
            return None
        if self._residents is None:
            from cortex.policy.reflex_processes import Residents

            self._residents = Residents(self._supervisor)
        return self._residents.panel(self._files, self._place, self._ledger.record.trusted, self.zones, self.settings)

    def _on_save(self) -> None:
        with self._lock:
            self._look()
            if self.settings.mode != "off" and (panel := self._panel()):
                panel.warm_up()

    def _moved(self, op: Operation, spelled: list[str]) -> Operation:
        try:
            moved = self.on_files(op.kind, *spelled)
        except OSError as error:
            raise ValueError(str(error)) from None
        return replace(op, paths=moved.paths, spelled=moved.spelled)
