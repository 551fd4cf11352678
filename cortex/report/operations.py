"""Choose which of a turn's operations a person sees, in `cortex show` and on the turn's web page.

Only a plain read or search is ever folded into a count: one that passed with no rule, and ended normally.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cortex.store.journal import Entry
from cortex_prompts import abbreviate_list, render

_MANY = 20  # reads in the project, or outside it
_SHOWN_OF_MANY = 10
# What Python reads by itself when a program imports a module, looks for a package, or asks for a time zone.
_RUNTIME = re.compile(
    r"""\.pyc$ | (?:^|/)(?:__pycache__|site-packages|dist-packages|\.pytest_cache|[^/]+\.(?:dist|egg)-info)(?:/|$)
    | ^/.*/python3[\d.]*t?(?:/|\.zip$) | ^/usr/(?:share|lib)/(?:zoneinfo|locale)/ | ^/.*/mime\.types$
    | ^/etc/localtime$ | ^/dev/(?:null|u?random)$""",
    re.VERBOSE,
)


class Folded(NamedTuple):
    """The operations to show, in order, and what the others are."""

    entries: list[Entry]
    summary: str  # a sentence about the others; empty if there are none


def is_runtime_read(entry: Entry) -> bool:
    """Whether it is a plain read of compiled modules, installed packages or the like, and of nothing else."""
    return entry.kind == "read" and _is_plain(entry) and all(map(_RUNTIME.search, entry.target.split(", ")))


def fold(entries: Sequence[Entry]) -> Folded:
    """Leave out Python's own reads, repeated ones, and all but the first of very many."""
    runtime = repeated = 0
    seen: set[tuple[str, str]] = set()
    kept: list[Entry] = []
    for entry in entries:
        if is_runtime_read(entry):
            runtime += 1
        elif _is_plain(entry) and (entry.kind, entry.target) in seen:
            repeated += 1
        else:
            kept.append(entry)
            if _is_plain(entry):
                seen.add((entry.kind, entry.target))
    surplus: list[Entry] = []
    # Counted apart, so that a read outside the project is not lost among thousands within it.
    for group in ((kind, is_outside) for kind in ("read", "search") for is_outside in (False, True)):
        plain = [entry for entry in kept if _is_plain(entry) and (entry.kind, os.path.isabs(entry.target)) == group]
        surplus += plain[_SHOWN_OF_MANY:] if len(plain) > _MANY else []
    places = Counter(os.path.dirname(entry.target.partition(", ")[0]) or "." for entry in surplus)
    where = abbreviate_list([place for place, _ in places.most_common()], 3)
    counts = {
        "review.folded_surplus": len(surplus),
        "review.folded_repeated": repeated,
        "review.folded_runtime": runtime,
    }
    parts = [render(section, count=f"{count:,}", places=where) for section, count in counts.items() if count]
    hidden = set(map(id, surplus))
    summary = render("review.folded", parts="; ".join(parts)) if parts else ""
    return Folded([entry for entry in kept if id(entry) not in hidden], summary)


def _is_plain(entry: Entry) -> bool:
    is_unremarkable = entry.action == "pass" and not (entry.rules or entry.outcome or entry.exit_code)
    return entry.kind in ("read", "search") and is_unremarkable
