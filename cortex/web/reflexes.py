"""The Reflexes page: the rules and how often each fired, the monitor's timeline, and the fabric's learned responses.

Its parts are live. Each poll reads the journal, but loads the policy and the fabric only when their files have changed.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fastapi import APIRouter
from starlette.responses import Response

from cortex.config import loading
from cortex.config.paths import FABRIC_FILE
from cortex.config.settings import Settings
from cortex.config.trust.policy import TrustedSettings
from cortex.fabric import FabricError, Reflex
from cortex.fabric.fabric import LazyFabric
from cortex.feedback.traces import decoded
from cortex.feedback.wording import Wording, in_words
from cortex.monitor.fingerprints import digest
from cortex.policy.engine import PolicyEngine
from cortex.reflexes import abide, catalogue, listing
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.store.observations import Observations
from cortex.util.files import stamp
from cortex.util.masking import mask_for_any_project
from cortex.web import rule_counts
from cortex.web.rendering import page
from cortex.web.state import ChosenProject, Project

T = TypeVar("T")

_MAX_EVENTS = 120
_MAX_SESSIONS = 30  # in the picker, when the page is opened
_MAX_SESSIONS_LIVE = 200
_MAX_LEARNED = 50
_KEPT_SECONDS = 60  # for what no file's stamp shows, such as a strength's decay

router = APIRouter()
_kept: dict[tuple[str, str], tuple[float, object, Any]] = {}  # by project and subject: the time, the stamps, the value


class _Policy(NamedTuple):
    settings: Settings
    notices: list[str]
    mask: Callable[[str], str]
    reflexes: list[dict[str, Any]]
    clauses: list[abide.Clause]
    names: dict[str, rule_counts.About]


class _Learned(NamedTuple):
    strongest: list[tuple[Reflex, Wording]]
    total: int
    notices: list[str]


@router.get("/reflexes")
def show_reflexes(project: ChosenProject, session: str = "") -> Response:
    for subject in ("policy", "fabric"):
        _kept.pop((project.root, subject), None)
    with project.database() as database:
        return page("reflexes.html", project=project, **_rules(project, database), **_monitor(database, session))


@router.get("/ui/monitor")
def show_monitor(project: ChosenProject, session: str = "", listed: str = "") -> Response:
    with project.database() as database:
        return page("monitor.html", project=project, **_monitor(database, session, listed))


@router.get("/ui/reflexes")
def show_rules(project: ChosenProject) -> Response:
    with project.database() as database:
        return page("reflex_parts.html", project=project, **_rules(project, database))


def _monitor(database: Database, session: str, listed: str = "") -> dict[str, Any]:
    """`session` is a name or a key. `listed` has the keys in the picker, which keep their order; new ones go last."""
    observations, known = Observations(database), listed.split(".") if listed else []
    recent = observations.sessions(_MAX_SESSIONS_LIVE if known else _MAX_SESSIONS)
    session = next((name for name in recent if not session or _key(name) == session), session)
    names = {_key(name): name for name in filter(None, [*recent, session])}
    keys = [*known, *map(_key, recent[:_MAX_SESSIONS]), _key(session)]
    return {
        "sessions": {key: names[key] for key in keys if key in names},
        "session": session,
        "chosen": session if mask_for_any_project(session) == session else _key(session),
        "events": list(decoded(observations.newest(_MAX_EVENTS, session))) if session else [],
    }


def _key(session: str) -> str:
    """It stands for a session in the page's markup, since a name may hold a secret."""
    return digest(ascii(session))


def _rules(project: Project, database: Database) -> dict[str, Any]:
    root, journal = project.root, Journal(database)
    policy = _cached(root, "policy", _policy_stamps(root, database), lambda: _policy(root))
    # Opening the fabric makes an empty log, which is no change.
    files = [os.path.join(database.directory, FABRIC_FILE + suffix) for suffix in ("", "-wal")]
    stamps = [_size_and_time(path) for path in files]
    learned = _cached(root, "fabric", stamps, lambda: _learned(root, policy, database))
    hits, fired = rule_counts.count(journal.rule_counts(), policy.names)
    return {
        "policy": policy,
        "learned": learned,
        "rules": {reflex.name: reflex.rules for reflex in catalogue.reflexes()},
        "hits": hits,
        "fired": fired,
        "verdicts": journal.verdict_counts(),
    }


def _cached(root: str, subject: str, stamps: object, load: Callable[[], T]) -> T:
    kept = _kept.get((root, subject))
    if not (kept and time.monotonic() < kept[0] + _KEPT_SECONDS and kept[1] == stamps):
        kept = _kept[root, subject] = time.monotonic(), stamps, load()
    value: T = kept[2]
    return value


def _size_and_time(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        if (status := os.stat(path)).st_size:
            return status.st_size, status.st_mtime_ns
    return None


def _policy_stamps(root: str, database: Database) -> list[object]:
    ledger = os.path.join(database.directory, "policy", "ledger.json")
    paths = [*(file.path for file in loading.files(root)), TrustedSettings.path(root), ledger]
    with contextlib.suppress(OSError), os.scandir(os.path.join(root, ".reflex")) as entries:
        paths += sorted(entry.path for entry in entries)
    return [(path, stamp(path)) for path in paths]


def _policy(root: str) -> _Policy:
    with PolicyEngine(root) as engine:
        settings, notices, mask = engine.settings, engine.notices(), engine.mask
        own = listing.project_rows(settings, root, engine.unusable_reflexes())
    clauses = list(abide.current(os.path.join(root, abide.FILE), abide.NONE, root).clauses)
    names = rule_counts.known_names(settings, {row["name"]: row["description"] for row in own}, clauses)
    return _Policy(settings, notices, mask, [*own, *listing.built_in_rows(settings, root)], clauses, names)


def _learned(root: str, policy: _Policy, database: Database) -> _Learned:
    """The learned responses, without creating a fabric if there is none."""
    try:
        with contextlib.closing(LazyFabric(root, policy.settings)) as lazy:
            if not lazy.exists():
                return _Learned([], 0, [])
            found = lazy.open().reflexes()
            words = in_words(lazy.open(), found[:_MAX_LEARNED], database, policy.mask)
            return _Learned(list(zip(found, words, strict=False)), len(found), lazy.notices())
    except FabricError as error:
        return _Learned([], 0, [str(error)])
