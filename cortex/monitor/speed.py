"""Recognise work on speed by its effect: the output stays the same, but the durations in it fall.

Fingerprints ignore durations, so such runs would look like repeats. A run is compared with the last one that was a
gain, and not with the one before it, so that small gains add up and noise does not.
"""

from msgspec import Struct

from cortex.monitor.events import Observation

_GAIN = 0.97  # a time under this share of the earlier one is a gain
_STEADY = 3  # so is any fall that goes on for this many runs
_FIRST_RUNS = 3  # of a command that succeeds; the slowest is the time to beat, since the first may have been lucky
_TRIES_PER_GAIN, _MAX_TRIES = 2, 12  # runs after a gain that are still work on speed, since not every idea helps
_MAX_SERIES = 12


class Series(Struct, array_like=True, gc=False):
    """The runs of one command with one result. It is stored as an array, so the order of the fields must stay."""

    to_beat: list[float]
    last: list[float]
    edits: int  # how many the session had made by the last run
    runs: int = 1  # that followed an edit
    falls: int = 0  # in a row
    gains: int = 0
    tries_left: int = 0


class Speed(Struct):
    """The durations in one session's outputs. It is stored, so the fields must keep their names."""

    series: dict[str, Series] = {}  # the least recently seen first

    def add(self, seen: Observation, edits: int) -> bool:
        """Follow an observation. Returns whether it is a gain or, if it succeeded, one of the tries after a gain."""
        if not seen.durations:
            return False
        name, now = f"{seen.key} {seen.error or seen.result} {len(seen.durations)}", seen.durations
        series = self.series.pop(name) if name in self.series else Series(now, now, edits)
        self.series[name] = series
        if len(self.series) > _MAX_SERIES:
            del self.series[next(iter(self.series))]
        if series.edits != edits:  # without an edit, a faster run is only noise or a warm cache
            series.falls = series.falls + 1 if _ratio(now, series.last) < 1 else 0
            series.last, series.edits, series.runs = now, edits, series.runs + 1
            ratio = _ratio(now, series.to_beat)
            if ratio < _GAIN or (ratio < 1 and series.falls >= _STEADY):
                series.to_beat, series.gains = now, series.gains + 1
                series.tries_left = 0 if seen.failed else min(_TRIES_PER_GAIN * series.gains, _MAX_TRIES)
                return True
            if ratio > 1 and series.runs <= _FIRST_RUNS and not (seen.failed or series.gains):
                series.to_beat = now
        is_try, series.tries_left = series.tries_left > 0, max(series.tries_left - 1, 0)
        return is_try


def _ratio(now: list[float], before: list[float]) -> float:
    """The time now as a share of the time before. Durations that are the same, such as a limit, are left out."""
    changed = [(new, old) for new, old in zip(now, before, strict=True) if new != old]
    total = sum(old for _, old in changed)
    return sum(new for new, _ in changed) / total if total else 1
