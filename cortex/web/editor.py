"""The editor of `agent.json`: its page, the check and the suggestions while it is typed, and saving.

`id` is empty for a new agent. `version` identifies the saved text that the edits started from, and is empty if there
was none.
"""

import contextlib
import difflib
import json
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from starlette.responses import Response

from cortex.agents import completion, repository
from cortex.agents.validation import MAX_BYTES, DefinitionError, Problem, parse
from cortex.web import naming, saving
from cortex.web.definitions import ParsedDefinition, parsed
from cortex.web.rendering import page
from cortex.web.security import read_body
from cortex.web.state import Body, Server, require_current

T = TypeVar("T")

router = APIRouter()


class _Cursor(msgspec.Struct):
    document: Any  # as much of the text as could be read
    path: list[str | int]


class _Edit(msgspec.Struct):
    base: str  # the text that the edits started from
    text: str


async def _large_body(request: Request) -> bytes:
    return await read_body(request, 5 * MAX_BYTES)  # two definitions, escaped


_LargeBody = Annotated[bytes, Depends(_large_body)]


@router.get("/new")
def new_agent(server: Server) -> Response:
    return _editor("", _starter(server.root), "")


@router.get("/agents/{id}/edit")
def edit_agent(server: Server, id: str) -> Response:
    if not repository.has(id):  # the browser may still have a draft of it
        return _editor(id, _starter(server.root), "", 404)
    data = repository.source(id)
    return _editor(id, data, saving.version_of(data))


@router.post("/ui/preview")
def preview(data: Body, id: str = "") -> Response:
    return page("preview.html", **_verdict(id, data))


@router.post("/ui/suggest")
def suggest(data: _LargeBody, id: str = "") -> Response:
    """The help, and the keys, values and variables to offer, for one place in the text."""
    cursor = _decoded(data, _Cursor)
    agents = {other: naming.name_in(found) for other, found in naming.saved().items() if other != id}
    place = completion.Place(cursor.document, cursor.path, agents)
    offers = {"keys": place.keys(), "values": place.values(), "variables": place.variables()}
    answer = {kind: [option._asdict() for option in options] for kind, options in offers.items()}
    return Response(json.dumps(answer | {"help": place.help()._asdict()}), media_type="application/json")


@router.get("/ui/elsewhere")
def elsewhere(id: str, version: str = "") -> Response:
    """The notice that the file is no longer what the edits started from."""
    return page("editor_elsewhere.html", id=id, version=version, now=_version_now(id))


@router.post("/ui/conflict")
def conflict(data: _LargeBody, id: str = "") -> Response:
    """The dialog that shows what was saved elsewhere, and offers to replace it."""
    edit = _decoded(data, _Edit)
    base, mine = edit.base.encode(), edit.text.encode()
    found = parsed(id, mine)
    if not id:
        _refuse_other_name(found.id, mine)
    theirs = saving.current(found.id)
    revoked = set(saving.secrets_in(base)) - set(saving.secrets_in(theirs))
    hooks = saving.webhooks(found.agent) if found.agent else {}
    return page(
        "editor_conflict.html",
        id=id,
        found=found,
        now=saving.version_of(theirs) if repository.has(found.id) else "",
        other_change=_diff(base, theirs) if base else None,
        replacement=_diff(theirs, mine),
        outdated=[at for at, hook in hooks.items() if hook.secret in revoked],
    )


@router.post("/ui/save")
def save(
    data: Body,
    id: str = "",
    version: str = "",
    force: bool = False,
    over: str = "",
    outdated: Annotated[tuple[int, ...], Query()] = (),
) -> dict[str, str]:
    """Answers 409 if the file is not at `version`. `force` replaces it, if it is at `over`, which the dialog showed."""
    with saving.LOCK:
        target = id or naming.id_for(data)
        parse(data, target)
        if not id:
            _refuse_other_name(target, data)
        now = _version_now(target)
        if force:
            require_current(over, now or "deleted", f"the agent {target}")
        elif now != version and saving.current(target) != data:
            why = "exists already" if not version else "has changed since you opened it" if now else "has been deleted"
            raise HTTPException(409, f"{target} {why}.")
        saving.save(target, data, outdated)
    return {"location": f"/agents/{target}", "message": "Saved."}


def _starter(root: str) -> bytes:
    starter = {
        "name": "Uncommitted work",
        "cwd": root,
        "triggers": [{"type": "cron", "schedule": "@weekdays"}],
        "steps": [
            {"id": "status", "type": "shell", "run": "git status --short"},
            {"id": "report", "type": "end", "output": "Not committed:\n{{status.stdout}}"},
        ],
        "enabled": False,
    }
    return repository.encoded(starter)


def _editor(id: str, data: bytes, version: str, status: int = 200) -> Response:
    text = data.decode(json.detect_encoding(data), "replace")
    if "\n" not in text.strip():  # a program probably posted it, so indent it for people
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            text = msgspec.json.format(text)
    guide = {"types": completion.types, "reference": completion.reference()}
    return page("editor.html", status, source=text, version=version, now=version, **_verdict(id, data), **guide)


def _verdict(id: str, data: bytes) -> dict[str, Any]:
    """What `preview.html` shows. A webhook without a secret is no mistake here, since saving gives it one."""
    found = parsed(id, data)
    try:
        if found.agent and not id:
            _refuse_other_name(found.id, data)
    except DefinitionError as error:
        found.agent, found.problems = None, error.problems
    warnings = [warning for warning in found.warnings if not warning.place.endswith(".secret")]
    return {"id": id, "found": found, "listed": found.problems or warnings, "notes": _webhook_notes(found)}


def _webhook_notes(found: ParsedDefinition) -> list[str]:
    """What saving would do to the addresses of the webhooks, where the text does not show it."""
    if not found.agent:
        return []
    hooks, kept = saving.webhooks(found.agent), saving.kept_secrets(found.id, found.agent)
    notes = [
        f"The webhook triggers[{at}] {'keeps its address' if at in kept else 'gets its address when you save'}."
        for at, hook in hooks.items()
        if not hook.has_secret
    ]
    staying = {*kept.values(), *(hook.secret for hook in hooks.values())}
    if set(saving.secrets_in(saving.current(found.id))) - staying:
        notes.append("The saved agent has a webhook address that this text lacks. It stops working when you save.")
    return notes


def _version_now(id: str) -> str:
    return saving.version_of(repository.source(id)) if repository.has(id) else ""


def _refuse_other_name(id: str, data: bytes) -> None:
    """A new agent may take the place only of one with the same name, even if it gives that agent's id."""
    if repository.has(id) and (name := naming.name_of(id)) != naming.name_in(saving.readable(data)):
        why = f"belongs to another agent, {name or id}; choose another id, or leave it out"
        raise DefinitionError(id, [Problem("id", why)])


def _diff(old: bytes, new: bytes) -> str:
    """A diff as git writes it. Enabling an agent rewrites its file, so both sides get the same layout first."""
    documents = [saving.readable(data) for data in (old, new)]
    sides = map(repository.encoded, documents) if all(documents) else (old, new)
    before, after = (side.decode("utf-8", "replace").replace("\r\n", "\n").split("\n") for side in sides)
    lines = list(difflib.unified_diff(before, after, lineterm=""))
    return "\n".join(["diff --git a/agent.json b/agent.json", *lines]) if lines else ""


def _decoded(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"the request cannot be read: {error}") from None
