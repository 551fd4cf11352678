"""The detectors. `judge` scores each observation for stuck, progress and completion, and `advise` scores old outputs.

The scores are heuristics from 0 to 1, not probabilities. Only the stuck score leads to an action:

    The stuck score is over the threshold, and           Action
    the last action is within the cooldown               none
    the loop has not had a nudge                         nudge
    it has had one, and has repeated 4 more times        stop (never for a refused file operation)

A cycle of several actions has 12 more stale results before a stop, and as many between two stops.

A better test run, or a message from the user, starts every count again. A run without the agent's changes does not.
`Memory` is bounded, so the cost of a step does not grow with the session.
"""

import os
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from cortex.config.settings import Monitor
from cortex.monitor.baseline import Baseline
from cortex.monitor.batches import Batches
from cortex.monitor.check_status import CheckStatus, Comparison
from cortex.monitor.events import CHECKS, Observation
from cortex.monitor.fingerprints import words_of
from cortex.monitor.loops import Kind, Loops, Track
from cortex.monitor.speed import Speed
from cortex.monitor.stale import StaleResults, Total
from cortex_prompts import render

Action = Literal["none", "nudge", "stop"]
_Repeat = Track | Total

_REPEATS_BEFORE_STOP = 4  # repeats after a nudge that make it a stop
_STALE_BEFORE_STOP = 12  # the same for a cycle, in which every step is a repeat
_NOT_STUCK_AT_LIMIT = 0.14  # 1 minus the stuck score that one track gives at its limit
_RECENT = 8  # observations
_HALF_LIFE = 12  # observations after which an output's recency has halved
_ONLY_NUDGES: tuple[Kind, ...] = ("refusal",)  # other work may be making progress meanwhile
_SAME_LOOP = 80  # steps after a message in which another limit may be reached by the same loop
# The signals of each detector. The names are keys in the trace files.
SIGNALS = {
    "stuck": (
        *("sameError", "errorRepeat", "sameCommand", "toolRepetition", "noTestImprovement", "sameFailingTests"),
        *("fileOscillation", "sameFileChurn", "failStreak"),
    ),
    "progress": ("testDelta", "testsGreen", "errorChange", "checksPassing", "recentSuccessRatio", "newFilesTouched"),
    "completion": ("testsGreen", "typecheckGreen", "lintGreen", "buildGreen", "hasChanges", "noOpenErrors"),
}


class Judgement(Struct, gc=False):
    """The result for one observation. The field names are stored, and are keys of `cortex replay --json`."""

    action: Action = "none"
    stuck: float = 0.0
    progress: float = 0.0
    completion: float = 0.0
    signals: dict[str, float] = {}
    oscillation: float = 0.0
    blockers: list[str] = []  # why the work does not look done
    message: str = ""  # for the model, with a nudge or a stop


class Advice(Struct, gc=False):
    """Whether an output still deserves space in the model's context. It is only shown; nothing acts on it."""

    decision: Literal["keep", "compress", "drop"]
    relevance: float
    signals: dict[str, float]


class Memory(Struct):
    """All that the monitor knows of one session. It is stored, so the fields must keep their encoded names."""

    loops: Loops = field(default_factory=Loops)
    checks: CheckStatus = field(default_factory=CheckStatus, name="standing")
    step: int = 0
    fired_at: int | None = field(default=None, name="spoke_at")  # the step of the last nudge or stop
    stopped: bool = False  # whether that was a stop
    streak: int = 0  # failures in a row
    failed_at: int = 0  # the step of the newest failure
    recent: list[tuple[bool, bool]] = []  # for the last observations: whether each failed, and edited a new file
    told: list[str] = []  # the keys of the red checks that `at_stop` has reported
    due_at: int | None = None  # the step from which a loop that `evaluate_every` has put off may cause an action
    stale: StaleResults = field(default_factory=StaleResults)
    baseline: Baseline = field(default_factory=Baseline)
    batches: Batches = field(default_factory=Batches)
    speed: Speed = field(default_factory=Speed)


def judge(memory: Memory, seen: Observation, settings: Monitor, *, same_step: bool = False) -> Judgement:
    """Score an observation, and add it to `memory`.

    `same_step` is set for all but the first event of a program. A program that loops is not a model that is stuck.
    """
    memory.step += not same_step
    seen, is_faster_failure = _in_context(memory, seen)
    state, trips = memory.baseline.add(seen, memory.step)
    is_baseline = state != "own"
    # Changes that are undone may stay so, and then the run is the newest word on the files. Stashed ones come back.
    comparison = memory.checks.add(seen, is_ignored=state == "stashed")
    if is_baseline:
        comparison = Comparison()
    elif is_faster_failure:
        comparison = replace(comparison, is_progress=True)
    if seen.role == "user" or comparison.is_progress:
        _start_again(memory, seen)
    if memory.baseline.trips.step == memory.step:  # the files have changed since the last run, if only back
        memory.loops.novelties += 1
    spread = memory.loops.spread
    tracks: list[_Repeat] = (
        [] if seen.role == "user" else [*memory.loops.add(seen, memory.step, is_baseline=is_baseline)]
    )
    is_new_file = memory.loops.spread > spread
    tracks += memory.stale.add(seen, memory.step, is_new_file=is_new_file, is_baseline=is_baseline)
    tracks += [track for track in trips if track.count]
    if seen.failed or (seen.role in (*CHECKS, "run") and not is_baseline):
        _count_failures(memory, seen)
    memory.recent = [*memory.recent[1 - _RECENT :], (seen.failed, is_new_file)]
    found = Judgement(signals=_signals(memory, seen, tracks, comparison))
    if settings.stuck:
        _weigh_loops(found, tracks)
        if found.stuck >= settings.threshold and tracks and _is_due(memory, settings.evaluate_every):
            _intervene(found, memory, seen, tracks, settings.cooldown)
    if settings.progress:
        found.progress = _progress(found.signals, found.stuck)
    if settings.completion:
        found.blockers = memory.checks.blockers()
        if blocker := memory.baseline.blocker:
            found.blockers.append(blocker)
        found.completion = _completion(found.signals, found.blockers)
    return found


def at_stop(memory: Memory) -> str:
    """A message for an agent that stops while checks that it turned red still fail, or empty. Each is named once."""
    reds = [seen for seen in memory.checks.turned_red() if seen.key not in memory.told]
    if not reds or memory.stopped:  # it was told to stop, and has
        return ""
    memory.told = [*memory.told[-20:], *(seen.key for seen in reds)]
    return render("monitor.red_at_stop", checks="; ".join(f"`{seen.label}`{_evidence(seen)}" for seen in reds[-3:]))


def advise(observations: Sequence[Observation], keep_recent: int) -> list[Advice]:
    """The context detector: advice on each output, as of the last one. The newest `keep_recent` are always kept."""
    task = next((set(seen.words) for seen in reversed(observations) if seen.role == "user"), set())
    newest = {seen.key: at for at, seen in enumerate(observations)}
    edited = {path: at for at, seen in enumerate(observations) if seen.changes for path in seen.paths}
    failures = [seen for at in newest.values() if (seen := observations[at]).failed and seen.role != "edit"][-5:]
    blamed = " ".join(f"{seen.error_line} {' '.join(seen.failing)}" for seen in failures)
    advice = []
    for at, seen in enumerate(observations):
        age, words = len(observations) - 1 - at, words_of(seen.label)
        is_stale = newest[seen.key] > at or any(edited.get(path, 0) > at for path in seen.paths)
        signals = {
            "recency": round(0.5 ** min(age / _HALF_LIFE, 20), 2),
            "taskOverlap": round(min(len(task & words) / 2, 1), 2),
            "errorRef": float(seen in failures or any(os.path.basename(path) in blamed for path in seen.paths)),
            "fileRef": float(any(path in edited for path in seen.paths)),
            "staleness": float(is_stale),
        }
        pull = 0.5 * signals["recency"] + 0.35 * signals["taskOverlap"] + 0.6 * signals["errorRef"]
        relevance = min(pull + 0.25 * signals["fileRef"], 1) * (0.4 if is_stale else 1)
        relevance = 1 if age < keep_recent or seen.role == "user" else round(relevance, 2)
        advice.append(
            Advice("keep" if relevance >= 0.5 else "compress" if relevance >= 0.2 else "drop", relevance, signals)
        )
    return advice


def _in_context(memory: Memory, seen: Observation) -> tuple[Observation, bool]:
    """The observation as a check or a timing, if earlier steps show that, and whether it is a faster failure."""
    is_check = memory.batches.add(seen)
    is_own = memory.baseline.state == "own" and not seen.moves
    is_faster = is_own and memory.speed.add(seen, memory.checks.edits + seen.changes)
    if seen.failed or not (is_check or is_faster):
        return seen, is_faster
    memory.loops.count_check(seen)
    if not (is_faster or memory.batches.is_certain):
        return seen, False
    return replace(seen, is_probe=False, is_timing=is_faster), False


def _start_again(memory: Memory, seen: Observation) -> None:
    """Reset the counts: all after a user's message or a better test run, and some after another check improves."""
    if seen.role == "user" or (seen.role in ("tests", "run") and not memory.baseline.has_stash):
        memory.baseline.forget()
    if seen.role in ("user", "tests"):
        memory.loops.forget()
        memory.stale, memory.fired_at, memory.stopped, memory.streak = StaleResults(), None, False, 0
    else:
        memory.loops.forget(seen.key)
        memory.stale.count_progress()


def _count_failures(memory: Memory, seen: Observation) -> None:
    """Update the streak of failures, in which those of one step count once."""
    if not seen.failed:
        memory.streak = 0
        return
    if memory.failed_at != memory.step or not memory.streak:
        memory.streak += 1
    memory.failed_at = memory.step


def _signals(memory: Memory, seen: Observation, tracks: list[_Repeat], comparison: Comparison) -> dict[str, float]:
    """The value of every name in `SIGNALS`."""
    pressure = {track.kind: min(track.pressure, 1) for track in tracks}
    of, checks, recent = pressure.get, memory.checks, memory.recent
    has_runs = bool(checks.runs) and not memory.baseline.blocker
    churn = len(next(reversed(memory.loops.texts.values()), ()))
    signals = {
        "sameError": any(
            track.kind in ("error", "failure", "script", "refusal") and track.count > 1 for track in tracks
        ),
        "errorRepeat": max(of("error", 0), of("result", 0), of("refusal", 0)),
        "sameCommand": max(of("rerun", 0), of("failure", 0), of("script", 0), of("output", 0), of("no_effect", 0)),
        "toolRepetition": max(of("idle", 0), of("misses", 0), of("cycle", 0)),
        "noTestImprovement": seen.role == "tests" and seen.failed and memory.streak > 1 and comparison.delta <= 0,
        "sameFailingTests": seen.role == "tests" and comparison.same_failing,
        "fileOscillation": max(of("oscillation", 0), of("round_trip", 0)),
        "sameFileChurn": max(churn - 1, 0) / 5,
        "failStreak": min(memory.streak / _RECENT, 1),
        "testDelta": comparison.delta if seen.role == "tests" else 0,
        "errorChange": comparison.delta > 0 or (comparison.is_new_error and not comparison.delta),
        "checksPassing": checks.passing(),
        "recentSuccessRatio": sum(not failed for failed, _ in recent) / len(recent),
        "newFilesTouched": min(sum(is_new for _, is_new in recent) / 3, 1),
        **{f"{role}Green": has_runs and checks.green(role) for role in CHECKS},
        "hasChanges": checks.edits > 0,
        "noOpenErrors": not checks.open_error,
    }
    return {name: round(value, 2) if value % 1 else float(value) for name, value in signals.items()}


def _weigh_loops(found: Judgement, tracks: list[_Repeat]) -> None:
    """Set the stuck score: a noisy OR of the strongest repeat, the strongest oscillation and the streak of failures.

    One loop shows in several tracks, so they are not added up.
    """
    repeats = max((track.pressure for track in tracks if track.kind != "oscillation"), default=0)
    swings = max((track.pressure for track in tracks if track.kind == "oscillation"), default=0)
    not_stuck = (
        _NOT_STUCK_AT_LIMIT ** min(repeats, 2) ** 2,
        _NOT_STUCK_AT_LIMIT ** min(swings, 2) ** 2,
        1 - 0.2 * found.signals["failStreak"],
    )
    found.stuck = round(1 - not_stuck[0] * not_stuck[1] * not_stuck[2], 3)
    trips = max((track.pressure for track in tracks if track.kind == "round_trip"), default=0)
    found.oscillation = round(1 - _NOT_STUCK_AT_LIMIT ** min(max(swings, trips), 2) ** 2, 3)


def _is_due(memory: Memory, every: int) -> bool:
    """Whether to act on a loop in this step. An action is put off, not dropped: a loop may repeat only in odd steps."""
    due_at = memory.due_at or memory.step + -memory.step % every
    memory.due_at = due_at if memory.step < due_at else None
    return memory.due_at is None


def _intervene(found: Judgement, memory: Memory, seen: Observation, tracks: list[_Repeat], cooldown: int) -> None:
    """Set the action and the message by the table above, and note which tracks have had their nudge."""
    cycle = memory.stale.cycle
    ignored = [one for one in tracks if _has_gone_on(one)]
    if memory.stopped and cycle.nudged_at:  # or each action of the cycle would repeat the stop
        ignored = [one for one in ignored if one is cycle]
    track = max(ignored or tracks, key=lambda one: one.pressure)
    is_cooled_down = memory.fired_at is None or memory.step - memory.fired_at > cooldown
    was_nudged = any(one.nudged_at for one in tracks) or _is_part_of_nudged_loop(track, memory)
    if is_cooled_down and (ignored or not was_nudged):
        found.action, memory.fired_at, memory.stopped = "stop" if ignored else "nudge", memory.step, bool(ignored)
        found.message = render(f"monitor.{found.action}", evidence=_described(track, memory, seen))
        if ignored and cycle.nudged_at:
            cycle.nudged_at = cycle.count
    for one in tracks:  # a nudge within the cooldown was for this loop too
        share = 1 if one.kind == "no_effect" else 0.7  # it spans failures, and the next one deserves its own nudge
        if not one.nudged_at and one.pressure >= min(track.pressure, 1) * share:
            one.nudged_at = one.count


def _is_part_of_nudged_loop(track: _Repeat, memory: Memory) -> bool:
    """Whether a recent message was about the same loop. A long loop reaches several limits, at different steps."""
    if memory.fired_at is None or memory.step - memory.fired_at > _SAME_LOOP:
        return False
    if memory.baseline.trips.count > 1 or (memory.stale.cycle.nudged_at and memory.stale.cycle.pressure >= 1):
        return True
    totals = memory.stale.cycle, memory.stale.no_effect
    return track.kind in ("idle", "cycle", "no_effect") and any(total.nudged_at for total in totals)


def _has_gone_on(track: _Repeat) -> bool:
    """Whether a loop has repeated often enough since its nudge for a stop."""
    repeats = _STALE_BEFORE_STOP if track.kind == "cycle" else _REPEATS_BEFORE_STOP
    return 0 < track.nudged_at <= track.count - repeats and track.kind not in _ONLY_NUDGES


def _described(track: _Repeat, memory: Memory, seen: Observation) -> str:
    """What has repeated, for a message."""
    what = "`, `".join(memory.stale.examples) if track.kind == "cycle" else seen.label
    evidence = _evidence(seen)
    if track.kind == "round_trip" and (reds := memory.checks.failing()):
        evidence = _evidence(reds[-1])
    return render(f"monitor.{track.kind}", what=what, count=track.count, evidence=evidence)


def _evidence(seen: Observation) -> str:
    """The failing tests or the error line, in brackets, for a message."""
    names = ", ".join(seen.failing[:2]) + (", …" if len(seen.failing) > 2 else "")
    return f" ({names or seen.error_line})" if names or seen.error_line else ""


def _progress(signals: dict[str, float], stuck: float) -> float:
    weights = zip((0.3, 0.25, 0.1, 0.1, 0.2, 0.1), SIGNALS["progress"], strict=True)
    return round(min(max(0.25 + sum(weight * signals[name] for weight, name in weights), 0), 1) * (1 - stuck), 3)


def _completion(signals: dict[str, float], blockers: list[str]) -> float:
    others = (signals["typecheckGreen"] + signals["lintGreen"] + signals["buildGreen"]) / 3
    if not blockers:
        return round(0.91 + 0.09 * others, 3)
    return round(signals["hasChanges"] * (0.2 + 0.3 * signals["testsGreen"] + 0.2 * others) / len(blockers), 3)
