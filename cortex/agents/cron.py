"""What a cron trigger's `schedule` means: its syntax, the times at which it is due, and the local time zone.

DBOS fires the schedules (see `engine.triggers`). Nothing here imports it, so that validation and listings stay fast.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import os
import re
import struct
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import tzlocal
from croniter import CroniterError, croniter

from cortex.agents.schema import Agent, CronTrigger
from cortex.types import CortexError
from cortex.util.files import write_atomic

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 9 * * *",
    "@weekly": "0 9 * * 1",
    "@weekdays": "0 9 * * 1-5",
}


class ScheduleError(CortexError):
    """A schedule is not a cron expression that Cortex accepts."""


@functools.lru_cache(maxsize=1024)
def expression(schedule: str) -> str:
    """A schedule or its alias as five cron fields. Raises ScheduleError."""
    fields = ALIASES.get(schedule.strip().lower(), schedule).split()
    try:
        # croniter's `R` draws a random time, on which no two workers would agree.
        if len(fields) == 5 and not any(field.lower().startswith(("r", "h")) for field in fields):
            croniter(" ".join(fields), datetime(2000, 1, 1)).get_next()
            return " ".join(fields)
    except (CroniterError, ValueError):
        raise ScheduleError(f"{schedule[:80]!r} has a field that is not valid, or names no date that exists") from None
    raise ScheduleError(f"must be five fields (minute hour day month weekday) or one of {', '.join(ALIASES)}")


def occasion(schedule: str, tick: datetime) -> str:
    """A key for a tick. Ticks with the same key start only one run.

    When the clocks go back, an hour comes twice. A job for a time of day is due once in it, so its key is the local
    time. An hourly job is due both times, so its key is the time in UTC.
    """
    hours = croniter.expand(expression(schedule))[0][1]
    is_hourly = hours == ["*"] or len(hours) == 24
    return (tick.astimezone(UTC) if is_hourly else tick.replace(tzinfo=None)).isoformat()


def times(schedule: str, after: datetime) -> Iterator[datetime]:
    """The times after `after` at which a run starts: the ticks that DBOS fires, with each `occasion` once."""
    ticks = croniter(expression(schedule), after)
    while True:
        tick: datetime = ticks.get_next(datetime)
        first = tick.replace(tzinfo=None, fold=0).replace(tzinfo=after.tzinfo)
        if first.utcoffset() == tick.utcoffset() or occasion(schedule, first) != occasion(schedule, tick):
            yield tick


def next_times(agent: Agent, count: int) -> list[datetime]:
    """The next `count` times at which any of an agent's cron triggers is due. A disabled agent has none."""
    schedules = [trigger.schedule for trigger in agent.triggers if isinstance(trigger, CronTrigger) and agent.enabled]
    found = [time for one in schedules for time in itertools.islice(times(one, datetime.now(local_zone())), count)]
    return sorted(found, key=datetime.timestamp)[:count]


def local_zone() -> ZoneInfo:
    """The local time zone, with its daylight saving rules. `TZ` is read as the C library reads it."""
    given = os.environ.get("TZ")
    try:
        if given is None:
            return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
        with contextlib.suppress(LookupError, ValueError, OSError):
            return ZoneInfo(given.removeprefix(":") or "UTC")
        data = _zone_data(given)
        return ZoneInfo.from_file(io.BytesIO(data), key=f"TZ-{hashlib.sha256(data).hexdigest()[:16]}")
    except (LookupError, ValueError, OSError, struct.error):
        found = "the local time zone is unknown" if given is None else f"TZ={given[:80]} is no time zone"
        raise CortexError(f"cron cannot run, since {found}: set TZ to one such as Europe/Paris or CET-1") from None


def zone_key(directory: str) -> str:
    """A name for the local zone, since DBOS looks zones up by name.

    A zone that `TZ` gives as a POSIX rule or a path has no name. It is written to `directory` under a made-up one.
    """
    key = str(local_zone().key)
    if key.startswith("TZ-") and not os.path.exists(path := os.path.join(directory, key)):
        write_atomic(path, _zone_data(os.environ["TZ"]))
    return key


def find_unnamed_zones(directory: str) -> None:
    """Let `zoneinfo` find the files of `zone_key`. Every server needs this, whichever wrote the file."""
    zoneinfo.reset_tzpath([*dict.fromkeys((*zoneinfo.TZPATH, directory))])


def _zone_data(given: str) -> bytes:
    """A TZif file (RFC 8536): the one that TZ names, or one that holds nothing but TZ's POSIX rule."""
    if os.path.isabs(path := given.removeprefix(":")):
        return Path(path).read_bytes()
    if not re.fullmatch(r"(?:<[^>]+>|[A-Za-z]{3,})[-+]?\d.*", given):
        raise ValueError(given)
    if "," not in given and given[-1] not in "0123456789":
        given += ",M3.2.0,M11.1.0"  # the C library's dates for a summer time that has none
    no_transitions = struct.pack(">4sc15x6l", b"TZif", b"2", 0, 0, 0, 0, 1, 4) + struct.pack(">lbb4s", 0, 0, 0, b"UTC")
    return 2 * no_transitions + f"\n{given}\n".encode()
