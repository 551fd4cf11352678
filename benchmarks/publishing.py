"""Write docs/BENCHMARKS.md and its chart. A benchmark's docstring is its title and its method."""

import importlib
import math
import os
import platform
import re
import subprocess
import textwrap
from html import escape
from importlib.metadata import version
from itertools import starmap

from benchmarks.harness import CHECKOUT, Row

NAMES = (
    *("peers", "everyday", "workflows", "runtime", "sandbox", "proxy", "search", "outline", "syntax_check"),
    *("verdicts", "project_reflexes", "hook", "checkpoints", "monitor", "stats", "facts", "fabric"),
    *("second_task", "agents", "sessions", "pages"),
)
# The baselines that a user could choose in place of Cortex. The others only give a scale.
_PEERS = (
    *("pydantic-monty", "smolagents", "RestrictedPython", "python script.py", "native calls", "one shell tool"),
    *("sandbox-runtime", "bubblewrap", "rg ", "ast-grep", "cc-safety-net", "a bare DBOS step"),
)
_NESTED_ITEM = {"initial_indent": "  - ", "subsequent_indent": "    ", "break_on_hyphens": False}
_INTRODUCTION = """# Benchmarks

`make bench` measures every figure here and writes this page; `make bench ONLY=search` prints one section. Each figure
stands beside a baseline from the same run. The two are timed alternately and the median counts, unless the section says
otherwise. A ratio is Cortex's figure divided by the baseline's, so lower is better. A target is the highest ratio that
the project aims for. On a small shared machine, ratios vary by about a tenth from run to run.

{setting}

![Each ratio that has a target, beside that target](benchmarks.svg)

## Where Cortex loses

{losses}
"""


def publish(results: dict[str, list[Row]]) -> None:
    """Writes the page and the chart. If some benchmarks have no rows, only the sections of the others change."""
    page = CHECKOUT / "docs" / "BENCHMARKS.md"
    if results.keys() != set(NAMES):
        page.write_text(with_sections(page.read_text(), results))
        return
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in results}
    packages = ["cortex-mode", *(name for module in modules.values() for name in getattr(module, "PACKAGES", ()))]
    tools = [subprocess.check_output([name, "--version"], text=True).split()[-1] for name in ("git", "node")]
    setting = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. Python {platform.python_version()}, "
        f"git {tools[0]}, node {tools[1]},\n{', '.join(f'{name} {version(name)}' for name in packages)}."
    )
    rows = [row for found in results.values() for row in found]
    losses = [line for name, found in results.items() if (line := losses_of(name, found))]
    parts = [_INTRODUCTION.format(setting=setting, losses="\n".join(losses) or "In no row.")]
    page.write_text("\n".join([*parts, *starmap(_section, results.items())]))
    (CHECKOUT / "docs" / "benchmarks.svg").write_text(_chart([row for row in rows if row.target and row.ours > 0]))


def with_sections(page: str, results: dict[str, list[Row]]) -> str:
    """The page with these benchmarks' sections replaced, or added at its end."""
    sections = [*re.split(r"\n(?=## )", page), *starmap(_section, results.items())]
    return "\n".join({text.partition("\n")[0]: text for text in sections}.values())


def losses_of(name: str, rows: list[Row]) -> str:
    """An item of the list of losses: a benchmark's rows that miss a target, or are behind a peer. It may be empty."""
    found: dict[str, dict[str, None]] = {}
    for row in filter(_is_missed, rows):
        found.setdefault("Over its target", {})[row.name] = None
    for row in rows:
        if row.against.lstrip("`").startswith(_PEERS) and row.ours > row.baseline * 1.05:
            found.setdefault(f"Behind {row.against}", {})[row.name] = None
    title = _title_and_method(name)[0]
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    items = [textwrap.fill(f"{how}: {'; '.join(names)}.", 120, **_NESTED_ITEM) for how, names in found.items()]
    return "\n".join([f"- [{title}](#{anchor})", *items]) if items else ""


def _title_and_method(name: str) -> tuple[str, str]:
    title, _, method = (importlib.import_module(f"benchmarks.{name}").__doc__ or "").strip().partition("\n\n")
    return title, method


def _section(name: str, rows: list[Row]) -> str:
    title, method = _title_and_method(name)
    return f"## {title}\n\n{method}\n\n{table(rows)}\n"


def table(rows: list[Row]) -> str:
    """A Markdown table. If a measure has several baselines, each baseline gets a column."""
    if len({row.name for row in rows}) < len(rows):
        return _table_by_baseline(rows)
    lines = [["Measure", "Cortex", "Baseline", "Ratio", "Target"]]
    for row in rows:
        ours, baseline = f"{_figure(row.ours)} {row.unit}", f"{_figure(row.baseline)} {row.unit} ({row.against})"
        lines.append([row.name, ours, baseline, _ratio(row), _target(row)])
    return _markdown(lines)


def _table_by_baseline(rows: list[Row]) -> str:
    baselines = list(dict.fromkeys(row.against for row in rows))
    lines = [["Measure", "Cortex", *baselines]]
    for name, ours, unit in dict.fromkeys((row.name, row.ours, row.unit) for row in rows):
        cells = {row.against: _cell(row) for row in rows if row.name == name}
        lines.append([name, f"{_figure(ours)} {unit}", *(cells.get(baseline, "") for baseline in baselines)])
    return f"{_markdown(lines)}\n\nIn parentheses is the ratio of Cortex's figure to that column's."


def _cell(row: Row) -> str:
    text = f"{_figure(row.baseline)} {row.unit}"
    if row.target is not None:
        return f"{text} ({_ratio(row)}; target {_target(row)})"
    return f"{text} ({_ratio(row)})" if row.baseline else text


def _markdown(lines: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([header, "|---" * len(lines[0]) + "|", *body])


def _ratio(row: Row) -> str:
    return _figure(row.ours / row.baseline) if row.baseline else ""


def _target(row: Row) -> str:
    if row.target is None:
        return ""
    return f"{row.target:g}, **missed**" if _is_missed(row) else f"{row.target:g}"


def _figure(number: float) -> str:
    return f"{number:.2g}" if number < 1 else f"{number:.3g}" if number < 999 else f"{number:,.0f}"


def _is_missed(row: Row) -> bool:
    return row.target is not None and row.ours > row.target * row.baseline


def _chart(rows: list[Row]) -> str:
    """An SVG with one bar for each row's ratio, and a mark at its target."""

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
