"""Where the checks stand: what is red, what got better, and whether the work looks done."""

from typing import NamedTuple

from msgspec import Struct

from cortex.monitor.events import CHECKS, PROGRAM, Observation, Role

_MOST = 24


class Run(Struct, array_like=True, gc=False):
    """The newest run of one command."""

    seen: Observation
    edits: int  # the session's count then
    fewest: int | None  # problems, since it was last green
    most: int  # tests
    was_red: list[str] | None  # what failed before the first edit; None if it was green or had not run


class Shift(NamedTuple):
    """How a run compares with the one before."""

    delta: float = 0  # from -1, all worse, to 1, all better
    is_progress: bool = False
    is_new_error: bool = False
    same_failing: bool = False


class CheckStatus(Struct):
    runs: dict[str, Run] = {}  # the oldest first
    edits: int = 0
    open_error: str = ""  # of the newest command that is no check

    def add(self, seen: Observation) -> Shift:
        self.edits += seen.changes
        if seen.role == "run" or seen.label.startswith(PROGRAM):
            self.open_error = (seen.error_line or seen.label) if seen.failed else ""
        if seen.role not in (*CHECKS, "run") or not (seen.is_sure or seen.failed or seen.role == "run"):
            return Shift()
        if seen.role in CHECKS and not seen.failed:
            self.open_error = ""
        last = self.runs.pop(seen.key, None) or self._wider(seen)
        shift = _compared(last, seen) if last else Shift()
        counts = [count for count in (last and last.fewest, seen.problems) if isinstance(count, int) and count]
        was_red = last.was_red if last else next((run.was_red for run in self._of(seen.role) if run.was_red), None)
        if not seen.failed or not self.edits:
            was_red = (seen.failing or [seen.error]) if seen.failed else None
        most = max(last.most if last else 0, seen.total or 0)
        self.runs[seen.key] = Run(seen, self.edits, min(counts) if counts and seen.failed else None, most, was_red)
        if not seen.failed:
            self.runs = {key: run for key, run in self.runs.items() if not _covers(seen, run.seen)}
        if len(self.runs) > _MOST:
            del self.runs[
                next((key for key, run in self.runs.items() if run.seen.role == "run"), next(iter(self.runs)))
            ]
        return shift

    def green(self, role: Role) -> float:
        """1 only if it ran after the last edit, and nothing of its kind is red."""
        runs = self._of(role)
        is_fresh = any(run.edits == self.edits and run.seen.total != 0 for run in runs)
        return float(is_fresh and not any(run.seen.failed for run in runs))

    def passing(self) -> float:
        checks = [run.seen for run in self.runs.values() if run.seen.role in CHECKS]
        return sum(not seen.failed for seen in checks) / len(checks) if checks else 0

    def blockers(self) -> list[str]:
        found = [f"{role} failing" for role in CHECKS if any(run.seen.failed for run in self._of(role))]
        if not self.green("tests") and "tests failing" not in found:
            found.append("tests not run since the last edit" if self._of("tests") else "tests not run")
        return [*found, *["no changes"] * (not self.edits), *["an open error"] * bool(self.open_error)]

    def turned_red(self) -> list[Observation]:
        """Checks that fail after the agent's edits, in a way that they did not before."""
        reds = [run for run in self.runs.values() if run.seen.failed and run.seen.role in CHECKS and run.edits]
        return [run.seen for run in reds if not set(run.seen.failing or [run.seen.error]) <= set(run.was_red or ())]

    def _of(self, role: Role) -> list[Run]:
        return [run for run in self.runs.values() if run.seen.role == role]

    def _wider(self, seen: Observation) -> Run | None:
        """The same check under another spelling: it has as many tests."""
        alike = (run for run in reversed(self._of(seen.role)) if seen.total and run.seen.total == seen.total)
        return next((run for run in alike if _may_include(seen, run.seen)), None)


def _covers(green: Observation, other: Observation) -> bool:
    if not other.failed or other.role != green.role or green.role == "run":
        return False
    if green.role != "tests":
        return green.label.split()[:1] == other.label.split()[:1] and set(green.paths) <= set(other.paths)
    return _may_include(green, other) and (green.total is None or green.total >= max(other.total or 0, 1))


def _may_include(run: Observation, other: Observation) -> bool:
    return not run.paths or any(path in name for path in run.paths for name in (*other.paths, *other.failing))


def _compared(last: Run, seen: Observation) -> Shift:
    before = last.seen
    if not seen.failed:
        return Shift(float(before.failed), before.failed and seen.is_sure)
    if not before.failed:
        return Shift(-1, is_new_error=True)
    delta = 0.0
    if before.problems and seen.problems:
        delta = (before.problems - seen.problems) / max(before.problems, seen.problems)
    # A suite that no longer loads has fewer failures too.
    is_best = bool(seen.problems and last.fewest and seen.problems < last.fewest)
    is_best |= seen.problems == last.fewest and (seen.total or 0) > last.most > 0  # more tests pass than ever
    is_whole = 2 * (seen.total or 0) >= (before.total or 0)
    same_failing = bool(seen.failing) and seen.failing == before.failing
    return Shift(delta if is_whole else -1, is_best and is_whole, seen.error != before.error, same_failing)
