"""Judge each observation in the light of the earlier ones. The memory is bounded, so the cost never grows."""

from typing import Literal

from msgspec import Struct, field

from cortex.config.settings import Monitor
from cortex.monitor.check_status import CheckStatus, Shift
from cortex.monitor.events import CHECKS, Observation
from cortex.monitor.loops import Kind, Loops, Track
from cortex_prompts import render

Action = Literal["none", "nudge", "stop"]

_FURTHER = 4  # repeats after a nudge that make it a stop
_DOUBT = 0.14  # what is left of it when a track reaches its limit
_RECENT = 8
_ONLY_NUDGES: tuple[Kind, ...] = ("refusal",)  # other work may be getting on around it
SIGNALS = {
    "stuck": (
        *("sameError", "errorRepeat", "sameCommand", "toolRepetition", "noTestImprovement", "sameFailingTests"),
        *("fileOscillation", "sameFileChurn", "failStreak"),
    ),
    "progress": ("testDelta", "testsGreen", "errorChange", "checksPassing", "recentSuccessRatio", "newFilesTouched"),
    "completion": ("testsGreen", "typecheckGreen", "lintGreen", "buildGreen", "hasChanges", "noOpenErrors"),
}


class Judgement(Struct, gc=False):
    action: Action = "none"
    stuck: float = 0.0
    progress: float = 0.0
    completion: float = 0.0
    signals: dict[str, float] = {}
    oscillation: float = 0.0
    blockers: list[str] = []
    message: str = ""


class Memory(Struct):
    """All that the monitor knows of one session."""

    loops: Loops = field(default_factory=Loops)
    standing: CheckStatus = field(default_factory=CheckStatus)
    step: int = 0
    spoke_at: int | None = None
    stopped: bool = False  # whether the last thing said was a stop
    streak: int = 0  # failures in a row
    failed_at: int = 0  # the step of the newest failure
    recent: list[tuple[bool, bool]] = []  # whether each failed, and whether it touched a new file
    told: list[str] = []  # the red checks that the agent has heard of at a stop


def judge(memory: Memory, seen: Observation, settings: Monitor, *, same_step: bool = False) -> Judgement:
    """`same_step` is for a program's further operations: a loop inside one program is not the model's."""
    memory.step += not same_step
    shift = memory.standing.add(seen)
    if seen.role == "user" or shift.is_progress:
        is_general = seen.role in ("user", "tests")
        memory.loops.forget(None if is_general else seen.key)
        if is_general:
            memory.spoke_at, memory.stopped, memory.streak = None, False, 0
    spread = memory.loops.spread
    tracks = [] if seen.role == "user" else memory.loops.add(seen, memory.step)
    if seen.role in (*CHECKS, "run") or seen.failed:
        memory.streak = memory.streak + (memory.failed_at != memory.step or not memory.streak) if seen.failed else 0
        memory.failed_at = memory.step if seen.failed else memory.failed_at
    memory.recent = [*memory.recent[1 - _RECENT :], (seen.failed, memory.loops.spread > spread)]
    found = Judgement(signals=_signals(memory, seen, tracks, shift))
    if settings.stuck:
        _weigh_loops(found, tracks)
        if found.stuck >= settings.threshold and tracks and memory.step % settings.evaluate_every == 0:
            _intervene(found, memory, seen, tracks, settings.cooldown)
    if settings.progress:
        found.progress = _progress(found.signals, found.stuck)
    if settings.completion:
        found.blockers = memory.standing.blockers()
        found.completion = _completion(found.signals, found.blockers)
    return found


def at_stop(memory: Memory) -> str:
    """What to tell an agent that stops with checks that it turned red; each failure only once."""
    reds = [seen for seen in memory.standing.turned_red() if seen.key not in memory.told]
    if not reds or memory.stopped:  # it was told to stop, and has
        return ""
    memory.told = [*memory.told[-20:], *(seen.key for seen in reds)]
    return render("monitor.red_at_stop", checks="; ".join(f"`{seen.label}`{_evidence(seen)}" for seen in reds[-3:]))


def _signals(memory: Memory, seen: Observation, tracks: list[Track], shift: Shift) -> dict[str, float]:
    pressure = {track.kind: min(track.pressure, 1) for track in tracks}
    of, standing, recent = pressure.get, memory.standing, memory.recent
    churn = len(next(reversed(memory.loops.texts.values()), ()))
    signals = {
        "sameError": any(
            track.kind in ("error", "failure", "script", "refusal") and track.count > 1 for track in tracks
        ),
        "errorRepeat": max(of("error", 0), of("result", 0), of("refusal", 0)),
        "sameCommand": max(of("rerun", 0), of("failure", 0), of("script", 0), of("output", 0)),
        "toolRepetition": max(of("idle", 0), of("misses", 0)),
        "noTestImprovement": seen.role == "tests" and seen.failed and memory.streak > 1 and shift.delta <= 0,
        "sameFailingTests": seen.role == "tests" and shift.same_failing,
        "fileOscillation": of("oscillation", 0),
        "sameFileChurn": max(churn - 1, 0) / 5,
        "failStreak": min(memory.streak / _RECENT, 1),
        "testDelta": shift.delta if seen.role == "tests" else 0,
        "errorChange": shift.delta > 0 or (shift.is_new_error and not shift.delta),
        "checksPassing": standing.passing(),
        "recentSuccessRatio": sum(not failed for failed, _ in recent) / len(recent),
        "newFilesTouched": min(sum(is_new for _, is_new in recent) / 3, 1),
        **{f"{role}Green": bool(standing.runs) and standing.green(role) for role in CHECKS},
        "hasChanges": standing.edits > 0,
        "noOpenErrors": not standing.open_error,
    }
    return {name: round(value, 2) if value % 1 else float(value) for name, value in signals.items()}


def _weigh_loops(found: Judgement, tracks: list[Track]) -> None:
    """A noisy OR of three providers. Tracks of repeats overlap, so only the strongest of them counts."""
    repeats = max((track.pressure for track in tracks if track.kind != "oscillation"), default=0)
    swings = max((track.pressure for track in tracks if track.kind == "oscillation"), default=0)
    doubts = _DOUBT ** min(repeats, 2) ** 2, _DOUBT ** min(swings, 2) ** 2, 1 - 0.2 * found.signals["failStreak"]
    found.stuck, found.oscillation = round(1 - doubts[0] * doubts[1] * doubts[2], 3), round(1 - doubts[1], 3)


def _intervene(found: Judgement, memory: Memory, seen: Observation, tracks: list[Track], cooldown: int) -> None:
    ignored = [one for one in tracks if 0 < one.nudged_at <= one.count - _FURTHER and one.kind not in _ONLY_NUDGES]
    track = max(ignored or tracks, key=lambda one: one.pressure)
    is_rested = memory.spoke_at is None or memory.step - memory.spoke_at > cooldown
    is_known = any(one.nudged_at for one in tracks)
    if is_rested and (ignored or not is_known):
        found.action, memory.spoke_at, memory.stopped = "stop" if ignored else "nudge", memory.step, bool(ignored)
        evidence = render(f"monitor.{track.kind}", what=seen.label, count=track.count, evidence=_evidence(seen))
        found.message = render(f"monitor.{found.action}", evidence=evidence)
    for one in tracks:  # a nudge within the cooldown was for this loop too
        if not one.nudged_at and one.pressure >= min(track.pressure, 1) * 0.7:
            one.nudged_at = one.count


def _evidence(seen: Observation) -> str:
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
