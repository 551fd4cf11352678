"""The policy of a server's workspace, where that is not simply the project in which the server started."""

import os
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from cortex.config import loading
from cortex.config.settings import ONLY_TIGHTEN, SCALES, Settings
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.config.zones import Zones, inside
from cortex.effects.hidden_files import HiddenFiles
from cortex.policy.engine import PolicyEngine, SessionOverrides
from cortex.policy.project_secrets import ProjectSecrets
from cortex.reflexes.policy import BuiltinRules
from cortex.types import STRICTNESS, Operation, Verdict
from cortex.util.files import stamp
from cortex.util.masking import Masker
from cortex.util.secret_files import SecretFiles

if TYPE_CHECKING:
    from cortex.sandbox.supervisor import Supervisor


class WorktreeEngine(PolicyEngine):
    """Applies the settings, rules and trust of the project at `origin` to another checkout of its repository.

    A worktree lacks what is not committed, and the agent chooses its branch. So its own policy can only tighten.
    """

    def __init__(self, origin: str, root: str, supervisor: "Supervisor", overrides: SessionOverrides | None) -> None:
        self._origin, self._origin_secrets = origin, ProjectSecrets(origin)
        self._own = PolicyEngine(root, supervisor)
        super().__init__(root, supervisor, overrides)
        own_mask, origin_mask = self.mask, Masker({}, [self._origin_secrets]).mask
        self.mask = lambda text: own_mask(origin_mask(text))

    def refresh(self) -> None:
        self._own.refresh()
        self._origin_secrets.refresh()
        super().refresh()

    def judge(self, op: Operation, raw: object = None) -> Verdict:
        verdict = super().judge(op, raw)
        if verdict.action != "deny" and self._origin_rules:
            guard = self._origin_rules.judge(verdict.operation or op)
            if "protect-cortex" in guard.rules and STRICTNESS[guard.action] > STRICTNESS[verdict.action]:
                verdict = replace(guard, operation=verdict.operation).over(verdict)
        if self._has_other_rules():
            own = self._own.judge(verdict.operation or op, raw)
            is_by_its_rules = any(name == "abide" or self._own.is_project_reflex(name) for name in own.rules)
            if is_by_its_rules and STRICTNESS[own.action] > max(STRICTNESS[verdict.action], STRICTNESS["modify"]):
                return replace(own, operation=verdict.operation).over(verdict)
        return verdict

    def before_command(self, token: str = "") -> None:
        self._origin_secrets.search_far(unless_noted=True)
        super().before_command(token)
        self._own.before_command(token)

    def after_command(self, token: str = "") -> None:
        self._own.after_command(token)
        super().after_command(token)

    def after_turn(self, token: str = "") -> None:
        self._own.after_turn(token)
        super().after_turn(token)

    def close(self) -> None:
        self._own.close()
        self._origin_secrets.close()
        super().close()

    def _has_other_rules(self) -> bool:
        return bool(self._own._reflex_files) and self._own._reflex_files != self._reflex_files

    def _open_accepted_policy(self) -> AcceptedPolicy:
        return AcceptedPolicy(self._origin)

    def _apply_settings(self) -> None:
        super()._apply_settings()
        # Where the origin can be written to, as in /tmp, its policy files need the protection that they have there.
        is_safe = self.zones.of(self._origin) == "outside"
        self._origin_rules = None if is_safe else BuiltinRules(replace(self.zones, root=self._origin), self.settings)

    def _current_settings_version(self) -> list[object]:
        return [*super()._current_settings_version(), stamp(TrustedSettings.path(self._origin)), self._own.settings]

    def _load_settings(self) -> loading.Loaded:
        loaded = loading.load(self._origin, self._environ, loading.in_force(self._accepted))
        settings = loaded.settings
        self._origin_secrets.refresh(settings)
        for key, value in self._tighter_values(settings):
            settings = _with_value(settings, key, value)
        # A relative path that leaves the project must lead to the same place as before.
        writable = (os.path.join(self._origin, os.path.expanduser(entry)) for entry in settings.shell.writable)
        shell = replace(
            settings.shell,
            writable=tuple(path for path in writable if not inside(os.path.realpath(path), self._origin)),
            hide=(*settings.shell.hide, *self._hidden_at_origin(settings)),
        )
        return replace(loaded, settings=replace(settings, shell=shell))

    def _tighter_values(self, settings: Settings) -> Iterator[tuple[str, object]]:
        """What the worktree's own files set more strictly. A default there must not undo a trusted value."""
        for key, source in self._own._load_settings().origins.items():
            if not inside(source, self.root):
                continue
            ours, theirs = attrgetter(key)(settings), attrgetter(key)(self._own.settings)
            if key in ONLY_TIGHTEN:
                yield key, tuple(dict.fromkeys((*ours, *theirs)))
            elif key in SCALES:
                yield key, max(ours, theirs, key=SCALES[key].index)
            elif key == "reflexes.scope" and not ours:
                yield key, theirs
            elif key.startswith("limits."):
                yield key, (max if key == "limits.min_free_mb" else min)(ours, theirs)

    def _hidden_at_origin(self, settings: Settings) -> list[str]:
        """The files that commands could not see there. They would otherwise be readable from the worktree."""
        files = HiddenFiles(Zones(self._origin, self._own.zones.home), settings, lambda _: None)
        found = files.configured()
        files.close()
        if settings.sandbox == "strict":
            secrets = SecretFiles(self._origin)
            found |= secrets.current()
            secrets.close()
        is_nested = inside(self.root, self._origin)
        return sorted(
            path for path in found if inside(path, self._origin) and not (is_nested and inside(path, self.root))
        )


def _with_value(table: Any, key: str, value: object) -> Any:
    name, _, rest = key.partition(".")
    return replace(table, **{name: _with_value(getattr(table, name), rest, value) if rest else value})


class _NearSecrets(ProjectSecrets):
    def search_far(self, *, unless_noted: bool = False) -> None:
        pass


class NoProjectEngine(PolicyEngine):
    """For a directory such as the home directory, which is searched for secret files only near its top."""

    def _open_secrets(self) -> ProjectSecrets:
        return _NearSecrets(self.root)
