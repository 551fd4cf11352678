"""Follow the results of a session's checks: tests, type checks, linters and builds.

It keeps the newest run of each command. From those it tells whether a run was better or worse than the one before, what
still fails, and which failures came with the agent's own edits. "Green" means passing, and "red" failing.
"""

from msgspec import Struct

from cortex.monitor.events import CHECKS, PROGRAM, Observation, Role

_MAX_RUNS = 24


class Run(Struct, array_like=True, gc=False):
    """The newest run of one command. It is stored as an array, so the order of the fields must stay."""

    seen: Observation
    edits: int  # how many edits the session had made by then
    fewest_problems: int | None  # in any run since it was last green
    most_tests: int  # in any run
    was_red: list[str] | None  # what failed before the first edit; None if it was green or had not run


class Comparison(Struct, frozen=True):
    """How a run compares with the one before."""

    delta: float = 0  # from -1, all worse, to 1, all better
    is_progress: bool = False  # it is the best so far, and not just better than the last
    is_new_error: bool = False
    same_failing: bool = False


class CheckStatus(Struct):
    """The checks of one session. It is stored, so the fields must keep their names."""

    runs: dict[str, Run] = {}  # by the command's key, the oldest first
    edits: int = 0
    open_error: str = ""  # the error of the newest command or program that is not a check, if it failed

    def add(self, seen: Observation, *, is_ignored: bool = False) -> Comparison:
        """Record an observation. If it is a run of a command, return how it compares with the previous run.

        `is_ignored` is for a run on other files than the agent's, whose result says nothing of its work.
        """
        self.edits += seen.changes
        if is_ignored:
            return Comparison()
        if seen.role == "run" or seen.label.startswith(PROGRAM):
            self.open_error = (seen.error_line or seen.label) if seen.failed else ""
        if seen.role not in (*CHECKS, "run") or not (seen.is_sure or seen.failed or seen.role == "run"):
            return Comparison()
        if seen.role in CHECKS and not seen.failed:
            self.open_error = ""
        last = self.runs.pop(seen.key, None) or self._equivalent_run(seen)
        comparison = _compared(last, seen) if last else Comparison()
        counts = [count for count in (last and last.fewest_problems, seen.problems) if isinstance(count, int) and count]
        was_red = last.was_red if last else next((run.was_red for run in self._runs_of(seen.role) if run.was_red), None)
        if not seen.failed or not self.edits:
            was_red = (seen.failing or [seen.error]) if seen.failed else None
        most = max(last.most_tests if last else 0, seen.total or 0)
        self.runs[seen.key] = Run(seen, self.edits, min(counts) if counts and seen.failed else None, most, was_red)
        if not seen.failed:
            self.runs = {key: run for key, run in self.runs.items() if not _supersedes(seen, run.seen)}
        if len(self.runs) > _MAX_RUNS:
            plain_commands = (key for key, run in self.runs.items() if run.seen.role == "run")
            del self.runs[next(plain_commands, next(iter(self.runs)))]  # checks are dropped last
        return comparison

    def green(self, role: Role) -> float:
        """1 if a check of this role has run since the last edit and none is red, else 0."""
        if not (runs := self._runs_of(role)):
            return 0.0
        is_fresh = any(run.edits == self.edits and run.seen.total != 0 for run in runs)
        return float(is_fresh and not any(run.seen.failed for run in runs))

    def passing(self) -> float:
        """The share of the checks that are green."""
        checks = [run.seen for run in self.runs.values() if run.seen.role in CHECKS]
        return sum(not seen.failed for seen in checks) / len(checks) if checks else 0

    def blockers(self) -> list[str]:
        """The reasons why the work does not look done."""
        red = {run.seen.role for run in self.runs.values() if run.seen.failed}
        found = [f"{role} failing" for role in CHECKS if role in red]
        if not self.green("tests") and "tests failing" not in found:
            found.append("tests not run since the last edit" if self._runs_of("tests") else "tests not run")
        if not self.edits:
            found.append("no changes")
        if self.open_error:
            found.append("an open error")
        return found

    def failing(self) -> list[Observation]:
        """The runs that are red, the oldest first."""
        return [run.seen for run in self.runs.values() if run.seen.failed]

    def turned_red(self) -> list[Observation]:
        """Checks that fail after the agent's edits, in a way that they did not before."""
        reds = [run for run in self.runs.values() if run.seen.failed and run.seen.role in CHECKS and run.edits]
        return [run.seen for run in reds if not set(run.seen.failing or [run.seen.error]) <= set(run.was_red or ())]

    def _runs_of(self, role: Role) -> list[Run]:
        return [run for run in self.runs.values() if run.seen.role == role]

    def _equivalent_run(self, seen: Observation) -> Run | None:
        """A run of the same tests by a differently written command, recognised by the number of tests."""
        alike = (run for run in reversed(self._runs_of(seen.role)) if seen.total and run.seen.total == seen.total)
        return next((run for run in alike if _may_include(seen, run.seen)), None)


def _supersedes(green: Observation, other: Observation) -> bool:
    """Whether a green run includes all that a red one checked, so that the red one can be forgotten."""
    if not other.failed or other.role != green.role or green.role == "run":
        return False
    if green.role != "tests":
        return green.label.split()[:1] == other.label.split()[:1] and set(green.paths) <= set(other.paths)
    return _may_include(green, other) and (green.total is None or green.total >= max(other.total or 0, 1))


def _may_include(run: Observation, other: Observation) -> bool:
    """Whether a run names no file, or one that the other is about."""
    return not run.paths or any(path in name for path in run.paths for name in (*other.paths, *other.failing))


def _compared(last: Run, seen: Observation) -> Comparison:
    before = last.seen
    if not seen.failed:
        return Comparison(float(before.failed), before.failed and seen.is_sure)
    if not before.failed:
        return Comparison(-1, is_new_error=True)
    delta = 0.0
    if before.problems and seen.problems:
        delta = (before.problems - seen.problems) / max(before.problems, seen.problems)
    is_best = bool(seen.problems and last.fewest_problems and seen.problems < last.fewest_problems)
    is_best |= (
        seen.problems == last.fewest_problems and (seen.total or 0) > last.most_tests > 0
    )  # more tests pass than ever
    # A suite that no longer loads has fewer failures too, so at least half of the tests must still run.
    is_whole = 2 * (seen.total or 0) >= (before.total or 0)
    same_failing = bool(seen.failing) and seen.failing == before.failing
    return Comparison(delta if is_whole else -1, is_best and is_whole, seen.error != before.error, same_failing)
