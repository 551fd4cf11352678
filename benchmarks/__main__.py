"""Run the named benchmarks and print their tables; or run all, and write docs/BENCHMARKS.md."""

import json
import subprocess
import sys

from benchmarks import publishing
from benchmarks.harness import CHECKOUT, Row

_RESULTS = CHECKOUT / "build" / "bench"
_MEASURE_ONE = "import json, sys, {0}; json.dump({0}.measure(), open(sys.argv[1], 'w'))"


def main(names: list[str]) -> None:
    """With `publish` among the names, the page is written too, from the newest results that are saved."""
    if unknown := set(names) - {*publishing.NAMES, "publish"}:
        sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(publishing.NAMES)}")
    _RESULTS.mkdir(parents=True, exist_ok=True)
    for name in [name for name in publishing.NAMES if name in names or not names]:
        # Each runs in a process of its own, so that its imports and garbage do not slow the next.
        script = _MEASURE_ONE.format(f"benchmarks.{name}")
        subprocess.run([sys.executable, "-c", script, _RESULTS / f"{name}.json"], cwd=CHECKOUT, check=True)
        print(f"\n{name}\n\n{publishing.table(_rows(name))}", flush=True)
    if not names or "publish" in names:
        publishing.publish({name: _rows(name) for name in publishing.NAMES if (_RESULTS / f"{name}.json").exists()})


def _rows(name: str) -> list[Row]:
    return [Row(*row) for row in json.loads((_RESULTS / f"{name}.json").read_text())]


main(sys.argv[1:])
