"""Everything that a verdict depends on, kept up to date: a project's settings, its zones and its rules."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

from msgspec.structs import replace

from cortex.config import loading
from cortex.config.settings import Settings
from cortex.config.trust.files import DIRECTORY, MAX_BYTES, MAX_FILES, SETTINGS, Files
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.config.zones import Zones, compute_zones
from cortex.policy.project_secrets import ProjectSecrets
from cortex.reflexes import abide
from cortex.reflexes.policy import BuiltinRules, misspelled
from cortex.types import CortexError, Kind, Operation, Verdict
from cortex.util import log
from cortex.util.files import stamp
from cortex.util.masking import Masker
from cortex.util.paths import resolve
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:
    from cortex.policy.reflex_processes import ReflexProcesses, Watcher
    from cortex.reflexes.project.discovery import ProjectReflex
    from cortex.reflexes.project.reflex_set import ReflexSet
    from cortex.sandbox.supervisor import Supervisor

# For each path of an operation, whether it acts on what a link points to, and not on the link.
_FOLLOWS: dict[Kind, tuple[bool, ...]] = {
    "mkdir": (False,),
    "delete": (False,),
    "move": (False, False),
    "link": (True, False),
}
# Within a turn, the pause between checks for changed rules grows with the number of files to `stat`. A large `.reflex/`
# then does not slow down a program that makes many operations.
_CHECK_SECONDS_PER_FILE = 20e-6


class SessionOverrides(Protocol):
    """Settings and secrets that apply to one session only."""

    def applied(self, settings: Settings) -> Settings:
        """The project's settings with the session's own on top."""

    def hide(self, text: str) -> str:
        """The text with the session's own secrets masked."""


class PolicyEngine:
    """Judges operations by the policy that is in force in one project. It is safe to share between threads.

    `settings`, `zones` and `builtin_rules` are replaced as the files change, so do not keep them. The constructor
    raises CortexError if the settings or the record of trust cannot be read. Later failures become notices.

    A change to the policy during one of the agent's commands waits for `cortex trust`, so the engine must be told of
    each command. A host process calls `before_command()`, `after_command()` and `after_turn()`. A hook exits before the
    command does, so it names the command with a token `SESSION/CALL`: one process calls `before_command(token)`, a
    later one `after_command(token)`, and `after_turn(SESSION)` ends the commands that got no result.
    """

    def __init__(
        self, root: str, supervisor: "Supervisor | None" = None, overrides: "SessionOverrides | None" = None
    ) -> None:
        self.root = root
        self.secrets = self._open_secrets()
        mask = Masker(os.environ, [self.secrets]).mask
        self.mask: Callable[[str], str] = (lambda text: mask(overrides.hide(text))) if overrides else mask
        self._overrides = overrides
        self._supervisor = supervisor
        self._environ = dict(os.environ)
        self._lock = threading.RLock()
        self._is_closed = False
        self._settings_problem = self._trust_problem = ""
        self._running_commands = 0
        self._may_have_background_processes = False  # an exited command may have left some, until the turn ends

        self._reflex_processes: ReflexProcesses | None = None
        self._watcher: Watcher | None = None
        self._refreshes = 0
        self._next_check = 0.0

        self._accepted = self._open_accepted_policy()
        self._policy_root = self._accepted.policy_root()
        self._reflex_files = self._accepted_reflex_files()
        self._user_files = [file.path for file in loading.files(root) if file.is_users] + [TrustedSettings.path(root)]
        self._settings_version = self._current_settings_version()
        self._server_stamps: dict[str, object] = {}
        self._apply_settings()

    def refresh(self) -> None:
        """Take in changed settings and rules before a turn. Broken settings can only tighten the earlier ones."""
        with self._lock:
            self._reload_if_changed()
            version = self._current_settings_version()
            if version != self._settings_version or self._have_server_files_changed():
                self._settings_version, self._settings_problem = version, ""
                try:
                    self._apply_settings()
                    log.debug("reloaded the settings of %s", self.root)
                except CortexError as error:
                    log.exception("the earlier settings stay in force")
                    self._settings_problem = render("gate.stale_settings", why=error)
                    self._add_readable_restrictions()
            self.secrets.refresh()
            self._refreshes += 1
            # Watching starts with the second turn, since a session of one turn would gain nothing from it.
            if self._reflex_processes and self._refreshes > 1 and not (self._watcher or self._is_closed):
                from cortex.policy.reflex_processes import Watcher

                self._watcher = Watcher(os.path.join(self.root, DIRECTORY), self._on_save)

    def forget_settings(self) -> None:
        """Have the next `refresh` apply the settings again, since the overrides have changed."""
        self._settings_version = []

    def file_operation(self, kind: Kind, *given: str | bytes, follow: bool = True, **details: Any) -> Operation:
        """Build an operation from paths that are absolute or relative to the workspace, with their links resolved."""
        if kind == "read" and given[0][:1] == b"/":  # a shortcut for the commonest call
            real = resolve(path := os.fsdecode(given[0]), follow=follow)
            return Operation(kind, (real,), () if real == path else (path,), **details)
        spelled = tuple(path and os.path.join(self.root, path) for path in map(os.fsdecode, given))
        follows = _FOLLOWS.get(kind, ()) + (follow,) * len(spelled)
        paths = tuple(resolve(path, follow=through) for path, through in zip(spelled, follows, strict=False))
        return Operation(kind, paths, () if paths == spelled else spelled, **details)

    def judge(self, op: Operation, raw: object = None) -> Verdict:
        """The verdict of all rules, whatever the mode. `raw` is a harness's own payload, which project rules get."""
        if op.kind == "shell" and self._refreshes > 1:
            self.secrets.search_far()
        if self._reflex_files:
            with self._lock:
                if time.monotonic() >= self._next_check:
                    self._reload_if_changed()
                if reflex_set := self._reflex_set():
                    return reflex_set.judge(op, self.builtin_rules.judge, self._with_paths, raw)
        return self.builtin_rules.judge(op)

    def has_reflexes(self) -> bool:
        """Whether the project may have rules that run as processes. `abide.yaml` is read by a built-in rule."""
        return len(self._reflex_files) > (1 if abide.FILE in self._reflex_files else 0)

    def is_project_reflex(self, name: str) -> bool:
        """Whether a name in a verdict is that of a project rule."""
        with self._lock:
            return bool(self._reflex_files and (reflex_set := self._reflex_set()) and reflex_set.has(name))

    def unusable_reflexes(self) -> "list[ProjectReflex]":
        """The project rules that cannot run on this machine."""
        with self._lock:
            return reflex_set.unusable() if (reflex_set := self._reflex_set()) else []

    def before_command(self, token: str = "") -> None:
        """Record that one of the agent's commands is about to start. Raises CortexError if that cannot be stored."""
        if not token:
            self.secrets.search_far(unless_noted=self._refreshes <= 1)
        with self._lock:
            self._accepted.commands_start(token)
            if not token:
                self._running_commands += 1
                self._may_have_background_processes = True
            self._apply_accepted_rules()

    def after_command(self, token: str = "") -> None:
        """Record that a command has exited. In a host process, what it left running counts until the turn ends."""
        self.secrets.refresh()
        with self._lock:
            if not token:
                self._running_commands -= 1
            self._end_commands(token)
            self._reload_if_changed()

    def after_turn(self, token: str = "") -> None:
        """Record that every process of the turn has ended, apart from jobs."""
        with self._lock:
            if token:
                self._end_commands(token)
            elif self._may_have_background_processes:
                self._may_have_background_processes = False
                self._end_commands()

    def after_operation(self, op: Operation, output: str, exit_code: int | None, raw: object = None) -> list[str]:
        """The notes that project rules add to the result of an operation."""
        if not self._reflex_files:
            return []
        with self._lock:
            reflex_set = self._reflex_set()
            return [self.mask(note) for note in reflex_set.reactions(op, output, exit_code, raw)] if reflex_set else []

    def waiting(self) -> str:
        """The notice about changed policy files that wait for `cortex trust`, or an empty string."""
        names = self._accepted.record.waiting
        return render("project.waiting", files=abbreviate_list(names, 5)) if names else ""

    def notices(self) -> list[str]:
        """One line for each part of the policy that is broken, misspelled or not yet in force."""
        with self._lock:
            found = [self._settings_problem, self._trust_problem]
            if self._withheld:
                names = dict.fromkeys(f"{item.key} in {self.zones.short(item.file)}" for item in self._withheld)
                found.append(render("gate.withheld", settings=", ".join(names)))
            for item in self._withheld:
                found += [f"{self.zones.short(item.file)}: {typo}" for typo in misspelled(item.key, item.value)]
            found += map(self.mask, self._loaded.server_problems())
            found.append(self.waiting())
            if left_out := self._accepted.scan.left_out:
                limits = {"files": f"{MAX_FILES:,}", "megabytes": MAX_BYTES >> 20}
                found.append(render("project.left_out", names=abbreviate_list(left_out, 5), **limits))
            if reflex_set := self._reflex_set():
                found += map(self.mask, reflex_set.notices())
            return [*filter(None, found), *self.builtin_rules.notices()]

    def release(self) -> None:
        """Stop the project rules' processes and all watching. The next turn starts what it needs."""
        with self._lock:
            watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()
        with self._lock:
            if self._reflex_processes:
                self._reflex_processes.release()
        self.secrets.release()

    def close(self) -> None:
        """Stop the processes of the project rules, and remove this process's marker of running commands."""
        with self._lock:
            self._is_closed = True
            self._end_commands()
            if self._reflex_processes:
                self._reflex_processes.close()
        if self._watcher:
            self._watcher.close()
        self.secrets.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The hook's subclass overrides the next five methods.

    def _open_secrets(self) -> ProjectSecrets:
        return ProjectSecrets(self.root)

    def _open_reflex_processes(self) -> "ReflexProcesses":
        from cortex.policy.reflex_processes import ReflexProcesses

        return ReflexProcesses(self._supervisor)

    def _open_accepted_policy(self) -> AcceptedPolicy:
        return AcceptedPolicy(self.root)

    def _load_settings(self) -> loading.Loaded:
        return loading.load(self.root, self._environ, loading.in_force(self._accepted))

    def _compute_zones(self) -> Zones:
        return compute_zones(self.root, self.settings, self._environ)

    def _apply_settings(self) -> None:
        self._use(self._load_settings())

    def _add_readable_restrictions(self) -> None:
        from cortex.config import recovery

        self._use(recovery.tightened(self._loaded, recovery.load(self.root, self._environ, self._accepted)))

    def _have_server_files_changed(self) -> bool:
        """The files of servers that the settings name are known only after loading, so they have their own stamps."""
        before = self._server_stamps
        self._server_stamps = {file.source: stamp(file.source) for file in self._loaded.server_files}
        return self._server_stamps != before

    def _use(self, loaded: loading.Loaded) -> None:
        self._loaded = loaded
        self.unavailable_servers = loaded.unavailable()  # why each cannot be called, by name
        self.settings: Settings = self._overrides.applied(loaded.settings) if self._overrides else loaded.settings
        self._withheld = loaded.withheld
        self.secrets.refresh(self.settings)
        self.zones = self._compute_zones()
        log.debug("the project %s has the mode %s", self.root, self.settings.mode)
        self.builtin_rules = BuiltinRules(self.zones, self.settings, self._policy_root)

    def _current_settings_version(self) -> list[object]:
        """A value that changes whenever the settings must be loaded again."""
        accepted, left_out = self._accepted.record.accepted, self._accepted.scan.left_out
        return [*map(stamp, self._user_files), *map(accepted.get, SETTINGS), left_out]

    def _accepted_reflex_files(self) -> Files:
        return {name: file for name, file in self._accepted.record.accepted.items() if name not in SETTINGS}

    def _reload_if_changed(self) -> None:
        if not (self._is_closed or self._accepted.is_current()):
            with self._updating_trust():
                self._accepted.update()
        self._next_check = time.monotonic() + _CHECK_SECONDS_PER_FILE * len(self._reflex_files)

    def _end_commands(self, token: str = "") -> None:
        """This process has one marker for all its commands, which stays for as long as any of them may run."""
        if token or self._is_closed or not (self._running_commands or self._may_have_background_processes):
            with self._updating_trust():
                self._accepted.commands_end(token)

    @contextlib.contextmanager
    def _updating_trust(self) -> Iterator[None]:
        """Wraps a call that updates the accepted policy. If it fails, the earlier policy holds, with a notice."""
        try:
            yield
            self._apply_accepted_rules()
            self._trust_problem = ""
        except CortexError as error:
            log.exception("the earlier policy stays in force")
            self._trust_problem = render("project.stale", why=error)

    def _apply_accepted_rules(self) -> None:
        if (directory := self._accepted.policy_root()) != self._policy_root:
            self._policy_root, self.builtin_rules = directory, BuiltinRules(self.zones, self.settings, directory)
        self._reflex_files = self._accepted_reflex_files()
        if self._reflex_processes and not self.has_reflexes():
            self._reflex_processes.stop()

    def _reflex_set(self) -> "ReflexSet | None":
        """The project rules that are in force, or None if there are none."""
        if self._is_closed or not self.has_reflexes():
            return None
        if self._reflex_processes is None:
            self._reflex_processes = self._open_reflex_processes()
        return self._reflex_processes.reflex_set(
            self._reflex_files, self._policy_root, self._accepted.record.trusted, self.zones, self.settings
        )

    def _on_save(self) -> None:
        """Start the changed rules while the session is idle, so that the next turn need not wait for them."""
        with self._lock:
            self._reload_if_changed()
            if self.settings.mode != "off" and (reflex_set := self._reflex_set()):
                reflex_set.warm_up()

    def _with_paths(self, op: Operation, spelled: list[str]) -> Operation:
        """The operation with the paths that a project rule wants. Raises ValueError if one cannot be resolved."""
        try:
            moved = self.file_operation(op.kind, *spelled)
        except OSError as error:
            raise ValueError(str(error)) from None
        return replace(op, paths=moved.paths, spelled=moved.spelled)
