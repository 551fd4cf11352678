"""A run's record: `agents/<id>/runs/<run>.json`.

Records are what the command line, the API and the pages show. They outlive DBOS's checkpoints, and reading them needs
no database.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from cortex.agents import repository
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import read_versioned, replacing, stamp

FORMAT = 1
KEPT = 2000  # records of each agent; older ones are deleted once they are finished
LONGEST_TEXT = 100_000  # characters of a text in a record

Status = Literal["queued", "running", "succeeded", "failed", "timeout", "cancelled"]

_RUN_ID = re.compile(r"([a-z0-9][a-z0-9_-]{0,99})-[0-9a-f]{16}")
# Each directory's stamp and ids. Pages ask for them every second, and a listing costs a `stat` for each run.
_listings: dict[str, tuple[object, list[str]]] = {}


class UnknownRunError(CortexError):
    """A run's id is malformed, or has no record."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"there is no run {run_id[:120]!r}")


class Link(msgspec.Struct, frozen=True, rename="camel"):
    """What came of one entry of `chain`: a run, or the reason for none."""

    agent_id: str
    run_id: str = ""
    error: str = ""
    skipped: bool = False  # the agent is disabled, which is no failure


class Run(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The record of one run. It is stored and served with camelCase keys. Its texts are masked and shortened."""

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
    reflex_blocks: int = 0  # operations that were refused
    parent: str = ""  # the run that called or chained this one
    origin: str  # the run at the start of those calls and chains
    depth: int = 0  # how many runs lie between the trigger and this one
    workflow: str  # the DBOS workflow's id: the run's own, or for a called run its caller's
    chain: tuple[Link, ...] = ()

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


def new_id(agent_id: str, key: str | None = None) -> str:
    """An id for a run. The same `key` gives the same id, and DBOS runs each id only once."""
    if key is None:
        return f"{agent_id}-{secrets.token_hex(8)}"
    return f"{agent_id}-{hashlib.sha256(key.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}"


def agent_of(run_id: str) -> str:
    """The agent's id, with which a run's id starts."""
    if not (found := _RUN_ID.fullmatch(run_id)):
        raise UnknownRunError(run_id)
    return found[1]


def path(run_id: str, suffix: str = ".json") -> str:
    """The path of one of a run's files. The id is checked, so it cannot lead elsewhere."""
    try:
        return os.path.join(_directory(agent_of(run_id)), run_id + suffix)
    except CortexError:
        raise UnknownRunError(run_id) from None


def details_directory(run_id: str) -> str:
    """Where the module `details` keeps a run's other files."""
    return os.path.join(repository.directory(agent_of(run_id)), "details", run_id)


def read(run_id: str) -> Run:
    """A run's record. Raises UnknownRunError, or CortexError if the file is damaged or has a newer format."""
    try:
        run = read_versioned(path(run_id), Run, FORMAT)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CortexError(f"the record of {run_id} is damaged: {error}") from None
    if run is None:
        raise UnknownRunError(run_id)
    return run


def write(run: Run, *, overwrite: bool = True) -> None:
    """Write a record atomically. Without `overwrite`, an existing record is kept."""
    with replacing(path(run.id), overwrite=overwrite) as draft:
        Path(draft).touch(0o600)
        Path(draft).write_bytes(msgspec.json.format(msgspec.json.encode(run)) + b"\n")
        os.utime(draft, (run.created_at, run.created_at))  # so that `ids` sorts runs without opening them


def remove(run_id: str) -> None:
    """Delete a run's record, its event log and its details."""
    shutil.rmtree(details_directory(run_id), ignore_errors=True)
    for suffix in (".events.jsonl", ".json"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path(run_id, suffix))


def ids(agent_id: str) -> list[str]:
    """The ids of an agent's runs, newest first."""
    directory = _directory(agent_id)
    if (now := stamp(directory)) != (known := _listings.get(directory, (None, [])))[0]:
        known = _listings[directory] = now, _list(directory)
    return known[1].copy()


def remove_stray_details(agent_id: str) -> None:
    """Delete the details of runs whose records were deleted by hand, or by an earlier release."""
    with contextlib.suppress(OSError):
        for run_id in set(os.listdir(repository.directory(agent_id) / "details")).difference(ids(agent_id)):
            if (found := _RUN_ID.fullmatch(run_id)) and found[1] == agent_id and not os.path.exists(path(run_id)):
                remove(run_id)


def _list(directory: str) -> list[str]:
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".json") and _RUN_ID.fullmatch(run_id := entry.name.removesuffix(".json")):
                with contextlib.suppress(FileNotFoundError):
                    found.append((entry.stat().st_mtime_ns, run_id))
    return [run_id for _, run_id in sorted(found, reverse=True)]


def each(run_ids: list[str]) -> Iterator[Run]:
    """The records of these runs. One that cannot be read is skipped, so that it does not hide the others."""
    for run_id in run_ids:
        with log.log_errors("skipping a run whose record cannot be read", CortexError):
            yield read(run_id)


def latest(agent_id: str, limit: int) -> list[Run]:
    return list(each(ids(agent_id)[: max(limit, 0)]))


def excerpt(text: str, limit: int = LONGEST_TEXT) -> str:
    """Shorten a long text by leaving out its middle."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"


def _directory(agent_id: str) -> str:
    return os.path.join(repository.directory(agent_id), "runs")
