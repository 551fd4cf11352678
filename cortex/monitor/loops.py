"""Count repeats, to tell a loop from normal work.

A loop is the same result again, not merely the same action again. A `Track` counts one kind of repeat of one thing, at
most once in each step of the model. Each kind has a limit in `LIMITS`, at which that track alone causes a nudge.

Some things repeat in normal work, and do not count: a check that passes, polling, housekeeping between new results, and
one edit that is applied to many files. To recognise those, `Loops` keeps running totals of new results and of edits. A
track remembers the totals from when it was last seen, and so knows what has happened in between.
"""

from typing import Literal

from msgspec import Struct

from cortex.monitor.events import CHECKS, Observation

Kind = Literal[
    "rerun", "failure", "script", "output", "result", "error", "idle", "refusal", "misses", "oscillation", "round_trip"
]

LIMITS: dict[Kind, int] = {
    "rerun": 4,  # one command fails in the same way, with nothing changed in between
    "failure": 5,  # one check fails in the same way, in spite of edits
    "script": 6,  # any other command does; debugging reruns those more often
    "output": 6,  # one command gives the same output, without an error, edit after edit
    "result": 6,  # the same failure, whatever the command
    "error": 8,  # the same error, in output that differs
    "idle": 5,  # any action gives the same result, with nothing new since the last time
    "refusal": 6,  # a file operation fails in the same way
    "misses": 6,  # edits of one file fail, one after the other
    "oscillation": 5,  # an edit is taken back, and made again
    "round_trip": 4,  # the changes are taken out for a run, and put back; `baseline` counts these
}
_MEMORY = 40  # steps after which a track that has not been seen is dropped
_REFUSAL_MEMORY = 12  # steps after which the count of a refusal starts again
_MAX_ENTRIES = 96  # tracks, and files whose edits are remembered


class Track(Struct, array_like=True, gc=False):
    """The count of one repeat. It is stored as an array, so the order of the fields must stay."""

    kind: Kind
    key: str  # of the action
    count: int
    step: int  # when it was last seen
    novelties: int = 0  # this and the next two are the totals in `Loops` at that time
    edits: int = 0
    spread: int = 0
    nudged_at: int = 0  # the count at which it got a nudge; 0 if it has had none

    @property
    def pressure(self) -> float:
        """0 at the first occurrence, and 1 at the limit."""
        return (self.count - 1) / (LIMITS[self.kind] - 1)


class Loops(Struct):
    """The repeats of one session. It is stored, so the fields must keep their names."""

    tracks: dict[str, Track] = {}  # by kind and subject, the least recently seen first
    novelties: int = 0  # the number of results that had not been seen before
    edits: int = 0  # the number of edits, except those that repeat the last change in another file
    spread: int = 0  # the number of files that have been edited
    last_wait: int = -1  # the step of the newest sleep or poll
    last_edit: str = ""  # the gist of the newest edit
    texts: dict[str, list[str]] = {}  # for each file, the old and new hashes of its latest edits

    def add(self, seen: Observation, step: int, *, is_baseline: bool = False) -> list[Track]:
        """Count an observation. Returns the tracks that it is part of.

        `is_baseline` is for a run without the agent's changes, whose failure is not the agent's.
        """
        if seen.is_timing:  # work on speed tries variants in turn, and wants the other output to stay the same
            self.tracks = {name: one for name, one in self.tracks.items() if one.kind not in ("oscillation", "output")}
        spread = self.spread
        found = [self._oscillation(seen, step)] if seen.changes else []
        name = f"{seen.key} {seen.result}"
        earlier = self.tracks.get(f"idle {name}")
        # `sed -i ... && pytest` has one key, whichever file it edits.
        is_further_file = self.spread > spread and not (seen.failed or seen.is_probe)
        self.novelties += earlier is None or seen.is_timing or is_further_file
        is_polling = is_sweep = False  # a sweep applies one edit to file after file, with a check after each
        if earlier and earlier.edits == self.edits:
            is_polling, is_sweep = seen.waits or self.last_wait > earlier.step, earlier.spread != self.spread
        if earlier and (earlier.novelties != self.novelties or is_polling):
            earlier.count = earlier.nudged_at = 0
        found.append(self._count("idle", name, seen, step))
        if seen.waits:
            self.last_wait = step
        if seen.role == "edit":
            found += self._of_edit(seen, name, step)
        elif not (is_polling or is_sweep or is_baseline or seen.role == "look"):
            found += self._of_command(seen, name, step)
        while self.tracks and (
            len(self.tracks) > _MAX_ENTRIES or next(iter(self.tracks.values())).step < step - _MEMORY
        ):
            del self.tracks[next(iter(self.tracks))]
        return [track for track in found if track]

    def forget(self, key: str | None = None) -> None:
        """Drop the tracks of one action, or all of them."""
        self.tracks = {name: track for name, track in self.tracks.items() if key not in (None, track.key)}

    def count_check(self, seen: Observation) -> None:
        """Note that an action has passed as a check, so that its output was meant to stay the same."""
        kinds = ("output", "idle") if seen.changes else ("output",)  # an edit in the same command is something new
        self.tracks = {name: one for name, one in self.tracks.items() if one.key != seen.key or one.kind not in kinds}

    def _of_command(self, seen: Observation, name: str, step: int) -> list[Track]:
        if not seen.failed:
            return [self._count("output", name, seen, step)] if seen.is_probe else []
        if (rerun := self.tracks.get(f"rerun {name}")) and rerun.novelties != self.novelties:
            rerun.count = rerun.nudged_at = 0
        kinds: tuple[Kind, Kind] = "rerun", "failure" if seen.role in CHECKS else "script"
        found = [self._count(kind, name, seen, step) for kind in kinds]
        if seen.result and not seen.waits:
            found.append(self._count("result", seen.result, seen, step))
        if (seen.error_line or seen.failing) and not seen.waits:
            found.append(self._count("error", seen.error, seen, step))
        return found

    def _of_edit(self, seen: Observation, name: str, step: int) -> list[Track]:
        if not seen.failed:
            self.tracks.pop(f"misses {seen.key}", None)
            return []
        if (refusal := self.tracks.get(f"refusal {name}")) and refusal.step < step - _REFUSAL_MEMORY:
            refusal.count = refusal.nudged_at = 0
        return [self._count("refusal", name, seen, step), self._count("misses", seen.key, seen, step)]

    def _oscillation(self, seen: Observation, step: int) -> Track | None:
        """Remember an edit. Returns a track if it puts back a text that the file had before."""
        path, change = seen.paths[0] if seen.paths else seen.key, f"{seen.before} {seen.after}"
        texts = self.texts.pop(path, [])
        self.spread += not texts
        self.edits += not (seen.gist and not texts and seen.gist == self.last_edit)
        self.last_edit, self.texts[path] = seen.gist, [*texts[-5:], change]
        if len(self.texts) > _MAX_ENTRIES:
            del self.texts[next(iter(self.texts))]
        if not seen.after:
            return None
        is_back = (
            f"{seen.after} {seen.before}" in texts if seen.before else change in texts[:-1] and change != texts[-1]
        )
        which = " ".join(sorted((seen.before, seen.after))) if seen.before else ""
        return self._count("oscillation", f"{seen.key} {which}", seen, step) if is_back else None

    def _count(self, kind: Kind, name: str, seen: Observation, step: int) -> Track:
        track = self.tracks.pop(f"{kind} {name}", None) or Track(kind, seen.key, 0, -1)
        track.count = max(track.count + (track.step != step), 1)
        track.step, track.novelties, track.edits, track.spread = step, self.novelties, self.edits, self.spread
        self.tracks[f"{kind} {name}"] = track
        return track
