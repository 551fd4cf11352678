"""The Agents pages: the list, and one agent. The `/ui` routes serve their buttons."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import Response

from cortex.agents import repository
from cortex.agents.engine.engine import DisabledError
from cortex.types import CortexError
from cortex.util import log
from cortex.web import naming, redaction, saving
from cortex.web.api import hook_path
from cortex.web.definitions import ParsedDefinition, parsed
from cortex.web.rendering import page
from cortex.web.run_family import chain_statuses
from cortex.web.state import Body, Server, require_current

router = APIRouter()

_PROJECTS_KEPT = 16  # `project_mask` remembers the secret files of this many, and searches any other project anew


class _Dependent(NamedTuple):
    id: str
    name: str
    calls: bool
    chains: bool


@router.get("/")
@router.get("/agents")
def list_agents(server: Server) -> Response:
    cards = []
    for id in repository.ids():
        with log.log_errors("cannot list an agent", CortexError):  # it may just have been deleted
            found = parsed(id, repository.source(id))
            cards.append((found, server.engine.runs(id, 14), _next_times(server, found)))
    if len({found.agent.cwd for found, *_ in cards if found.agent}) >= _PROJECTS_KEPT:
        for found, *_ in cards:
            found.mask = redaction.recent_mask_of(found.data)
    cards.sort(key=lambda card: card[0].name.casefold())
    misnamed = dict.fromkeys(repository.misnamed(), repository.MISNAMED.message)
    chains = chain_statuses(server.engine, [runs[0] for _, runs, _ in cards if runs])
    names = Counter(naming.likeness(found.name) for found, *_ in cards)
    namesakes = {found.id for found, *_ in cards if names[naming.likeness(found.name)] > 1}
    values = {"chains": chains, "faults": server.engine.problems(), "misnamed": misnamed, "namesakes": namesakes}
    return page("agents.html", cards=cards, **values)


@router.get("/agents/{id}")
def show_agent(server: Server, request: Request, id: str, runs: Annotated[int, Query(ge=1)] = 10) -> Response:
    found, fault = parsed(id, repository.source(id)), server.engine.problems().get(id)
    values = {"times": _next_times(server, found), "origin": str(request.base_url).rstrip("/"), "hook_path": hook_path}
    latest = server.engine.runs(id, runs + 1)
    values |= {"runs": latest, "since": _behaviour(found), "has_changed": False}
    values |= {"chains": chain_statuses(server.engine, latest[:runs])}
    return page("agent.html", found=found, most=runs, fault=fault, **values)


@router.get("/ui/changed")
def changed(id: str, since: str) -> Response:
    """An agent's page updates itself. This notice says so, since the user may have read an earlier definition."""
    found = parsed(id, repository.source(id))
    return page("agent_changed.html", found=found, since=since, has_changed=since != _behaviour(found))


@router.post("/ui/enable")
def enable(id: str, version: str = "") -> dict[str, str]:
    with _as_shown(id, version):
        repository.set_enabled(id, True)
    return {}


@router.post("/ui/run")
def start(server: Server, data: Body, id: str, version: str = "", force: bool = False) -> dict[str, str]:
    try:
        with _as_shown(id, version):
            return {"location": f"/runs/{server.engine.start(id, data.decode('utf-8', 'replace'), anyway=force)}"}
    except DisabledError:
        raise HTTPException(409, f"{id} is disabled. Have you read its steps?") from None


@router.get("/ui/delete")
def ask_to_delete(id: str, version: str = "", outdated: bool = False) -> Response:
    """`outdated` says that the dialog is shown again, because its list of other agents had changed."""
    with _as_shown(id, version):
        found, others = parsed(id, repository.source(id)), list(_dependents(id))
    return page("agent_delete.html", found=found, dependents=others, listed=_version_of(others), outdated=outdated)


@router.post("/ui/delete")
def delete(server: Server, id: str, version: str = "", dependents: str = "") -> dict[str, str]:
    """`dependents` is the version of the dialog's list of the agents that start this one."""
    with _as_shown(id, version):
        require_current(dependents, _version_of(list(_dependents(id))), f"the list of agents that start {id}")
        saving.delete(server.engine, id)
    return {"location": "/agents", "message": f"Deleted {id}."}


@contextlib.contextmanager
def _as_shown(id: str, version: str) -> Iterator[None]:
    """Raise HTTP 412 unless the definition is the one that the page showed, and let no request change it meanwhile."""
    with saving.LOCK:
        require_current(version, saving.version_of(data := saving.current(id)), f"the agent {id}")
        with redaction.masking_errors(data):
            yield


def _behaviour(found: ParsedDefinition) -> str:
    """A version of the definition that leaves out what the page's own switch writes."""
    if not found.agent:
        return found.version
    kept = found.agent.model_dump_json(exclude={"enabled": True, "triggers": {"__all__": {"secret"}}})
    return saving.version_of(kept.encode())


def _dependents(id: str) -> Iterator[_Dependent]:
    """The other agents that call this one or chain to it. One with errors counts, as it may soon be fixed."""
    for other, found in naming.saved().items():
        calls = any(step.get("agentId") == id for step in saving.objects(found, "steps"))
        chains = any(link.get("agentId") == id for link in saving.objects(found, "chain"))
        if other != id and (calls or chains):
            yield _Dependent(other, naming.shown_name(other) or other, calls, chains)


def _version_of(dependents: list[_Dependent]) -> str:
    return saving.version_of(repr([(one.id, one.calls, one.chains) for one in dependents]).encode())


def _next_times(server: Server, found: ParsedDefinition) -> list[float]:
    if found.agent and found.agent.enabled:
        with log.log_errors("cannot work out an agent's next runs", CortexError):  # the page shows why
            return [moment.timestamp() for moment in server.engine.next_times(found.agent)]
    return []
