"""Count stale results, those that the session has had before, whichever actions gave them and however long ago.

`loops` counts the repeats of one action, and starts again when something new comes between them. That misses a long
cycle with small edits in it. Two totals for the whole session catch it:

`cycle` rises and falls with each result, and causes a nudge at 12.

    a result that has come at least twice before                  +1, once in a step
    one of four or more reads or searches, each seen 4 times      +3 instead
    a result that has come once before                             0: one more look is normal
    a new result                                                  -1, once in a step
    the first check that passes after an edit, or a timing        -2
    an edit of a further file, or one edit in file after file     -3
    other edits and passing checks, housekeeping, polling          0

`no_effect` looks at the first run after each edit, and causes a nudge when 7 of the last 14 were stale.
"""

import re
from typing import Literal

from msgspec import Struct, field

from cortex.monitor.events import CHECKS, Observation
from cortex.monitor.fingerprints import digest

_LIMITS = {"cycle": 12, "no_effect": 7}
_MAX_LEVEL = 18  # so that a long cycle takes no longer to clear than a short one
_RUNS = 14  # that `no_effect` looks at
_RUN_GAP = 40  # steps without a run, after which the same output is a routine check and no experiment
_MAX_RESULTS = 400
_ENTRY = 6  # bytes for a result: five of its hash, and one for how often it has come
_OFTEN, _SEVERAL = 4, 4  # normal work looks at one or two things again and again, but not at several
_CHECK_CREDIT, _FILE_CREDIT = 2, 3
_LOOKS_AFTER_SLEEP, _LOOKS_AFTER_POLL = 16, 2  # stale results that are taken for part of the polling
_SCRIPTS_AS_CHECKS = 4  # after an edit, so many scripts that succeed are taken for checks
_GIT_STATUS = r"git (?:-\S+ )*(?:status\b|diff(?: -\S+)*(?:$| [|&]))"


class Total(Struct, array_like=True, gc=False):
    """One of the two totals. It is stored as an array, so the order of the fields must stay."""

    kind: Literal["cycle", "no_effect"]
    level: int = 0
    count: int = 0  # stale results since the level was last 0
    nudged_at: int = 0  # the count at which it last caused a message; 0 if it has caused none

    @property
    def pressure(self) -> float:
        """1 at the limit."""
        return self.level / _LIMITS[self.kind]

    def move_to(self, level: int) -> None:
        self.level = min(max(level, 0), _MAX_LEVEL)
        if not self.level:
            self.count = self.nudged_at = 0


class StaleResults(Struct):
    """The results of one session since it last made progress. It is stored, so the fields must keep their names."""

    results: bytes = b""  # the least recently seen first; packed, since every hook decodes them
    cycle: Total = field(default_factory=lambda: Total("cycle"))
    no_effect: Total = field(default_factory=lambda: Total("no_effect"))
    examples: list[str] = []  # the labels of the newest actions that raised `cycle`
    runs: int = 0  # a bit for each run that `no_effect` looks at, set if it was stale
    stale_at: int = -1  # this and the next two are steps
    new_at: int = -1
    run_at: int = 0
    polls_left: int = 0
    scripts: int = 0  # that have succeeded since the last edit
    is_unchecked: bool = False  # no check has passed since the last edit
    is_untried: bool = False  # nothing has run since the last edit
    last_gist: str = ""  # this and the next are of the newest edit
    last_paths: list[str] = []

    def add(self, seen: Observation, step: int, *, is_new_file: bool, is_baseline: bool) -> list[Total]:
        """Count an observation. Returns the totals that it is part of."""
        if seen.changes:
            self._edited(seen, is_new_file)
        if seen.waits and not seen.is_timing:
            self.polls_left = max(self.polls_left, _LOOKS_AFTER_SLEEP if seen.role == "wait" else _LOOKS_AFTER_POLL)
            return []
        is_run = seen.role in (*CHECKS, "run")
        has_passed = seen.is_timing or (is_run and not (seen.failed or seen.is_probe))
        if has_passed:
            if not is_baseline:
                self._passed(seen)
            self.scripts += seen.role == "run"
            if seen.role != "run" or seen.is_timing or self.scripts <= _SCRIPTS_AS_CHECKS:
                return []
        if not is_run and _is_routine(seen):
            return []
        times = self._remember(seen.shown or digest(seen.key, seen.result))
        if times and self.polls_left:
            self.polls_left -= 1
            return []
        found = self._count_cycle(seen, step, times)
        if is_run and self.is_untried and not (has_passed or is_baseline):
            found += self._count_run(seen, step, is_stale=times > 0)
        return found

    def count_progress(self) -> None:
        """Note that a script, a linter or the like has improved. A better test run starts everything again."""
        self.cycle.move_to(self.cycle.level - _CHECK_CREDIT)
        self._forget_runs()

    def _forget_runs(self) -> None:
        self.runs = 0
        self.no_effect.move_to(0)

    def _edited(self, seen: Observation, is_new_file: bool) -> None:
        is_batch = bool(seen.gist) and seen.gist == self.last_gist and seen.paths != self.last_paths
        if is_new_file or (is_batch and not self._remember(digest(seen.key, seen.result))):
            self.cycle.move_to(self.cycle.level - _FILE_CREDIT)
        self.is_untried = not (is_batch or is_new_file)  # in a batch of edits, the output is meant to stay the same
        self.is_unchecked, self.polls_left, self.scripts = True, 0, 0
        self.last_gist, self.last_paths = seen.gist, seen.paths

    def _passed(self, seen: Observation) -> None:
        if self.is_unchecked or seen.is_timing:
            self.cycle.move_to(self.cycle.level - _CHECK_CREDIT)
        if seen.is_timing or (seen.role in ("tests", "run") and seen.result):
            self._forget_runs()
        self.is_unchecked = False

    def _remember(self, result: str) -> int:
        """Store a result's hash. Returns how often it had come before, up to `_OFTEN`."""
        name, times = bytes.fromhex(result)[: _ENTRY - 1], 0
        if (at := self.results.rfind(name)) >= 0 and at % _ENTRY == 0:
            times = self.results[at + _ENTRY - 1]
            self.results = self.results[:at] + self.results[at + _ENTRY :]
        self.results = self.results[(1 - _MAX_RESULTS) * _ENTRY :] + name + bytes([min(times + 1, _OFTEN)])
        return times

    def _count_cycle(self, seen: Observation, step: int, times: int) -> list[Total]:
        # A new program that read nothing is no news by itself: its commands have their own events.
        if not times and self.new_at != step and (seen.paths or not seen.program):
            self.new_at = step
            self.cycle.move_to(self.cycle.level - 1)
        if times < 2:
            return []
        if self.stale_at != step:
            self.stale_at = step
            self.cycle.count += 1
            is_habit = times >= _OFTEN - 1 and self.results[_ENTRY - 1 :: _ENTRY].count(_OFTEN) >= _SEVERAL
            self.cycle.move_to(self.cycle.level + (3 if is_habit and seen.role == "look" else 1))
        self.examples = [*(label for label in self.examples if label != seen.label), seen.label][-3:]
        return [self.cycle]

    def _count_run(self, seen: Observation, step: int, *, is_stale: bool) -> list[Total]:
        self.is_untried = False
        if step == self.run_at:
            return []
        if step - self.run_at > _RUN_GAP and not seen.failed:
            self._forget_runs()
        self.run_at, self.runs = step, (self.runs << 1 | is_stale) % (1 << _RUNS)
        self.no_effect.count += is_stale
        self.no_effect.move_to(self.runs.bit_count())
        return [self.no_effect] if is_stale else []


def _is_routine(seen: Observation) -> bool:
    """Whether an action is not done to learn something, or is the usual glance at one's own changes."""
    if seen.role != "look" or seen.changes or (seen.program and not seen.result):
        return True
    return seen.label.startswith("git ") and bool(re.match(_GIT_STATUS, seen.label))
