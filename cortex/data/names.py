"""Column names as dict keys, for CSV headers and for the results of SQL."""

from collections.abc import Sequence


def distinct(names: Sequence[str]) -> list[str]:
    """A second `id` becomes `id_2`, and an empty third name `column_3`. A name that is unique already stays."""
    taken, counts = set(names), dict[str, int]()
    keys = []
    for position, name in enumerate(names, 1):
        key = name
        if not name or name in counts:
            key = name or f"column_{position}"
            stem = key
            while key in taken:
                counts[stem] = counts.get(stem, 1) + 1
                key = f"{stem}_{counts[stem]}"
        counts.setdefault(name, 1)
        taken.add(key)
        keys.append(key)
    return keys
