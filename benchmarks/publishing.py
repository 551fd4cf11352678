"""Write docs/BENCHMARKS.md and its chart. A benchmark's docstring is its title and its method."""

import importlib
import math
import os
import platform
import subprocess
from html import escape
from importlib.metadata import version

from benchmarks.harness import CHECKOUT, Row

NAMES = (
    *("peers", "workflows", "runtime", "search", "verdicts", "project_reflexes", "hook", "checkpoints"),
    *("monitor", "facts", "fabric", "agents"),
)
_INTRODUCTION = """# Benchmarks

`make bench` measures all the tables and writes this page; `make bench ONLY=search` prints one part. Each row is a ratio
to a baseline from the same run, where the two take turns and the median counts, unless the method says otherwise.
Lower is better. Times on a small shared machine vary from run to run, and ratios by a tenth or so.

{setting}

![Each ratio that has a target, beside that target](benchmarks.svg)

## Where Cortex loses

{losses}
"""


def publish(results: dict[str, list[Row]]) -> None:
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in results}
    packages = ["cortex-mode", *(name for module in modules.values() for name in getattr(module, "PACKAGES", ()))]
    tools = [subprocess.check_output([name, "--version"], text=True).split()[-1] for name in ("git", "node")]
    setting = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. Python {platform.python_version()}, "
        f"git {tools[0]}, node {tools[1]},\n{', '.join(f'{name} {version(name)}' for name in packages)}."
    )
    rows = [row for found in results.values() for row in found]
    missed = [f"- {row.name}: over its target." for row in rows if _is_missed(row)]
    behind: dict[str, list[str]] = {}
    for row in [*results.get("peers", ()), *results.get("workflows", ())]:
        if row.ours > row.baseline * 1.05:
            behind.setdefault(row.name, []).append(row.against)
    losses = [*missed, *(f"- {name}: behind {', '.join(peers)}." for name, peers in behind.items())]
    parts = [_INTRODUCTION.format(setting=setting, losses="\n".join(losses) or "In no row.")]
    for name, found in results.items():
        title, _, method = (modules[name].__doc__ or "").strip().partition("\n\n")
        parts.append(f"## {title}\n\n{method}\n\n{table(found)}\n")
    (CHECKOUT / "docs" / "BENCHMARKS.md").write_text("\n".join(parts))
    (CHECKOUT / "docs" / "benchmarks.svg").write_text(_chart([row for row in rows if row.target and row.ours > 0]))


def table(rows: list[Row]) -> str:
    lines = ["| Measure | Cortex | Baseline | Ratio | Target |", "|---|---|---|---|---|"]
    for row in rows:
        ours, baseline = _figure(row.ours), _figure(row.baseline)
        ratio = _figure(row.ours / row.baseline) if row.baseline else ""
        target = "" if row.target is None else f"{row.target:g}" + ", **missed**" * _is_missed(row)
        lines.append(f"| {row.name} | {ours} {row.unit} | {baseline} {row.unit} ({row.against}) | {ratio} | {target} |")
    return "\n".join(lines)


def _figure(number: float) -> str:
    return f"{number:.2g}" if number < 1 else f"{number:.3g}" if number < 999 else f"{number:,.0f}"


def _is_missed(row: Row) -> bool:
    return row.target is not None and row.ours > row.target * row.baseline


def _chart(rows: list[Row]) -> str:
    def x(ratio: float) -> int:
        return round(430 + 150 * (math.log10(min(max(ratio, 0.01), 6)) + 2))

    height = 22 * len(rows) + 64
    shapes = [f'<rect width="900" height="{height}" rx="8" fill="#fff"/>']
    for ratio in (0.01, 0.1, 1):
        shapes.append(f'<path d="M{x(ratio)} 30V{height - 26}" stroke="#d0d7de"/>')
        shapes.append(f'<text x="{x(ratio)}" y="{height - 10}" text-anchor="middle">{ratio:g}</text>')
    shapes.append('<text x="430" y="20">Ratio to the baseline, on a log scale. The black mark is the target.</text>')
    for at, row in enumerate(rows):
        y, ratio, target = 36 + 22 * at, row.ours / row.baseline, x(row.target or 0)
        colour = "#d1603d" if _is_missed(row) else "#3b82c4"
        shapes.append(f'<text x="420" y="{y + 11}" text-anchor="end">{escape(row.name.replace("`", "")[:66])}</text>')
        shapes.append(f'<rect x="430" y="{y}" width="{x(ratio) - 429}" height="14" fill="{colour}"/>')
        shapes.append(f'<path d="M{target} {y - 2}v18" stroke="#1f2328" stroke-width="2"/>')
        shapes.append(f'<text x="{max(x(ratio), target) + 8}" y="{y + 11}">{_figure(ratio)}</text>')
    size = f'viewBox="0 0 900 {height}" font-family="sans-serif" font-size="12" fill="#1f2328"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>", ""])
