"""The tables of docs/HARNESSES.md come from the code. Run this file to write them anew."""

import re
from pathlib import Path

from cortex.hooks import NAMES, adapter_for
from cortex.install.doctor import abilities
from cortex.install.harnesses import LAYOUTS

PAGE = Path(__file__).parents[2] / "docs" / "HARNESSES.md"


def _table(heads, rows):
    lines = [f"| {' | '.join(row)} |\n" for row in (heads, *rows)]
    return "".join([lines[0], "|---" * len(heads) + "|\n", *lines[1:]])


def _capabilities():
    able = {adapter_for(name).title: abilities(adapter_for(name).can) for name in NAMES}
    heads = ["Harness", *(key.replace("_", " ").capitalize() for key in able["Codex"])]
    return _table(heads, [[title, *("yes" if has else "no" for has in can.values())] for title, can in able.items()])


def _files():
    rows = []
    for name, layout in LAYOUTS.items():
        pairs = [layout.hooks, *filter(None, [layout.servers])]
        cells = [", ".join(dict.fromkeys(f"`{pair[at]}`" for pair in pairs if pair[at])) for at in (0, 1)]
        directory = f"`~/{layout.home}`" + (f" (`{layout.home_override.variable}`)" if layout.home_override else "")
        rows.append([f"`{name}`", cells[0], directory, cells[1]])
    return _table(["`--agent`", "In the project", "Your directory (moved by)", "In your directory"], rows)


def current():
    tables = {"capabilities": _capabilities(), "files": _files()}
    text, count = re.subn(
        r"(<!-- generated: (\w+) -->\n)(?:\|.*\n)*", lambda found: found[1] + tables[found[2]], PAGE.read_text()
    )
    assert count == len(tables)
    return text


def test_the_tables_are_current():
    assert PAGE.read_text() == current(), f"run `python {Path(__file__).relative_to(PAGE.parents[1])}`"


if __name__ == "__main__":
    PAGE.write_text(current())
