"""Find the project that a hook's event belongs to, and load its policy in the way that a hook needs."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cortex.config import loading
from cortex.config.paths import find_project, has_open_command, is_project, project_directory
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.zones import Zones, inside
from cortex.hooks import error_log
from cortex.hooks.adapter import Adapter, Event, Payload
from cortex.hooks.payloads import table
from cortex.hooks.resources import ProjectResources
from cortex.policy.engine import PolicyEngine
from cortex.policy.project_secrets import ProjectSecrets
from cortex.types import CortexError, Operation, Verdict
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.policy.reflex_processes import ReflexProcesses


def project_of(event: Event) -> str:
    """The project's root. A command in another directory still belongs to the project where the harness started."""
    if event.moment != "before" and (gone := _vanished_project(event.launched_in) or _vanished_project(event.cwd)):
        return gone
    if not os.path.isdir(event.cwd):
        return find_project(event.launched_in if os.path.isdir(event.launched_in) else ".")
    here = find_project(event.cwd)
    if not os.path.isdir(event.launched_in):
        return here
    launched = find_project(event.launched_in)
    if is_project(launched) and (inside(here, launched) or not is_project(here)):
        return launched
    # The harness was started above several projects, or its start directory is only a guess (".").
    return here if is_project(here) or event.launched_in == "." else launched


def _vanished_project(directory: str) -> str:
    """The project at or above a missing directory, if it has gone too while one of its commands was open."""
    if not os.path.isabs(directory) or os.path.isdir(directory):
        return ""
    directory = os.path.realpath(directory)
    while not os.path.lexists(directory):
        if has_open_command(project_directory(directory)):
            return directory
        directory = os.path.dirname(directory)
    return ""


class HookPolicyEngine(PolicyEngine):
    """A `PolicyEngine` for one hook call.

    It lets the harness write to its own plan and memory directories. It also works with broken settings or a broken
    record of trust, since a hook that fails lets the call through: it then keeps every restriction that it can read.
    What it opens belongs to `resources`, so it needs no closing.
    """

    def __init__(self, root: str, adapter: Adapter, event: Event, resources: ProjectResources) -> None:
        self.resources = resources
        self._agent, self._own_directories = adapter.name, tuple(_own_directories(adapter, event))
        super().__init__(root)

    def judge(self, op: Operation, raw: object = None) -> Verdict:
        return super().judge(op, self._normalized_payload(op, table(raw)))

    def after_operation(self, op: Operation, output: str, exit_code: int | None, raw: object = None) -> list[str]:
        return super().after_operation(op, output, exit_code, self._normalized_payload(op, table(raw)))

    def _normalized_payload(self, op: Operation, payload: Payload) -> Payload:
        """Add the keys that `tool_input` has in a program, so that one project rule works with every harness."""
        if not self._reflex_files:
            return payload
        from cortex.reflexes.project.events import context, views

        standard = context(op, views(op, each_path=False)[0], self.root)["raw"]
        tool_input = standard["tool_input"] | table(payload.get("tool_input"))
        return {"tool_name": standard["tool_name"], **payload, "tool_input": tool_input}

    def _open_secrets(self) -> ProjectSecrets:
        return self.resources.secrets()

    def _open_reflex_processes(self) -> "ReflexProcesses":
        return self.resources.reflex_processes()

    def _open_accepted_policy(self) -> AcceptedPolicy:
        try:
            return super()._open_accepted_policy()
        except CortexError as error:
            self._report_unreadable(error)
            return AcceptedPolicy(self.root, update=False)

    def _load_settings(self) -> loading.Loaded:
        """The settings, or if one is broken all that can still be read of them."""
        try:
            return super()._load_settings()
        except CortexError as error:
            self._report_unreadable(error)
        from cortex.config import recovery

        return recovery.load(self.root, self._environ, self._accepted)

    def _compute_zones(self) -> Zones:
        zones = super()._compute_zones()
        return replace(zones, granted=zones.granted + self._own_directories)

    def _report_unreadable(self, error: CortexError) -> None:
        error_log.log(self._agent, "the settings are broken", error)
        self._settings_problem = render("hooks.broken_settings", why=error)


def _own_directories(adapter: Adapter, event: Event) -> Iterator[str]:
    """The directories in the harness's home that its own tools may write to.

    A `*` in a pattern is filled in from the paths that the call names, since the directory need not exist yet.
    """
    named = "\n".join([event.cwd, *(value for value in event.args.values() if isinstance(value, str))])
    for pattern in adapter.writable:
        first, _, rest = pattern.partition("/")
        base = os.path.realpath(os.environ.get(adapter.home_variable) or os.path.expanduser(f"~/{first}"))
        if "*" not in rest:
            yield f"{base}/{rest}"
        elif rest.rpartition("*")[2] in named:
            matches = re.findall(re.escape(rest).replace(r"\*", r"[^/\s.][^/\s]{0,254}"), named)
            yield from (f"{base}/{match}" for match in set(matches))
