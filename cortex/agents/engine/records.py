"""A run's record: `agents/<id>/runs/<run>.json`."""

import contextlib
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from cortex.agents import repository
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import read_versioned, replacing

FORMAT = 1
KEPT = 2000  # finished runs of one agent

Status = Literal["queued", "running", "succeeded", "failed", "timeout", "cancelled"]

_RUN_ID = re.compile(r"([a-z0-9][a-z0-9_-]{0,99})-[0-9a-f]{16}")


class UnknownRunError(CortexError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"there is no run {run_id[:120]!r}")


class Link(msgspec.Struct, frozen=True, rename="camel"):
    """What came of one entry of `chain`: a run, or the reason for none."""

    agent_id: str
    run_id: str = ""
    error: str = ""
    skipped: bool = False  # the agent is disabled, which is no failure


class Run(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    format: int = FORMAT
    id: str
    agent_id: str
    status: Status = "queued"
    trigger: str  # manual, cron, webhook, file, call or chain
    input: str = ""
    output: str = ""
    error: str = ""
    created_at: float  # seconds since 1970
    started_at: float | None = None
    finished_at: float | None = None
    steps: int = 0
    tool_calls: int = 0
    reflex_blocks: int = 0
    parent: str = ""  # the run that called or chained this one
    origin: str  # the first run of that line
    depth: int = 0
    workflow: str  # a called run is part of its caller's workflow
    chain: tuple[Link, ...] = ()

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


def new_id(agent_id: str, key: str | None = None) -> str:
    """The same key gives the same id, and DBOS runs an id once."""
    if key is None:
        return f"{agent_id}-{secrets.token_hex(8)}"
    return f"{agent_id}-{hashlib.sha256(key.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}"


def agent_of(run_id: str) -> str:
    if not (found := _RUN_ID.fullmatch(run_id)):
        raise UnknownRunError(run_id)
    return found[1]


def path(run_id: str, suffix: str = ".json") -> str:
    try:
        return os.path.join(_directory(agent_of(run_id)), run_id + suffix)
    except CortexError:
        raise UnknownRunError(run_id) from None


def read(run_id: str) -> Run:
    try:
        run = read_versioned(path(run_id), Run, FORMAT)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CortexError(f"the record of {run_id} is damaged: {error}") from None
    if run is None:
        raise UnknownRunError(run_id)
    return run


def write(run: Run, *, overwrite: bool = True) -> None:
    with replacing(path(run.id), overwrite=overwrite) as draft:
        Path(draft).touch(0o600)
        Path(draft).write_bytes(msgspec.json.format(msgspec.json.encode(run)) + b"\n")
        os.utime(draft, (run.created_at, run.created_at))  # so that `ids` sorts runs without opening them


def remove(run_id: str) -> None:
    for suffix in (".events.jsonl", ".json"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path(run_id, suffix))


def ids(agent_id: str) -> list[str]:
    """Newest first."""
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(_directory(agent_id)) as entries:
        for entry in entries:
            if entry.name.endswith(".json") and _RUN_ID.fullmatch(run_id := entry.name.removesuffix(".json")):
                with contextlib.suppress(FileNotFoundError):
                    found.append((entry.stat().st_mtime_ns, run_id))
    return [run_id for _, run_id in sorted(found, reverse=True)]


def each(run_ids: list[str]) -> Iterator[Run]:
    """One damaged record must not hide the others."""
    for run_id in run_ids:
        with log.log_errors("skipping a run whose record cannot be read", CortexError):
            yield read(run_id)


def latest(agent_id: str, limit: int) -> list[Run]:
    return list(each(ids(agent_id)[: max(limit, 0)]))


def excerpt(text: str, limit: int = 100_000) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"


def _directory(agent_id: str) -> str:
    return os.path.join(repository.directory(agent_id), "runs")
