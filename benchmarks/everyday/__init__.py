"""Everyday tasks in real packages

Twelve tasks in releases of click, jinja2, cachetools, sqlparse, toolz, minimist, url-join and find-my-way, which are
fetched when the benchmark runs: eight bugs that were put in, two renames, and two features that were taken out. The
package's own tests check each outcome.

No call is scripted. A model that did not know the changes played each task with native tools, with one shell
tool, and with `code_mode` and only its guide. It was asked not to waste calls or output, and not to edit what its
output had not shown. `benchmarks/everyday/record.py` recorded its calls, and the benchmark replays them. The model may
remember these packages, and each way played some packages twice. There is one recording for each task and way, so a
single task's figure says little. A recording was made again if the model broke that rule, and those of `code_mode`
when what it prints had changed.

Tokens are counted as in the next section, tool definitions included. A round trip is a request that calls tools. The
baselines are frugal: the model piped test output through `tail`, read ranges of files and batched its calls, and their
tool definitions are far shorter than a real harness's, which would add their size to every request. Most fixes took
three round trips with `code_mode` (test, look, change and test), since a failed assertion does not say where to look.
Even two round trips for each fix, the least that shows a failure and checks its fix, would miss the target.
"""

from concurrent.futures import ProcessPoolExecutor

from benchmarks.everyday.tasks import PACKAGES_USED, TASKS
from benchmarks.harness import Row
from benchmarks.workflows import Cost, play, token_counter
from benchmarks.workflows.ways import NATIVE, SHELL, WAYS


def measure() -> list[Row]:
    for package in PACKAGES_USED:
        package.fetch()
    with ProcessPoolExecutor(2) as pool:  # nothing here is timed
        costs = dict(zip((task.name for task in TASKS), pool.map(_costs, range(len(TASKS))), strict=True))
    fixes = [ways for name, ways in costs.items() if name.startswith("Fix")]
    rows = [
        *_totals(f"Diagnose and fix, {len(fixes)} tasks: tokens", fixes, "tokens", 0.5, 1),
        *_totals(f"Diagnose and fix, {len(fixes)} tasks: round trips", fixes, "trips", 0.5, None),
        *_totals(f"All {len(costs)} tasks: tokens", [*costs.values()], "tokens", None, None),
        *_totals(f"All {len(costs)} tasks: round trips", [*costs.values()], "trips", 0.5, None),
    ]
    return rows + [row for name, ways in costs.items() for row in _totals(name, [ways], "tokens", None, None)]


def _costs(number: int) -> list[Cost]:
    count = token_counter()
    return [play(TASKS[number], way, count, has_options=True) for way in WAYS]


def _totals(name: str, tasks: list[list[Cost]], unit: str, *targets: float | None) -> list[Row]:
    *theirs, ours = (sum(getattr(cost, unit) for cost in way) for way in zip(*tasks, strict=True))
    baselines = zip(theirs, (NATIVE, SHELL), targets, strict=True)
    return [Row(name, ours, baseline, unit, way, target) for baseline, way, target in baselines]
