"""The Turns page: the journal as a list, with its filters."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query
from starlette.responses import Response

from cortex.history import turn_search
from cortex.history.net_changes import PathPattern
from cortex.history.turn_search import Page, TurnFilter
from cortex.store.journal import AFTER_ALL, Journal
from cortex.types import CortexError
from cortex.web import approvals
from cortex.web.rendering import page
from cortex.web.state import ChosenProject
from cortex.web.turn_rows import rows

_PER_PAGE = 50
_MOST_SUGGESTED = 200  # names of rules

router = APIRouter()


@router.get("/turns")
def list_turns(
    project: ChosenProject,
    q: str = "",
    file: str = "",
    status: str = "",
    rule: str = "",
    session: str = "",
    before: Annotated[int, Query(ge=0, le=AFTER_ALL)] = AFTER_ALL,
    skip: Annotated[int, Query(ge=0, le=1 << 32)] = 0,
) -> Response:
    fields = {"q": q.strip(), "file": file.strip(), "status": status.strip(), "rule": rule.strip(), "session": session}
    with project.masking() as mask, project.database() as database:
        journal = Journal(database)
        wanted, problems = _read_filter(fields, journal, project.root)
        found = Page([], None) if problems else turn_search.find_page(database, wanted, _PER_PAGE, before, skip)
        turns = rows(database, found.turns, mask)
        fired = sorted({name for rules, _ in journal.rule_counts() for name in rules})
        permits = approvals.listing(database)
    fields["status"] = next(iter(wanted.statuses), fields["status"])
    filled = {name: value for name, value in fields.items() if value}
    # A bad filter is answered with 200 too, or the page would take itself for out of date and turn its buttons off.
    return page(
        "turns.html",
        project=project,
        turns=turns,
        found=found,
        fields=fields,
        problems=problems,
        is_filtered=bool(filled),
        is_first=before == AFTER_ALL and not skip,
        first_page=f"/turns?{urlencode({'project': project.key} | filled)}",
        statuses=turn_search.STATUSES,
        fired=fired[:_MOST_SUGGESTED],
        permits=permits,
    )


def _read_filter(fields: dict[str, str], journal: Journal, root: str) -> tuple[TurnFilter, dict[str, str]]:
    """The filter, and what is wrong with each field that it leaves out."""
    problems: dict[str, str] = {}
    wanted = TurnFilter(fields["q"], session=fields["session"] or None)
    for name, value in fields.items():
        try:
            if value and name == "file":
                wanted = wanted._replace(paths=[PathPattern(value, root)])
            elif value and name == "status":
                wanted = wanted._replace(statuses=[turn_search.status_named(value)])
            elif value and name == "rule":
                wanted = wanted._replace(rules=turn_search.rules_named([value], journal, root))
        except CortexError as error:
            problems[name] = str(error)
        except ValueError:  # a NUL, which the system refuses in a path
            problems[name] = f"{value!r} is not a path in the project"
    return wanted, problems
