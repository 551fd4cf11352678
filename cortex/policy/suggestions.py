"""What the rules allow the fabric to learn and to suggest. Nothing here changes a verdict."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec.structs import replace

from cortex.config.settings import Settings
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.policy import BuiltinRules
from cortex.types import Kind, Operation, Verdict
from cortex.util.masking import MASK

_PLAIN_COMMAND = r"[\w ./:=,@+'\"-]{1,200}"  # with nothing that the shell would expand
_SHELL = Operation("shell")


class SuggestionRules:
    """Judges what is not about to be performed, whatever the mode. Make a new one for each turn.

    `restrictions` are further limits, such as a harness's rules. `like` gives commands their agent and their dialect.
    """

    def __init__(
        self,
        engine: PolicyEngine,
        restrictions: Sequence[Callable[[Operation], Verdict]] = (),
        like: Operation = _SHELL,
    ) -> None:
        self._engine, self._restrictions, self._like = engine, restrictions, like

    def allows_command(self, command: str) -> bool:
        """Whether a command, run in the project's root, would be neither denied, asked about nor modified."""
        command = command.replace(MASK, "x")  # a masked secret stands for a value that the agent must supply
        return "\0" not in command and self._allows(self._operation(command))

    def allows_file(self, kind: Kind, path: str) -> bool:
        """The same for an operation on one file."""
        try:
            return self._allows(self._engine.file_operation(kind, path))
        except (OSError, ValueError):
            return False

    def allow_pattern(self, command: str) -> tuple[str, str] | None:
        """The part of a command that needs approval, and the entry for `reflexes.allow` that would end the question.

        None unless that entry alone would do. It is an anchored regex, since plain words match with any further
        arguments too, such as `--force`.
        """
        import shlex

        op, settings = self._operation(command), self._engine.settings
        rules = self._builtin(settings)
        verdict = rules.judge(op)
        if verdict.action != "ask" or not re.fullmatch(_PLAIN_COMMAND, verdict.matched) or rules.leaves_confinement(op):
            return None
        try:
            words = shlex.split(verdict.matched)
        except ValueError:
            return None
        pattern = "re:^{}$".format(re.sub(r"[.+]", r"[\g<0>]", " ".join(words)))
        loosened = replace(settings, reflexes=replace(settings.reflexes, allow=(*settings.reflexes.allow, pattern)))
        is_enough = self._builtin(loosened).judge(op).action == "pass" and self._is_unrestricted(op)
        return (shlex.join(words), pattern) if is_enough and self._engine.judge(op).rules == verdict.rules else None

    def _operation(self, command: str) -> Operation:
        like = self._like
        return Operation("shell", command=command, cwd=self._engine.root, agent=like.agent, dialect=like.dialect)

    def _allows(self, op: Operation) -> bool:
        if self._unloosened and self._unloosened.judge(op).action != "pass":
            return False
        return self._is_unrestricted(op) and self._engine.judge(op).action == "pass"

    def _is_unrestricted(self, op: Operation) -> bool:
        return all(restriction(op).action == "pass" for restriction in self._restrictions)

    @cached_property
    def _unloosened(self) -> BuiltinRules | None:
        """The built-in rules without the settings that loosen them, if any do. Those may be meant for one task only."""
        settings = self._engine.settings
        appetite = "balanced" if settings.appetite == "bold" else settings.appetite
        strict = replace(settings, appetite=appetite, reflexes=replace(settings.reflexes, allow=(), disable=()))
        return None if strict == settings else self._builtin(strict)

    def _builtin(self, settings: Settings) -> BuiltinRules:
        """It leaves out `abide.yaml`, since only the engine knows the accepted version."""
        reflexes = replace(settings.reflexes, disable=(*settings.reflexes.disable, "abide"))
        return BuiltinRules(self._engine.zones, replace(settings, reflexes=reflexes))
