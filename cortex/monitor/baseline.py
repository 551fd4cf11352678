"""Tell runs on the agent's changes from baseline runs, made with the changes taken out, and count the round trips.

A baseline run that passes is no progress. The files are in one of three states:

    State    Entered by                                                 Left by
    own      the start, and each way out of the other two
    stashed  `git stash`                                                `git stash pop`, or an edit
    undone   `git apply -R`, `git restore` and the like; after a        an edit, or another swap after a run
             failed run, also a swap, such as `git revert` or an
             edit that puts back an earlier text

A round trip takes the changes out, runs something, and puts them back. It counts unless its baseline result was new.
"""

from typing import Literal

from msgspec import Struct, field

from cortex.monitor.events import CHECKS, Move, Observation
from cortex.monitor.fingerprints import digest
from cortex.monitor.loops import Track

State = Literal["own", "stashed", "undone"]

_REMEMBERED = 12  # edits, and baseline results


class Baseline(Struct):
    """Where one session's changes are. It is stored, so the fields must keep their names."""

    state: State = "own"
    has_stash: bool = False  # a stash awaits its pop, though edits may have followed
    keeps_changes: bool = False  # the newest round trip was by a stash, so the same changes came back
    trips: Track = field(default_factory=lambda: Track("round_trip", "", 0, -1))
    results: list[str] = []  # of baseline runs
    outcome: Literal["", "new", "known"] = ""  # of the baseline runs of this round trip; empty if there were none
    error: str = ""  # of the newest failed run on the agent's changes; empty once the tests have passed
    has_failed: bool = False  # such a run has failed since the last edit
    has_passed: bool = False  # tests have passed on changes that are still there
    edits: list[str] = []  # hashes of the newest edits
    paths: list[str] = []  # that they changed, without those that only git changed

    @property
    def blocker(self) -> str:
        """Why a passing run does not show that the work is done, or empty.

        To undo a later edit, and so return to changes that passed, is a fine way to finish.
        """
        is_finished = self.state == "undone" and self.has_passed and not self.trips.count
        return "" if self.state == "own" or is_finished else f"changes are {self.state}"

    def add(self, seen: Observation, step: int) -> tuple[State, list[Track]]:
        """Follow an observation. Returns the state that its result is about, and the round trips if it is in one."""
        states: list[State] = []
        trips = self.trips.count
        is_back = seen.changes and self._puts_back(seen)
        for move in seen.moves or _moves_of(seen, is_back):
            if move == "run":
                states.append(self.state)
                self._ran(seen)
            else:
                self._move(move, seen, step)
        # One command may run the tests in both states. A failure in its output is then taken to be the agent's.
        state = "own" if seen.failed and "own" in states else states[-1] if states else self.state
        is_same_failure = bool(states) and state == "own" and self._ran_on_changes(seen)
        return state, [self.trips] if self.trips.count > (0 if is_same_failure else trips) else []

    def forget(self) -> None:
        """Start the count of round trips again."""
        self.trips.count = self.trips.nudged_at = 0
        self.results = []

    def _puts_back(self, seen: Observation) -> bool:
        """Remember an edit. Returns whether it reverses an earlier one, or writes or copies the same text again."""
        name = digest(seen.command or seen.key, seen.before, seen.after)
        if seen.before:
            is_back = digest(seen.key, seen.after, seen.before) in self.edits
        else:
            is_writing = bool(seen.after) or seen.label.startswith(("cp ", "mv ", "sed "))
            is_back = is_writing and name in self.edits and name != self.edits[-1]
        self.edits = [*self.edits[1 - _REMEMBERED :], name]
        if not seen.moves or "apply" in seen.moves:
            self.paths = [*self.paths[1 - _REMEMBERED :], seen.paths[0] if seen.paths else ""]
        return is_back

    def _move(self, move: Move, seen: Observation, step: int) -> None:
        if move == "stash":
            self.state, self.has_stash, self.keeps_changes = "stashed", True, True
        elif move in ("pop", "drop"):
            self.has_stash = False
            if move == "pop":
                self._put_back(step)
            elif self.state == "stashed":
                self.state, self.has_passed = "undone", False
        elif move == "apply" and self.has_stash:
            self.state, self.has_failed = "own", False  # the round trip ends only with the pop
        elif move == "apply" or (move == "swap" and self.state == "undone" and self.outcome):
            self._put_back(step)
        elif self.state == "own" and self._takes_changes_out(move, seen):
            self.state, self.keeps_changes = "undone", False
            self.has_passed &= move != "undo"

    def _takes_changes_out(self, move: Move, seen: Observation) -> bool:
        """Whether a move takes out the changes under test. It may only remove a debug print after the fix."""
        if self.has_failed or (self.paths and (move == "undo" or (move == "discard" and _names_all(seen, self.paths)))):
            return True
        is_again = self.trips.count > 0 or any(name in self.edits[:-1] for name in self.edits[-1:])
        return bool(self.error) and (is_again or "swap" in seen.moves)

    def _put_back(self, step: int) -> None:
        self.state, self.has_failed = "own", False
        is_repeat = self.outcome == "known" or (self.outcome == "new" and not self.trips.count)
        if is_repeat and self.trips.step != step:
            self.trips.count, self.trips.step = self.trips.count + 1, step
        self.outcome = ""

    def _ran(self, seen: Observation) -> None:
        if (self.state == "own" and not self.has_stash) or seen.is_timing:
            return
        # Not the whole output, in which git prints a new hash for each stash.
        result = digest(seen.key, seen.error, str(seen.total))
        if result in self.results:
            self.outcome = self.outcome or "known"
        else:
            self.outcome, self.results = "new", [*self.results[1 - _REMEMBERED :], result]

    def _ran_on_changes(self, seen: Observation) -> bool:
        """Note the result. Returns whether it is the same failure as the last one."""
        is_same = seen.failed and seen.error == self.error
        if seen.failed:
            if not is_same and self.error and not self.keeps_changes:
                self.forget()  # each attempt was thrown away, and the next one failed differently
            self.error, self.has_failed = seen.error, True
        elif not self.has_stash and (seen.is_timing or (seen.role == "tests" and seen.is_sure)):
            self.error, self.has_failed, self.has_passed = "", False, bool(self.paths)
            self.forget()
        return is_same


def _moves_of(seen: Observation, is_back: bool) -> list[Move]:
    """The moves of an action that uses neither git nor a patch."""
    moves: list[Move] = ["swap" if is_back else "apply"] if seen.changes else []
    return [*moves, "run"] if seen.role in (*CHECKS, "run") and not seen.program else moves


def _names_all(seen: Observation, paths: list[str]) -> bool:
    """Whether a command names each of these files, or a directory above it."""
    names = [f"/{word.removeprefix('./').strip('/')}/" for word in seen.label.split()]
    return all(any(name in f"/{path}/" for name in names) for path in paths)
