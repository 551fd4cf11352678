"""How long ago a turn began, even if the wall clock has been set since.

Each turn records the boot in which it began, and the wall clock's time of that boot: the time less the uptime. That
stays the same while the clock only runs. So what passed between two turns is known as follows:

    The two turns                                       What passed
    are of one boot                                     the wall clock's time, less the change in the time of the boot
    are not, and the clock moved on by a likely time    the wall clock's time
    are not, and it moved back, or very far on          unknown, so nothing
"""

import os
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple


class Moment(NamedTuple):
    """The columns `started`, `boot` and `booted` of a turn."""

    time: float
    boot: str  # empty if it is not known
    booted: float | None


def now() -> Moment:
    try:
        # The file is read because libfaketime shifts `clock_gettime`.
        boot, uptime = _boot(), float(_read("/proc/uptime").split()[0])
    except (OSError, ValueError, IndexError):
        return Moment(time.time(), "", None)
    return Moment(at := time.time(), boot, at - uptime)


def ages(newest_first: Iterable[Moment], longest: float) -> Iterator[float]:
    """The seconds since each moment. `longest` is the age that matters to the caller.

    A longer gap between two boots is taken for a wrong clock, and a step of under a twentieth of it for a correction.
    """
    present = later = now()
    jumped = age = 0.0
    for moment in newest_first:
        if moment.boot and moment.boot == later.boot:
            step = (later.booted or 0) - (moment.booted or 0)
            jumped += step if abs(step) > max(longest / 20, 1) else 0
        elif not 0 <= (gap := later.time - moment.time) <= longest:
            jumped += gap
        later, found = moment, present.time - moment.time - jumped
        yield (age := found if found >= 0 else age)  # one from the future is at least as old as the one after it


@cache
def _boot() -> str:
    """Names the boot, and the time namespace, since a container may have an uptime of its own."""
    space = os.readlink("/proc/self/ns/time")[-5:-1] if os.access("/proc/self/ns/time", os.F_OK) else ""
    return _read("/proc/sys/kernel/random/boot_id")[:8] + space


def _read(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 100).decode()
    finally:
        os.close(descriptor)
