"""Work out in which directory a call is to run, from what the client says.

| Source | Who gives it | What is followed |
|---|---|---|
| `-C` | The user | It wins over the others |
| The hook's note | Claude Code | Only a checkout of the same repository, since the agent can `cd` anywhere |
| The call's metadata | Codex | As roots |
| Roots | The others, and Claude Code | Any project, since only the user or the client changes them |
"""

import asyncio
import contextlib
import glob
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from msgspec.structs import replace

from cortex.config.checkouts import Checkout, checkouts_above, counterpart
from cortex.config.paths import find_project, is_no_project, is_project
from cortex.config.zones import inside
from cortex.hooks import call_notes
from cortex.permissions.model import Harness
from cortex.util import log
from cortex_prompts import render

ASKED_FOR_ROOTS = "roots"  # the key of that request, and the `request_state` of a call that brings its answer

_ROOTS = types.ClientCapabilities(roots=types.RootsCapability())
_ROOTS_TIMEOUT = 5.0
_PARALLEL_TIMEOUT = 1.0


class Place(NamedTuple):
    """Where a call runs, and who sends it."""

    root: str
    harness: Harness
    notice: str = ""  # for the model


class Directories:
    def __init__(self, root: str, is_named: bool) -> None:
        self._root, self._is_named = root, is_named
        self._listed: list[str] = []  # the client's last roots
        self._was_asked = self._was_awaited = False
        self._has_answered = asyncio.Event()
        call_notes.remove_old()

    async def locate(
        self, context: ServerRequestContext, call: types.CallToolRequestParams, harness: Harness
    ) -> Place | types.InputRequiredResult:
        """Since protocol 2026-07-28, a request for roots ends the call, and the client calls again with the answer."""
        meta = dict(context.meta or {})
        call_id = meta.get("claudecode/toolUseId")
        note = call_notes.read(call_id) if isinstance(call_id, str) else None
        is_claude = harness.name == "claude"
        # Roots are asked for in each call, since Claude Code sends no notification when they change.
        if not self._is_named:
            listed = _codex_directories(meta, harness)
            if call.request_state == ASKED_FOR_ROOTS:
                listed = self._directories_in((call.input_responses or {}).get(ASKED_FOR_ROOTS))
            elif not listed and await self._will_ask(context):
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    requests: types.InputRequests = {ASKED_FOR_ROOTS: types.ListRootsRequest()}
                    return types.InputRequiredResult(input_requests=requests, request_state=ASKED_FOR_ROOTS)
                listed = self._directories_in(await _list_roots(context))
            self._follow(listed[:1] if is_claude else listed)  # its other roots are those of `--add-dir`
        if note is None:
            is_unsure = is_claude and not self._is_named and _has_isolated_subagent(self._root)
            return Place(self._root, harness, render("workspaces.caller_unknown", root=self._root) if is_unsure else "")
        call_notes.remove(str(call_id))
        root = self._root if self._is_named else counterpart(self._root, note.cwd) or self._root
        return Place(root, replace(harness, call={**harness.call, **note.facts}))

    async def _will_ask(self, context: ServerRequestContext) -> bool:
        """A client that offers roots and never lists them must not hold up or fail every call."""
        if not context.session.check_client_capability(_ROOTS):
            return False
        if not self._was_asked:
            self._was_asked = True
            return True
        if not self._was_awaited:  # the answer to a parallel call may be on its way
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_answered.wait(), _PARALLEL_TIMEOUT)
            self._was_awaited = True
        return self._has_answered.is_set()

    def _directories_in(self, answer: object) -> list[str]:
        if answer is not None:
            self._has_answered.set()
        return _local_paths(root.uri for root in answer.roots) if isinstance(answer, types.ListRootsResult) else []

    def _follow(self, directories: list[str]) -> None:
        projects = [self._project_of(directory) for directory in directories if os.path.isdir(directory)]
        projects = [project for project in projects if not is_no_project(project)]
        if not projects or projects == self._listed:
            return
        is_first, self._listed = not self._listed, projects
        checkouts = [project for project in projects if counterpart(self._root, project) == project]
        if self._root in projects and (is_first or projects[0] not in checkouts):
            return
        # A server that was started in a project which its client never listed was put there on purpose.
        if checkouts or not is_first or is_no_project(self._root):
            self._root = (checkouts or projects)[0]

    def _project_of(self, directory: str) -> str:
        """The top of a checkout stands for the same package in it, and a plain subdirectory for the workspace."""
        project = find_project(directory)
        if is_no_project(self._root):
            return project
        if inside(project, self._root) and not is_project(project):
            return self._root
        ours, theirs = (next(checkouts_above(path), None) for path in (self._root, project))
        if ours and theirs == Checkout(project, ours.repository):
            return counterpart(self._root, project) or project
        return project


async def _list_roots(context: ServerRequestContext) -> object:
    """The client's answer, which may be an error, or None if it gives none."""
    try:
        async with asyncio.timeout(_ROOTS_TIMEOUT):
            return await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
    except (MCPError, TimeoutError, ValueError) as error:
        log.exception("the client did not list its roots")
        return None if isinstance(error, TimeoutError) else error


def _local_paths(uris: Iterable[object]) -> list[str]:
    urls = (urlsplit(str(uri)) for uri in uris if str(uri).startswith(("file:///", "file://localhost/")))
    return [unquote(url.path, errors="surrogateescape") for url in urls]


def _codex_directories(meta: Mapping[str, object], harness: Harness) -> list[str]:
    """The directory of Codex's thread or, from an older version, the tops of the repositories in which it works."""
    if named := _local_paths([harness.call.get("sandboxCwd")]):
        return named
    metadata = meta.get("x-codex-turn-metadata")
    workspaces = metadata.get("workspaces") if isinstance(metadata, dict) else None
    return list(filter(os.path.isabs, workspaces)) if isinstance(workspaces, dict) else []


def _has_isolated_subagent(root: str) -> bool:
    """Claude Code locks a subagent's worktree for as long as the subagent runs."""
    checkout = next(checkouts_above(root), None)
    return bool(checkout and glob.glob("worktrees/agent-*/locked", root_dir=checkout.repository))
