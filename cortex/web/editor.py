"""The editor of `agent.json`: its page, the check and the suggestions while it is typed, and saving.

`id` is empty for a new agent. `version` identifies the saved text that the edits started from, and is empty if there
was none.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgspec
import regex
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from starlette.responses import Response

from cortex.agents import completion, repository
from cortex.agents.validation import MAX_BYTES, DefinitionError, Problem, parse
from cortex.web import naming, redaction, saving
from cortex.web.definitions import ParsedDefinition, parsed
from cortex.web.rendering import page
from cortex.web.security import read_body
from cortex.web.state import Body, Server, require_current

T = TypeVar("T")

router = APIRouter()

_ESCAPE = regex.compile(r"(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\.")
_STAYS_ESCAPED = regex.compile(r'(?![ \u3000])["\\\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]')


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
    names_agent = cursor.path[-1:] == ["agentId"]  # masking the names takes time
    agents = {other: naming.shown_name(other) for other in repository.ids() if names_agent and other != id}
    place = completion.Place(cursor.document, cursor.path, agents)
    offers = {"keys": place.keys(), "values": place.values(), "variables": place.variables()}
    mask = redaction.mask_of(json.dumps(cursor.document).encode())  # a condition's `info` quotes its question
    answer = {kind: [one._asdict() | {"info": mask(one.info)} for one in options] for kind, options in offers.items()}
    rest = {"help": place.help()._asdict(), "failureBranch": place.failure_branch()}
    return Response(json.dumps(answer | rest), media_type="application/json")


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
        other_change=redaction.diff(base, theirs, mine) if base else None,
        replacement=redaction.diff(theirs, mine, base),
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
    with saving.LOCK, redaction.masking_errors(data):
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
    if saving.readable(data):
        text = _ESCAPE.sub(_unescaped, text)
    guide = {"types": completion.types, "reference": completion.reference()}
    return page("editor.html", status, source=text, version=version, now=version, **_verdict(id, data), **guide)


def _unescaped(found: regex.Match[str]) -> str:
    """The character that an escape stands for, unless JSON needs the escape or a reader would miss the character."""
    if found[0][1] != "u":
        return found[0]
    char: str = json.loads(f'"{found[0]}"')
    return found[0] if _STAYS_ESCAPED.match(char) else char


def _verdict(id: str, data: bytes) -> dict[str, Any]:
    """What `preview.html` shows. A webhook without a secret is no mistake here, since saving gives it one."""
    found = parsed(id, data)
    try:
        if found.agent and not id:
            _refuse_other_name(found.id, data)
    except DefinitionError as error:
        found = ParsedDefinition(found.id, errors=error.problems, data=data)
    warnings = [*_own_warnings(found), *(one for one in found.warnings if not one.place.endswith(".secret"))]
    return {
        "id": id,
        "found": found,
        "listed": found.problems or warnings,
        "notes": _webhook_notes(found),
        "draft_name": found.mask(naming.name_in(saving.readable(data))),
    }


def _own_warnings(found: ParsedDefinition) -> Iterator[Problem]:
    """The warnings that matter only before saving. Afterwards, the agents' pages show these things in other ways."""
    if not (found.agent and found.shown):
        return
    name = naming.likeness(found.agent.name)
    saved = {other: naming.name_in(document) or other for other, document in naming.saved().items()}
    if same := [other for other in saved if other != found.id and naming.likeness(saved[other]) == name]:
        yield Problem("name", f"another agent ({', '.join(same[:5])}) has this name too")
    if found.agent.cwd and not found.project:
        yield Problem("cwd", f"{found.shown.cwd} is not a directory, so runs fail until there is one")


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
    if repository.has(id) and naming.name_of(id) != naming.name_in(saving.readable(data)):
        why = f"belongs to another agent, {naming.shown_name(id) or id}; choose another id, or leave it out"
        raise DefinitionError(id, [Problem("id", why)])


def _decoded(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"the request cannot be read: {error}") from None
