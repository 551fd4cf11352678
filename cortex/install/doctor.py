"""For each agent: whether it is wired, whether that wiring works, and what it can enforce."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from cortex.hooks import NAMES, adapter_for
from cortex.hooks.adapter import Capabilities
from cortex.install import commands, diagnostics, entries, installer, probes, runtime, stores, trial
from cortex.install.diagnostics import Site
from cortex.install.findings import Finding, problem, warning
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, all_hooks_files, is_detected, shown
from cortex.install.plan import Plan
from cortex.types import CortexError

_ROOT_ONLY = ("claude", "gemini")  # these read a project's hooks only when started in its root


class Agent(msgspec.Struct):
    name: str
    detected: bool
    wired: bool
    scopes: list[Scope]
    can: dict[str, bool]
    findings: list[Finding]


class Report(msgspec.Struct, frozen=True):
    ok: bool
    project: str
    confinement: str
    search: str
    server: bool
    hook: bool
    trial: dict[str, bool]  # whether each step of the main job works
    stores: dict[str, bool]  # whether each is sound, by its path
    settings: dict[str, runtime.Setting]
    findings: list[Finding]
    agents: list[Agent]


def abilities(can: Capabilities) -> dict[str, bool]:
    return {"deny": True, **msgspec.structs.asdict(can)}


def examine(root: str, start: str, names: Sequence[str]) -> Report:
    stored, own, servers = stores.examine(root), runtime.examine(root), _Servers()
    confinement = own.settings["confinement"].value if own.settings else "on"
    with ThreadPoolExecutor(2) as pool:
        server = pool.submit(servers.fault, commands.server_command("user"))
        hook = probes.hook("claude", [commands.program(), "hook", "--agent", "claude"])
        tried = trial.run(confinement)
        server.result()
        agents = list(pool.map(lambda name: _Examination(name, root, servers).run(start), names))
    faults = {"the server": server.result(), "the hook": hook}
    broken = [problem(f"{what} does not work: {why}", trial.cure(why)) for what, why in faults.items() if why]
    damaged = [path for path, is_sound in stored.sound.items() if not is_sound]
    others = [item for item in own.findings if not any(path in item.message for path in damaged)]
    findings = [*stored.findings, *others, *tried.findings, *broken]
    if set(names) == set(NAMES) and not any(agent.wired for agent in agents):
        findings.append(warning("no coding agent is wired", "Run `cortex init`."))
    ok = all(item.level != "problem" for item in findings + [item for agent in agents for item in agent.findings])
    checks = not server.result(), not hook, tried.works, stored.sound
    return Report(ok, root, own.confinement, own.search, *checks, own.settings, findings, agents)


class _Servers:
    """A server takes seconds to start, and agents share their commands."""

    def __init__(self) -> None:
        self._faults: dict[tuple[str, ...], str] = {}

    def fault(self, words: Sequence[str]) -> str:
        if (key := tuple(words)) not in self._faults:
            self._faults[key] = probes.server(words)
        return self._faults[key]


class _Examination:
    """A project's files may be a stranger's, so a command from there is started only if it is just as we write it."""

    def __init__(self, name: str, root: str, servers: _Servers) -> None:
        self._name, self._root, self._servers = name, root, servers

    def run(self, start: str) -> Agent:
        name, root = self._name, self._root
        agent = Agent(name, is_detected(name, root), False, [], abilities(adapter_for(name).can), [])
        for scope in SCOPES if root != os.path.realpath(os.path.expanduser("~")) else SCOPES[1:]:
            try:
                site = Site(name, scope, root)
                if installer.has_hooks(Plan(root), name, scope, root):
                    agent.scopes.append(scope)
                    agent.findings += [*self._of_plugin(site)] if site.servers is None else [*self._of_entries(site)]
                    agent.findings += diagnostics.find(site)
                elif len(files := all_hooks_files(name, scope, root)) > 1 and os.path.exists(files[1]):
                    message = f"{shown(files[0], root)} takes the place of {shown(files[1], root)}"
                    agent.findings.append(problem(message, self._reinstall(scope)))
            except CortexError as error:
                agent.findings.append(problem(str(error), "Mend that file."))
        agent.wired, agent.findings = bool(agent.scopes), list(dict.fromkeys(agent.findings))
        if agent.detected and not (agent.wired or agent.findings):
            agent.findings.append(warning("nothing guards it", self._reinstall("project")))
        if agent.scopes == ["project"] and name in _ROOT_ONLY and os.path.realpath(start) != root:
            fix = f"Start it in {root}. Or: {self._reinstall('user')}"
            agent.findings.append(warning("started in this subdirectory, it skips the project's hooks", fix))
        return agent

    def _reinstall(self, scope: Scope) -> str:
        return f"Run `cortex install --agent {self._name}{' --scope user' * (scope == 'user')}`."

    def _of_plugin(self, site: Site) -> Iterator[Finding]:
        text = (Plan(self._root).read(site.hooks) or "").replace("\r\n", "\n")
        if text != installer.plugin(site.scope):
            yield warning(f"{shown(site.hooks, self._root)} is not this Cortex's plugin", self._reinstall(site.scope))
            return
        first = os.path.expanduser(commands.first_choice(site.scope))
        program = first if os.path.exists(first) else "cortex"
        if fault := probes.hook(self._name, [program, "hook", "--agent", self._name]) or probes.bridge(program):
            yield problem(f"the plugin's command does not work: {fault}", self._reinstall(site.scope))

    def _of_entries(self, site: Site) -> Iterator[Finding]:
        yield from self._of_hooks(site)
        assert site.servers
        file, fix = shown(site.servers, self._root), self._reinstall(site.scope)
        if (entry := entries.find_server(site.data(site.servers), self._name)) is None:
            yield problem(f"{file} does not register the server, so there is no code_mode", fix)
        elif entry.get("enabled") is False or entry.get("disabled") is True:
            yield problem(f"the server is turned off in {file}", "Turn it on there.")
        elif (words := entries.words_of(entry)) in (["cortex", "mcp"], *map(commands.server_command, SCOPES)) or (
            site.scope == "user" and commands.is_server_command(words)
        ):
            if fault := self._servers.fault(words):
                yield problem(f"the server in {file} does not work: {fault}", fix)
        else:
            yield warning(f"the server's command in {file} is not Cortex's own, and was not tried", "")

    def _of_hooks(self, site: Site) -> Iterator[Finding]:
        name, data = self._name, site.data(site.hooks)
        file, fix = shown(site.hooks, self._root), self._reinstall(site.scope)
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
        if site.scope == "project" and not is_plain and command != commands.hook_command(name, event, "project"):
            yield warning(f"the hook in {file} is not as this Cortex writes it, and was not tried", fix)
        elif fault := probes.hook(name, ["sh", "-c", command]):
            yield problem(f"the hook in {file} does not work: {fault}", fix)
