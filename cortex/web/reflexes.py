"""The Reflexes page: the rules and how often each fired, the monitor's timeline, and the fabric's learned responses."""

import contextlib
from collections import Counter

from fastapi import APIRouter
from starlette.responses import Response

from cortex.config.settings import Settings
from cortex.fabric import FabricError, Reflex
from cortex.fabric.fabric import LazyFabric
from cortex.feedback.traces import decoded
from cortex.policy.engine import PolicyEngine
from cortex.reflexes import catalogue, listing
from cortex.store.journal import Journal
from cortex.store.observations import Observations
from cortex.web.rendering import page
from cortex.web.state import ChosenProject, Server

_MAX_EVENTS = 120
_MAX_SESSIONS = 30
_MAX_LEARNED = 50

router = APIRouter()


@router.get("/reflexes")
def show_reflexes(server: Server, project: ChosenProject, session: str = "") -> Response:
    with PolicyEngine(project.root) as policy:
        settings, notices, mask = policy.settings, policy.notices(), policy.mask
        own = listing.project_rows(settings, project.root, policy.unusable_reflexes())
    with project.database() as database:
        observations, journal = Observations(database), Journal(database)
        sessions = observations.sessions(_MAX_SESSIONS)
        session = session or next(iter(sessions), "")
        events = list(decoded(observations.newest(_MAX_EVENTS, session)))
        verdicts, hits = journal.verdict_counts(), _hits(journal)
    try:
        learned = _learned(project.root, settings, notices)
    except FabricError as error:
        learned, notices = [], [*notices, str(error)]
    return page(
        "reflexes.html",
        project=project,
        settings=settings,
        notices=notices,
        mask=mask,
        reflexes=[*own, *listing.built_in_rows(settings, project.root)],
        rules={reflex.name: reflex.rules for reflex in catalogue.reflexes()},
        hits=hits,
        verdicts=verdicts,
        sessions=sessions,
        session=session,
        events=events,
        learned=learned[:_MAX_LEARNED],
        learned_count=len(learned),
    )


def _hits(journal: Journal) -> Counter[str]:
    """For each rule and each group of rules, the number of operations on which it fired."""
    owners = {rule.id: rule.reflex for rule in catalogue.rules()}
    hits: Counter[str] = Counter()
    for rules, count in journal.rule_counts():
        hits.update({name: count for rule in rules for name in (rule, owners.get(rule, rule))})
    return hits


def _learned(root: str, settings: Settings, notices: list[str]) -> list[Reflex]:
    """The learned responses, without creating a fabric if there is none. The fabric's notices go to `notices`."""
    with contextlib.closing(LazyFabric(root, settings)) as fabric:
        found = fabric.open().reflexes() if fabric.exists() else []
        notices += fabric.notices()
    return found
