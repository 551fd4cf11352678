"""The editor of `agent.json`: its page, the check while it is typed, and saving."""

import contextlib
import json

import msgspec
from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from cortex.agents import repository
from cortex.agents.validation import parse
from cortex.web import saving
from cortex.web.definitions import parsed
from cortex.web.rendering import page
from cortex.web.state import Body, Server

router = APIRouter()


@router.get("/new")
def new_agent(server: Server) -> Response:
    starter = {
        "name": "Uncommitted work",
        "cwd": server.root,
        "triggers": [{"type": "cron", "schedule": "@weekdays"}],
        "steps": [
            {"id": "status", "type": "shell", "run": "git status --short"},
            {"id": "report", "type": "end", "output": "Not committed:\n{{status.stdout}}"},
        ],
        "enabled": False,
    }
    text = json.dumps(starter, indent=2, ensure_ascii=False)
    return page("editor.html", id="", source=text, version="", found=parsed("", text.encode("utf-8", "replace")))


@router.get("/agents/{id}/edit")
def edit_agent(id: str) -> Response:
    data = repository.source(id)
    text = data.decode(json.detect_encoding(data), "replace")
    if "\n" not in text.strip():  # a program probably posted it, so indent it for people
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            text = msgspec.json.format(text)
    return page("editor.html", id=id, source=text, version=saving.version_of(data), found=parsed(id, data))


@router.post("/ui/preview")
def preview(data: Body, id: str = "") -> Response:
    return page("preview.html", found=parsed(id, data))


@router.post("/ui/save")
def save(data: Body, id: str = "", version: str = "", force: bool = False) -> dict[str, str]:
    """Save from the editor. `version` identifies the text that it loaded; only `force` replaces another."""
    id = id or saving.id_for(data)
    parse(data, id)
    with saving.LOCK:
        if not force and id in repository.ids() and saving.version_of(repository.source(id)) != version:
            raise HTTPException(409, f"{id} has changed since you opened it." if version else f"{id} exists already.")
        repository.save(id, data)
    return {"location": f"/agents/{id}", "message": "Saved."}
