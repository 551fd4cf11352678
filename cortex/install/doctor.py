"""Build the report of `cortex doctor`, which `cortex.cli.doctor` prints.

It has three parts: Cortex's settings and stores in this project, a trial of Cortex itself in a scratch project, and the
install of each harness. The field names of `Report` and of the structs in it are the public keys of `--json`.
"""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import msgspec

from cortex.config import installation, loading, logins, sources
from cortex.config.directories import data_directory
from cortex.config.servers import variables
from cortex.config.settings import Settings
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.zones import inside, own_install
from cortex.effects.search import ripgrep
from cortex.hooks import NAMES, adapter_for, error_log
from cortex.hooks.adapter import Capabilities
from cortex.install import commands, diagnostics, entries, installer, probes, restrictions, stores, trial
from cortex.install.diagnostics import HarnessSettings
from cortex.install.findings import Finding, problem, warning
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, all_hooks_files, display_path, is_detected, is_home
from cortex.install.plan import Plan
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.project import launch
from cortex.reflexes.project.discovery import Found
from cortex.sandbox import backends
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import Masker

_ROOT_ONLY = ("claude", "gemini")  # these read a project's hooks only when started in its root
_SEE_MACHINES = 'See "What a machine needs" in docs/SANDBOX.md.'
_RECENT_SECONDS = 24 * 3600  # for how long an error in a hook is reported


class Setting(msgspec.Struct, frozen=True):
    """A setting's value, and the file or variable that it came from."""

    value: Any
    source: str


class ProjectReport(msgspec.Struct, frozen=True):
    """The part of the report that comes from the project's settings. `settings` is empty if they cannot be read."""

    confinement: str
    sandbox: str
    guarantees: dict[str, bool]
    search: str
    settings: dict[str, Setting]
    findings: list[Finding]


class HarnessReport(msgspec.Struct):
    """Whether Cortex is installed for one harness, what its hooks can do there, and what is wrong."""

    name: str
    detected: bool  # whether it is on this machine, or the project has files for it
    wired: bool  # whether Cortex is installed for it at any scope
    scopes: list[Scope]
    can: dict[str, bool]
    findings: list[Finding]


class Report(msgspec.Struct, frozen=True):
    """All that the doctor found. It is `ok` if no finding, here or under a harness, is a problem."""

    ok: bool
    project: str
    confinement: str
    sandbox: str  # the level, and whether this machine can enforce `strict`
    guarantees: dict[str, bool]  # what the sandbox back end enforces, by the fields of `backends.Guarantees`
    search: str
    server: bool  # whether this install's MCP server works
    hook: bool  # whether its hook works
    trial: dict[str, bool]  # whether each step of the trial works
    stores: dict[str, bool]  # whether each store is intact, by its path
    settings: dict[str, Setting]
    findings: list[Finding]
    agents: list[HarnessReport]


def abilities(can: Capabilities) -> dict[str, bool]:
    """What a harness lets a hook do, by name."""
    return {"deny": True, **msgspec.structs.asdict(can)}


def examine(root: str, start: str, names: Sequence[str]) -> Report:
    """Run every check, for the harnesses in `names`. `start` is the directory in which the user ran the command."""
    stored, project, servers = stores.examine(root), examine_project(root), _ServerProbes()
    confinement = project.settings["confinement"].value if project.settings else "on"
    with ThreadPoolExecutor(2) as pool:
        server_probe = pool.submit(servers.fault, commands.server_command("user"))
        hook_fault = probes.hook("claude", [commands.program(), "hook", "--agent", "claude"])
        tried = trial.run(confinement)
        server_fault = server_probe.result()  # before the harnesses' checks, which reuse the result
        agents = list(pool.map(lambda name: _HarnessCheck(name, root, servers).run(start), names))

    # A damaged store also makes the settings unreadable. Only the store's finding is kept, since it has the fix.
    damaged = [path for path, is_sound in stored.sound.items() if not is_sound]
    others = [item for item in project.findings if not any(path in item.message for path in damaged)]
    findings = [*stored.findings, *others, *tried.findings]
    for what, fault in (("the server", server_fault), ("the hook", hook_fault)):
        if fault:
            findings.append(problem(f"{what} does not work: {fault}", trial.suggest_fix(fault)))
    if set(names) == set(NAMES) and not any(agent.wired for agent in agents):
        findings.append(warning("Cortex is not installed for any coding agent", install_advice(root, agents)))
    every_finding = findings + [item for agent in agents for item in agent.findings]
    return Report(
        ok=all(item.level != "problem" for item in every_finding),
        project=root,
        confinement=project.confinement,
        sandbox=project.sandbox,
        guarantees=project.guarantees,
        search=project.search,
        server=not server_fault,
        hook=not hook_fault,
        trial=tried.works,
        stores=stored.sound,
        settings=project.settings,
        findings=findings,
        agents=agents,
    )


def install_advice(root: str, agents: Sequence[HarnessReport]) -> str:
    """How to install Cortex for these harnesses. A bare `cortex init` works only in a project, and if it finds one."""
    command = "cortex init" if "project" in _scopes_at(root) else "cortex init --scope user"
    if len(agents) < len(NAMES):
        return f"Run `{command} {' '.join(f'--agent {agent.name}' for agent in agents)}`."
    if any(agent.detected for agent in agents):
        return f"Run `{command}`."
    return f"Run `{command} --agent NAME`, where NAME is one of {', '.join(NAMES)}."


def _scopes_at(root: str) -> tuple[Scope, ...]:
    """The home directory is not a project: the settings files in it are the user's."""
    return ("user",) if is_home(root) else SCOPES


def examine_project(root: str) -> ProjectReport:
    """Check the project's settings, how well they protect it, and the data directory. No program is run."""
    try:
        loaded = loading.load(root, os.environ)
        with PolicyEngine(root) as engine:
            notices = [warning(notice, "") for notice in engine.notices()]
    except CortexError as error:
        broken = problem(f"the settings cannot be read: {error}", "Fix them; `code_mode` runs nothing until then.")
        return _project_report(Settings(), {}, [broken, *_check_data_directory()])
    settings = {key: Setting(_value(loaded.settings, key), loaded.origins.get(key, "default")) for key in sources.TYPES}
    findings = [*_check_protection(root, loaded), *notices, *_check_servers(root, loaded), *_check_data_directory()]
    return _project_report(loaded.settings, settings, findings)


def awaits_trust(root: str) -> bool:
    """Whether a setting, a changed policy file or a project rule is waiting for `cortex trust`."""
    try:
        policy = AcceptedPolicy(root)
        loaded = loading.load(root, os.environ, loading.in_force(policy))
    except CortexError:
        log.exception("cannot tell whether the policy waits for trust")
        return False
    found = Found(policy.record.accepted)
    untrusted = (rule for rule in found.reflexes if not launch.is_trusted(rule, found, policy.record.trusted))
    return bool(loaded.withheld or policy.proposed()) or any(launch.needs(rule, loaded.settings) for rule in untrusted)


def _project_report(settings: Settings, listed: dict[str, Setting], findings: list[Finding]) -> ProjectReport:
    backend, program = backends.select(settings), ripgrep.locate()
    return ProjectReport(
        confinement=backend.description if backend.guarantees.writes else f"none: {backends.why_unconfined(settings)}",
        sandbox=_level(settings, backends.why_not_strict(settings, backend)),
        guarantees=backends.in_force(settings, backend)._asdict(),
        search=f"ripgrep ({program})" if program else "Python (no ripgrep was found)",
        settings=listed,
        findings=findings,
    )


def _level(settings: Settings, why_not_strict: str) -> str:
    if why_not_strict:
        return f"{settings.sandbox}; strict cannot be enforced here: {why_not_strict}"
    return "strict" if settings.sandbox == "strict" else "standard; strict is available"


def _value(settings: Settings, key: str) -> object:
    """A setting's value as it may be shown, without secrets."""
    if key == "mcpServers":
        return list(settings.mcpServers)  # their entries hold tokens
    value = msgspec.to_builtins(reduce(getattr, key.split("."), settings))
    if isinstance(value, (list, tuple)):
        return [Masker(os.environ).mask(item) if isinstance(item, str) else item for item in value]
    return value


def _check_protection(root: str, loaded: loading.Loaded) -> Iterator[Finding]:
    """Findings for whatever weakens the rules or the confinement."""
    settings = loaded.settings
    if settings.mode != "enforce":
        yield warning(
            f"the mode is {settings.mode}, so the rules stop nothing", f"See mode in {loaded.origins['mode']}."
        )
    backend = backends.select(settings)
    if settings.sandbox == "strict" and (why := backends.why_not_strict(settings, backend)):
        fix = f'{_SEE_MACHINES} Or set sandbox = "standard" in {loaded.origins["sandbox"]}.'
        yield problem(f"the strict sandbox cannot be enforced here, so no program runs: {why}", fix)
    elif settings.shell.hide and (why := backend.why_no_hiding):
        yield warning(f"commands can read the files in shell.hide: {why}", _SEE_MACHINES)
    if logins.any_in(logins.directory()) and (why := backend.why_no_hiding):
        yield warning(f"commands can read your logins to MCP servers: {why}", _SEE_MACHINES)
    for key in ("allow_hosts", "allow_sockets") if settings.sandbox == "standard" else ():
        if getattr(settings.shell, key):
            yield warning(f"shell.{key} limits nothing in the standard sandbox", 'Set sandbox = "strict".')
    if not backend.guarantees.writes:
        fix = _SEE_MACHINES if sys.platform == "darwin" else "Use Linux 5.13 or later."
        if settings.confinement == "off":
            fix = f"See confinement in {loaded.origins['confinement']}."
        if settings.require_confinement:
            yield problem("require_confinement is set and there is no confinement, so no program runs", fix)
        else:
            yield warning("the kernel does not confine programs and their commands; only the rules guard them", fix)
    if any(inside(directory, root) for directory in own_install()):
        fix = f"Install it elsewhere, as `uv tool install {shlex.quote(installation.source())}` does."
        yield warning("Cortex is installed inside the workspace, where commands can change it", fix)


def _check_servers(root: str, loaded: loading.Loaded) -> Iterator[Finding]:
    for name, server in loaded.settings.mcpServers.items():
        if not server.disabled and (why := variables.problem(server, root)):
            message = f"the MCP server {name} in {loaded.servers[name].source} cannot be started: {why}"
            yield warning(message, "See `cortex tools list`.")


def _check_data_directory() -> Iterator[Finding]:
    """Findings for a data directory that cannot be written, and for a recent entry in the hooks' error log."""
    directory = data_directory()
    while not os.path.lexists(directory):
        directory = os.path.dirname(directory)
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):
        yield problem(
            f"Cortex cannot keep its data in {data_directory()}", "Make it a writable directory, or set CORTEX_HOME."
        )
    if os.path.isfile(path := error_log.log_path()) and time.time() - os.path.getmtime(path) < _RECENT_SECONDS:
        with open(path, encoding="utf-8", errors="replace") as file:
            last = file.read().strip().rpartition("\n")[2]
        if last:
            yield warning(f"a hook recently failed: {last[:300]}", f"See {path}; delete it once that is fixed.")


class _ServerProbes:
    """Probes each server command only once. A server takes seconds to start, and harnesses share their commands."""

    def __init__(self) -> None:
        self._faults: dict[tuple[str, ...], str] = {}

    def fault(self, argv: Sequence[str]) -> str:
        if (key := tuple(argv)) not in self._faults:
            self._faults[key] = probes.server(argv)
        return self._faults[key]


class _HarnessCheck:
    """Checks the install of one harness, at both scopes.

    A project's files may be a stranger's, so a command from there is started only if it is exactly as Cortex writes it.
    """

    def __init__(self, name: str, root: str, servers: _ServerProbes) -> None:
        self._name, self._root, self._servers = name, root, servers

    def run(self, start: str) -> HarnessReport:
        name, root = self._name, self._root
        agent = HarnessReport(name, is_detected(name, root), False, [], abilities(adapter_for(name).can), [])
        for scope in _scopes_at(root):
            try:
                settings = HarnessSettings(name, scope, root)
                if installer.has_hooks(Plan(root), name, scope, root):
                    agent.scopes.append(scope)
                    agent.findings += (
                        [*self._check_plugin(settings)]
                        if settings.servers is None
                        else [*self._check_entries(settings)]
                    )
                    agent.findings += diagnostics.find(settings)
                elif len(files := all_hooks_files(name, scope, root)) > 1 and os.path.exists(files[1]):
                    message = f"{display_path(files[0], root)} takes the place of {display_path(files[1], root)}"
                    agent.findings.append(problem(message, self._reinstall(scope)))
            except CortexError as error:
                agent.findings.append(problem(str(error), "Fix that file."))
        agent.wired, agent.findings = bool(agent.scopes), list(dict.fromkeys(agent.findings))
        if agent.detected and not (agent.wired or agent.findings):
            agent.findings.append(
                warning(
                    "Cortex is not installed for it, so its calls are not checked", self._reinstall(_scopes_at(root)[0])
                )
            )
        if agent.detected or agent.wired:
            agent.findings += restrictions.not_honoured(name, root, start)
        if agent.scopes == ["project"] and name in _ROOT_ONLY and os.path.realpath(start) != root:
            fix = f"Start it in {root}. Or: {self._reinstall('user')}"
            agent.findings.append(warning("started in this subdirectory, it skips the project's hooks", fix))
        return agent

    def _reinstall(self, scope: Scope) -> str:
        option = " --scope user" if scope == "user" else ""
        return f"Run `cortex install --agent {self._name}{option}`."

    def _check_plugin(self, settings: HarnessSettings) -> Iterator[Finding]:
        text = (Plan(self._root).read(settings.hooks) or "").replace("\r\n", "\n")
        if text != installer.plugin(settings.scope):
            yield warning(
                f"{display_path(settings.hooks, self._root)} is not this Cortex's plugin",
                self._reinstall(settings.scope),
            )
            return
        first = os.path.expanduser(commands.preferred_program(settings.scope))
        program = first if os.path.exists(first) else "cortex"
        if fault := probes.hook(self._name, [program, "hook", "--agent", self._name]) or probes.bridge(program):
            yield problem(f"the plugin's command does not work: {fault}", self._reinstall(settings.scope))

    def _check_entries(self, settings: HarnessSettings) -> Iterator[Finding]:
        yield from self._check_hooks(settings)
        assert settings.servers
        file, fix = display_path(settings.servers, self._root), self._reinstall(settings.scope)
        if (entry := entries.find_server(settings.data(settings.servers), self._name)) is None:
            yield problem(f"{file} does not register the server, so there is no code_mode", fix)
        elif entry.get("enabled") is False or entry.get("disabled") is True:
            yield problem(f"the server is turned off in {file}", "Turn it on there.")
        elif (argv := entries.argv_of(entry)) in (["cortex", "mcp"], *map(commands.server_command, SCOPES)) or (
            settings.scope == "user" and commands.is_server_command(argv)
        ):
            if fault := self._servers.fault(argv):
                yield problem(f"the server in {file} does not work: {fault}", fix)
        else:
            yield warning(f"the server's command in {file} is not Cortex's own, and was not tried", "")

    def _check_hooks(self, settings: HarnessSettings) -> Iterator[Finding]:
        name, data = self._name, settings.data(settings.hooks)
        file, fix = display_path(settings.hooks, self._root), self._reinstall(settings.scope)
        found = {keys[1]: (keys, hook) for keys, hook in entries.find_hooks(data, name)}
        if missing := [hook.event for hook in adapter_for(name).hooks if hook.event not in found]:
            yield problem(f"{file} has no hook for {', '.join(missing)}", fix)
        if (event := probes.shell_event(name)) not in found:
            return
        keys, hook = found[event]
        if (matcher := data["hooks"][event][keys[2]].get("matcher")) not in (None, "", "*", ".*"):
            yield problem(f"the {event} hook in {file} sees only the tools that match {matcher}", "Remove its matcher.")
        if hook.get("async") is True:
            yield problem(f"the {event} hook in {file} is async, so it can refuse nothing", "Remove that setting.")
        command = hook[LAYOUTS[name].command_key]
        is_plain = re.fullmatch(r"cortex hook[-\w =]+", command)
        if settings.scope == "project" and not is_plain and command != commands.hook_command(name, event, "project"):
            yield warning(f"the hook in {file} is not as this Cortex writes it, and was not tried", fix)
        elif fault := probes.hook(name, ["sh", "-c", command]):
            yield problem(f"the hook in {file} does not work: {fault}", fix)
