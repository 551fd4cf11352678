"""The project that an event belongs to, and its guard as a hook needs it."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from cortex.config import loading
from cortex.config.paths import find_project, is_project
from cortex.config.settings import Settings
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.zones import compute_zones, inside
from cortex.hooks import error_log
from cortex.hooks.adapter import Adapter, Event, Payload
from cortex.hooks.payloads import table
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.policy import Policy
from cortex.types import CortexError, Operation, Verdict
from cortex_prompts import abbreviate_list, render


def project_of(event: Event) -> str:
    """A command that runs in another directory is still the work of the project in which the agent was started."""
    if not os.path.isdir(event.cwd):
        return find_project(event.launched_in if os.path.isdir(event.launched_in) else ".")
    here = find_project(event.cwd)
    if not os.path.isdir(event.launched_in):
        return here
    launched = find_project(event.launched_in)
    if is_project(launched) and (inside(here, launched) or not is_project(here)):
        return launched
    # Started above several projects, or only guessed to have been started elsewhere.
    return here if is_project(here) or event.launched_in == "." else launched


class _UnreadLedger(AcceptedPolicy):
    """In place of one that cannot be read: it accepts none of the project's files, and leaves the disk alone."""

    def __init__(self, root: str, cause: CortexError) -> None:
        super().__init__(root)
        self.cause = cause

    def update(self) -> None:
        pass

    def commands_start(self, token: str = "") -> None:
        pass

    def commands_end(self, token: str = "") -> None:
        pass


class HookPolicyEngine(PolicyEngine):
    """It opens the harness's own directories. And having no earlier settings to keep, it does without broken ones."""

    def __init__(self, root: str, adapter: Adapter, event: Event) -> None:
        self._agent, self._own_directories = adapter.name, tuple(_own_directories(adapter, event))
        super().__init__(root)

    def judge(self, op: Operation, raw: object = None) -> Verdict:
        return super().judge(op, self._filled_in(op, table(raw)))

    def after_operation(self, op: Operation, output: str, exit_code: int | None, raw: object = None) -> list[str]:
        return super().after_operation(op, output, exit_code, self._filled_in(op, table(raw)))

    def agent_goes_on(self, session: str = "", call: str = "") -> None:
        """Other commands of the session, or of all sessions, that have had no result were probably declined."""
        with self._lock, self._updating_trust():
            self._ledger.commands_lapse(session, call)

    def waiting(self) -> str:
        """What to tell the user of a change to the policy that is not in force."""
        names = self._ledger.record.waiting
        return render("project.waiting", files=abbreviate_list(names, 5)) if names else ""

    def _filled_in(self, op: Operation, payload: Payload) -> Payload:
        """A reflex finds what is written under the same names of `tool_input` as in a program, whatever the harness."""
        if not self._files:
            return payload
        from cortex.reflexes.project.events import context, views

        usual = context(op, views(op, each_path=False)[0], self.root)["raw"]
        tool_input = usual["tool_input"] | table(payload.get("tool_input"))
        return {"tool_name": usual["tool_name"], **payload, "tool_input": tool_input}

    def _open_ledger(self) -> AcceptedPolicy:
        try:
            return super()._open_ledger()
        except CortexError as error:
            return _UnreadLedger(self.root, error)

    def _load(self) -> None:
        try:
            if isinstance(self._ledger, _UnreadLedger):
                raise self._ledger.cause
            super()._load()
        except CortexError as error:
            error_log.log(self._agent, "the settings were left out", error)
            self._settings_problem, self._withheld = render("hooks.broken_settings", why=error), []
            try:
                self.settings = loading.load(self.root, os.environ, {}).settings
            except CortexError:
                self.settings = Settings()
            self.zones = compute_zones(self.root, self.settings, os.environ)
        self.zones = replace(self.zones, granted=self.zones.granted + self._own_directories)
        self.policy = Policy(self.zones, self.settings, self._place)


def _own_directories(adapter: Adapter, event: Event) -> Iterator[str]:
    """A `*` is filled in from what the call names, since the directory need not exist yet."""
    named = "\n".join([event.cwd, *(value for value in event.args.values() if isinstance(value, str))])
    for pattern in adapter.writable:
        first, _, rest = pattern.partition("/")
        base = os.path.realpath(os.environ.get(adapter.home_variable) or os.path.expanduser(f"~/{first}"))
        if "*" not in rest:
            yield f"{base}/{rest}"
        elif rest.rpartition("*")[2] in named:
            matches = re.findall(re.escape(rest).replace(r"\*", r"[^/\s.][^/\s]{0,254}"), named)
            yield from (f"{base}/{match}" for match in set(matches))
