"""Everyday tasks in real packages

METHOD
"""

from benchmarks.everyday.tasks import TASKS
from benchmarks.harness import Row
from benchmarks.workflows import Cost, play, token_counter
from benchmarks.workflows.ways import NATIVE, SHELL, WAYS


def measure() -> list[Row]:
    count = token_counter()
    costs = {task.name: [play(task, way, count, has_options=True) for way in WAYS] for task in TASKS}
    fixes = [ways for name, ways in costs.items() if name.startswith("Fix")]
    rows = [
        *_totals(f"Diagnose and fix, {len(fixes)} tasks: tokens", fixes, "tokens", 0.5, 1),
        *_totals(f"Diagnose and fix, {len(fixes)} tasks: round trips", fixes, "trips", 0.5, None),
        *_totals(f"All {len(costs)} tasks: tokens", [*costs.values()], "tokens", None, None),
        *_totals(f"All {len(costs)} tasks: round trips", [*costs.values()], "trips", 0.5, None),
    ]
    return rows + [row for name, ways in costs.items() for row in _totals(name, [ways], "tokens", None, None)]


def _totals(name: str, tasks: list[list[Cost]], unit: str, *targets: float | None) -> list[Row]:
    *theirs, ours = (sum(getattr(cost, unit) for cost in way) for way in zip(*tasks, strict=True))
    baselines = zip(theirs, (NATIVE, SHELL), targets, strict=True)
    return [Row(name, ours, baseline, unit, way, target) for baseline, way, target in baselines]
