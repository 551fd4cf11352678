"""Cron in local time. DBOS keeps the clock; this says what a schedule means."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import tzlocal
from croniter import croniter

from cortex.agents.format import Agent, CronTrigger
from cortex.agents.schedules import expression
from cortex.model import CortexError


def local_zone() -> ZoneInfo:
    """By name, since an offset would be wrong for half of the year."""
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError):
        raise CortexError("cron needs the local time zone's name: set TZ to one such as Europe/Paris") from None


def occasion(schedule: str, tick: datetime) -> str:
    """Two ticks with one occasion are one run.

    When the clocks go back, an hour comes twice. A job for a time of day is due once; a job for every hour goes on.
    """
    hours = croniter.expand(expression(schedule))[0][1]
    is_hourly = hours == ["*"] or len(hours) == 24
    return (tick.astimezone(UTC) if is_hourly else tick.replace(tzinfo=None)).isoformat()


def times(schedule: str, after: datetime) -> Iterator[datetime]:
    """The same ticks that DBOS fires, each occasion once."""
    ticks = croniter(expression(schedule), after)
    while True:
        tick: datetime = ticks.get_next(datetime)
        first = tick.replace(tzinfo=None, fold=0).replace(tzinfo=after.tzinfo)
        if first.utcoffset() == tick.utcoffset() or occasion(schedule, first) != occasion(schedule, tick):
            yield tick


def next_times(agent: Agent, count: int) -> list[datetime]:
    schedules = [trigger.schedule for trigger in agent.triggers if isinstance(trigger, CronTrigger) and agent.enabled]
    found = [time for one in schedules for time in itertools.islice(times(one, datetime.now(local_zone())), count)]
    return sorted(found, key=datetime.timestamp)[:count]
