"""Describe each configured MCP server for `cortex tools list`. Only those that are trusted and enabled are started."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cortex.config import loading
from cortex.config.servers import Entry, variables
from cortex.config.settings import Server
from cortex.effects.tools import Tool, ToolRegistry, listing
from cortex.gate.decision import decide
from cortex.install.server_tokens import without_tokens
from cortex.policy.engine import PolicyEngine
from cortex.sandbox.supervisor import Supervisor
from cortex.types import Action, CortexError, Operation
from cortex.util.masking import MASK
from cortex_prompts import abbreviate_list

State = Literal["ready", "needs trust", "needs login", "unreachable", "unusable", "disabled"]

_AT_ONCE = 8


class ToolReport(Struct):
    name: str
    description: str  # its first line
    action: Action  # the verdict on a call without arguments


class ServerReport(Struct):
    name: str
    source: str
    state: State
    address: str = ""  # the command without its arguments, or the URL up to its host
    problem: str = ""
    tools: list[ToolReport] = []


class Report(Struct):
    servers: list[ServerReport]
    problems: list[str]  # about whole files of servers


def examine(root: str, names: Collection[str]) -> Report:
    """Report on the servers with these names, or on all. Raises CortexError for broken settings or an unknown name."""
    loaded = loading.load(root, os.environ)
    known = [*(loaded.servers | loaded.untrusted_servers)]
    if unknown := [name for name in names if name not in known]:
        raise CortexError(f"there is no MCP server named {unknown[0]}; configured: {abbreviate_list(known) or 'none'}")
    stopped = threading.Event()
    with (
        contextlib.closing(Supervisor()) as supervisor,
        PolicyEngine(root, supervisor) as engine,
        ThreadPoolExecutor(_AT_ONCE) as threads,
    ):
        try:
            wanted = {name: entry for name, entry in loaded.servers.items() if not names or name in names}
            examine_one = partial(_examine_one, engine=engine, supervisor=supervisor, is_over=stopped.is_set)
            found = list(threads.map(examine_one, wanted, wanted.values()))
        finally:
            stopped.set()  # after Ctrl-C, the threads stop waiting for their servers
        for name, entry in loaded.untrusted_servers.items():
            if entry.server and (not names or name in names):
                found.append(ServerReport(name, entry.source, "needs trust", engine.mask(_address(entry.server))))
        problems = [engine.mask(f"{file.source}: {file.problem}") for file in loaded.server_files if file.problem]
    return Report(sorted(found, key=lambda server: server.name), problems)


def _examine_one(
    name: str, entry: Entry, engine: PolicyEngine, supervisor: Supervisor, is_over: Callable[[], bool]
) -> ServerReport:
    if not (server := entry.server):
        return ServerReport(name, entry.source, "unusable" if entry.problem else "disabled", problem=entry.problem)
    report = ServerReport(name, entry.source, "disabled", engine.mask(_address(server)))
    if server.disabled:
        return report
    try:
        mask = _masking(variables.filled(server, engine.root), engine.mask)
    except ValueError as error:
        report.state, report.problem = "unusable", engine.mask(str(error))
        return report
    failures: list[str] = []
    with contextlib.closing(ToolRegistry({}, supervisor, engine.root)) as registry:
        registry.configure({name: replace(server, includeTools=None, excludeTools=())})
        tools = {tool.name.removeprefix(f"{name}."): tool for tool in registry.search("", is_over, failures.append)}
    report.tools = [_describe(name, tools[one], engine, mask) for one in listing.allowed(tools, server)]
    if not failures:
        report.state = "ready"
        if unmatched := listing.unmatched(tools, server):
            report.problem = f"includeTools or excludeTools names no tool of it: {abbreviate_list(unmatched)}"
    elif "cortex tools login" in failures[0]:
        report.state = "needs login"
    else:
        report.state, report.problem = "unreachable", mask(failures[0])
    return report


def _describe(server: str, tool: Tool, engine: PolicyEngine, mask: Callable[[str], str]) -> ToolReport:
    call = Operation("tool", tool=tool.name, arguments={}, destructive=tool.is_destructive(engine.settings.appetite))
    verdict = decide(call, engine.judge, engine.settings.mode).enforced
    summary = mask(tool.description).strip().partition("\n")[0]
    return ToolReport(mask(tool.name.removeprefix(f"{server}.")), summary, verdict.action)


def _address(server: Server) -> str:
    """Tokens may be anywhere else in a URL, or in the arguments."""
    if not server.url:
        return server.command if os.path.exists(server.command) else server.command.partition(" ")[0]
    found = re.match(r"(\w+://)(?:[^/]*@)?([^/?#]*)", server.url)
    return found[1] + found[2] if found else ""


def _masking(server: Server, mask: Callable[[str], str]) -> Callable[[str], str]:
    """A function that also hides the entry's own tokens, which a server may repeat in its errors."""
    tokens = sorted(without_tokens("", server)[1].values(), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, tokens)) or "(?!)")
    return lambda text: mask(pattern.sub(MASK, text))
