"""Advice on which outputs still deserve room in a model's context. Nothing acts on it."""

import os
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cortex.monitor.events import Observation
from cortex.monitor.observations import words_of

_HALF_LIFE = 12  # events


class Advice(Struct, gc=False):
    decision: Literal["keep", "compress", "drop"]
    relevance: float
    signals: dict[str, float]


def advise(observations: Sequence[Observation], keep_recent: int) -> list[Advice]:
    """For each output, as things stand after the last."""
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
        relevance = min(pull + 0.25 * signals["fileRef"], 1) * (1 - 0.6 * is_stale)
        relevance = 1 if age < keep_recent or seen.role == "user" else round(relevance, 2)
        advice.append(
            Advice("keep" if relevance >= 0.5 else "compress" if relevance >= 0.2 else "drop", relevance, signals)
        )
    return advice
