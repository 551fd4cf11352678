"""How often each rule has fired, for every name that the journal has, whether or not such a rule still exists."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cortex.config.settings import Settings
from cortex.permissions.service import RULE as HARNESS_RULE
from cortex.reflexes import abide, catalogue

_GONE = "The project has no rule of this name now. It has been removed or renamed."


class About(NamedTuple):
    description: str
    group: str = ""


class Fired(NamedTuple):
    name: str
    description: str
    hits: int  # operations
    members: "list[Fired]"  # of a group


def known_names(settings: Settings, own: Mapping[str, str], clauses: Iterable[abide.Clause]) -> dict[str, About]:
    """What each name that a verdict can have now stands for. `own` has the descriptions of the project's rules."""
    names = {name: About(description or "A project rule.") for name, description in own.items()}
    names |= {clause.id: About(clause.description, "abide") for clause in clauses}
    names |= {name: About(summary) for name, summary in (catalogue.OTHER_NAMES | catalogue.SUMMARIES).items()}
    names |= {rule.id: About(rule.reason, rule.reflex) for rule in catalogue.rules()}
    for action, patterns in (("ask", settings.reflexes.ask), ("deny", settings.reflexes.deny)):
        names |= {f"{action}:{text}": About("A pattern from the settings.", f"{action}-pattern") for text in patterns}
    return names


def count(rows: Iterable[tuple[list[str], int]], known: Mapping[str, About]) -> tuple[Counter[str], list[Fired]]:
    """From `Journal.rule_counts`: the operations for each name, and the rules by group, the most frequent first."""
    hits, about = Counter[str](), dict(known)
    for pieces, operations in rows:
        names = list(_names(pieces, known))
        hits.update(dict.fromkeys(names, operations))
        for at, name in enumerate(names):
            if name not in about:
                about[name] = _guess(name, names[:at], known)

    def group_of(name: str) -> str:
        return group if (group := about[name].group) != name and group in hits else ""

    def members(group: str) -> list[Fired]:
        found = sorted((name for name in hits if group_of(name) == group), key=lambda name: (-hits[name], name))
        return [Fired(name, about[name].description, hits[name], [] if group else members(name)) for name in found]

    return hits, members("")


def _names(pieces: list[str], known: Mapping[str, About]) -> Iterator[str]:
    """The journal joins names with commas, which a pattern such as `re:a{1,2}` may hold itself."""
    at = 0
    while at < len(pieces):
        joined = [",".join(pieces[at:end]) for end in range(at + 1, len(pieces) + 1)]
        closed = (name for name in joined if sum(map(name.count, "([{")) == sum(map(name.count, ")]}")))
        name = next((name for name in reversed(joined) if name in known), "") or next(closed, pieces[at])
        at += name.count(",") + 1
        if name:
            yield name


def _guess(name: str, earlier: list[str], known: Mapping[str, About]) -> About:
    """For a name that nothing has now. In a verdict, a rule follows its group."""
    if name.startswith(("ask:", "deny:")):
        return About("A pattern that is no longer in the settings.", f"{name.partition(':')[0]}-pattern")
    group = next((known[other].group or other for other in reversed(earlier) if other in known), "")
    if group == HARNESS_RULE:
        return About("A rule in the harness's settings.", group)
    return About(_GONE, group if earlier[-1:] == ["abide"] else "")
