"""What a cron trigger's `schedule` may say."""

import functools
from datetime import datetime

from croniter import CroniterError, croniter

from cortex.types import CortexError

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 9 * * *",
    "@weekly": "0 9 * * 1",
    "@weekdays": "0 9 * * 1-5",
}


class ScheduleError(CortexError):
    pass


@functools.lru_cache(maxsize=1024)
def expression(schedule: str) -> str:
    """As five fields. Raises ScheduleError."""
    fields = ALIASES.get(schedule.strip().lower(), schedule).split()
    try:
        # croniter's `R` draws a random time, on which no two workers would agree.
        if len(fields) == 5 and not any(field.lower().startswith(("r", "h")) for field in fields):
            croniter(" ".join(fields), datetime(2000, 1, 1)).get_next()
            return " ".join(fields)
    except (CroniterError, ValueError):
        raise ScheduleError(f"{schedule[:80]!r} has a field that is not valid, or names no date that exists") from None
    raise ScheduleError(f"must be five fields (minute hour day month weekday) or one of {', '.join(ALIASES)}")
