"""Count how often the same thing has come out, and weigh that against how often it may in honest work.

A loop is the same result again, not the same action again. So each track counts one kind of sameness, once for each
step, and has a limit at which it alone makes a nudge. What legitimately repeats (a green check, a poll, housekeeping
between new things, one edit carried through many files) is never counted.
"""

from typing import Literal

from msgspec import Struct

from cortex.monitor.events import CHECKS, Observation

Kind = Literal["rerun", "failure", "script", "output", "result", "error", "idle", "refusal", "misses", "oscillation"]

LIMITS: dict[Kind, int] = {
    "rerun": 4,  # one command fails alike, with nothing changed in between
    "failure": 5,  # one check fails alike, in spite of edits
    "script": 6,  # any other command does; debugging reruns those more often
    "output": 6,  # one command gives the same output, without an error, edit after edit
    "result": 6,  # the same failure, whatever the command
    "error": 8,  # the same error, in output that differs
    "idle": 5,  # any step again, with nothing new since it was last taken
    "refusal": 6,  # a file operation fails alike
    "misses": 6,  # edits of one file fail, one after the other
    "oscillation": 5,  # an edit is taken back, and made again
}
_MEMORY = 40  # steps for which a track outlives its last sighting
_SHORT_MEMORY = 12
_MOST = 96


class Track(Struct, array_like=True, gc=False):
    kind: Kind
    key: str  # the action's
    count: int
    step: int
    novelties: int = 0  # the session's counts when it was last seen
    edits: int = 0
    spread: int = 0
    nudged_at: int = 0  # its count then

    @property
    def pressure(self) -> float:
        return (self.count - 1) / (LIMITS[self.kind] - 1)


class Loops(Struct):
    tracks: dict[str, Track] = {}  # the longest unseen first
    novelties: int = 0  # results not seen before
    edits: int = 0  # but for those that carry one change to a further file
    spread: int = 0  # edits of a file for the first time
    last_wait: int = -1
    last_edit: str = ""
    texts: dict[str, list[str]] = {}  # for each file, its latest edits

    def add(self, seen: Observation, step: int) -> list[Track]:
        """The tracks that this observation is part of."""
        found = [self._oscillation(seen, step)] if seen.changes else []
        name = f"{seen.key} {seen.result}"
        earlier = self.tracks.get(f"idle {name}")
        self.novelties += earlier is None
        is_polling = is_sweep = False
        if earlier and earlier.edits == self.edits:
            is_polling, is_sweep = seen.waits or self.last_wait > earlier.step, earlier.spread != self.spread
        if earlier and (earlier.novelties != self.novelties or is_polling):
            earlier.count = earlier.nudged_at = 0
        found.append(self._count("idle", name, seen, step))
        if seen.waits:
            self.last_wait = step
        if seen.role == "edit":
            found += self._of_edit(seen, name, step)
        elif not (is_polling or is_sweep or seen.role == "look"):
            found += self._of_command(seen, name, step)
        while self.tracks and (len(self.tracks) > _MOST or next(iter(self.tracks.values())).step < step - _MEMORY):
            del self.tracks[next(iter(self.tracks))]
        return [track for track in found if track]

    def forget(self, key: str | None = None) -> None:
        """All tracks, or those of one action."""
        self.tracks = {name: track for name, track in self.tracks.items() if key not in (None, track.key)}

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
        if (refusal := self.tracks.get(f"refusal {name}")) and refusal.step < step - _SHORT_MEMORY:
            refusal.count = refusal.nudged_at = 0
        return [self._count("refusal", name, seen, step), self._count("misses", seen.key, seen, step)]

    def _oscillation(self, seen: Observation, step: int) -> Track | None:
        path, change = seen.paths[0] if seen.paths else seen.key, f"{seen.before} {seen.after}"
        texts = self.texts.pop(path, [])
        self.spread += not texts
        self.edits += not (seen.gist and not texts and seen.gist == self.last_edit)
        self.last_edit, self.texts[path] = seen.gist, [*texts[-5:], change]
        if len(self.texts) > _MOST:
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
