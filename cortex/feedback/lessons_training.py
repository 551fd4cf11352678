"""Learn from the past, by the same reading as in a live session."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from cortex.fabric import Fabric
from cortex.feedback.error_hints import learn, mark_of
from cortex.feedback.lessons_reading import Attempt, Reader
from cortex.feedback.traces import all_records
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from cortex.store.database import Database

Step = tuple[bytes, list[Attempt], float | None]  # its mark, what it decides, and when


class Trained(NamedTuple):
    events: int
    learned: int  # hits and misses
    known: int  # steps that had been counted before


def from_journal(database: Database) -> Iterator[Step]:
    readers: defaultdict[str, Reader] = defaultdict(Reader)
    for row, record in all_records(database):
        yield mark_of(row), readers[row.session].see(record.seen), row.at


def from_events(events: Iterable[Event], mask: Callable[[str], str]) -> Iterator[Step]:
    """An event is known by all that came before it, so a copy of a file adds nothing, and a longer one its new end."""
    reader, so_far = Reader(), hashlib.blake2b(digest_size=16)
    for event in events:
        so_far.update(ascii(msgspec.structs.astuple(event)).encode())
        yield so_far.digest(), reader.see(observe(event, mask)), None


def train(fabric: Fabric, steps: Iterable[Step]) -> Trained:
    events = learned = known = 0
    for mark, attempts, at in steps:
        events += 1
        if attempts:
            counted = learn(fabric, mark, attempts, at)
            learned, known = learned + (counted or 0), known + (counted is None)
    return Trained(events, learned, known)
