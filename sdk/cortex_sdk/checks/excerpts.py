"""Shorten text to a given length, and keep what says why something failed."""

import re

from cortex_prompts import render

# From the surest sign of a cause to the least sure.
_SIGNS = (
    r"(?:^|[\s:\]])(?:(?i:fatal error|error|fatal|panic)(?:\[\w+\]| TS\d+)?:|[\w.]*(?:Error|Exception)(?: \[\w+\])?: )"
    r"|panicked at|Segmentation fault|^Current thread 0x|undefined reference|^E {3}"
    r"|^\S+\.\w+:\d+:(?:\d+:)? (?!(?i:warning|note|info))\S",
    r"\b(?:ERROR|FATAL|CRITICAL|FAIL(?:ED|URE)?|ERR!|not ok)\b|^\s+\d+:\d+ +error |^Traceback |\*\*\* "
    r"|[\u2716\u2717\u00d7]|(?i:no such file|not found|permission denied|not (?:met|reached)|timed out|assertion)",
    r"(?i)(?<!\b0 )(?<!\bno )(?<![-/_.])\b(?:errors?|fail(?:s|ed|ure)?|cannot|can't|could not|unable to|invalid"
    r"|denied|refused|exception|missing|unexpected|mismatch|conflict|abort(?:ed|ing)?|killed)\b"
    r"(?![-/_]|\.\w|[:=] ?0\b)",
)
_WIDTH = 240


def clipped(line: str, width: int) -> str:
    """The line, without its middle if it is longer than `width`."""
    if len(line) <= width:
        return line
    return f"{line[: width * 2 // 3]}…{line[len(line) - width // 3 + 1 :]}"


def masked(line: str) -> str:
    """The line without its values, so that lines that differ only in those are equal."""
    return re.sub(r"""'[^']*'|"[^"]*"|0x[\da-f]+|\d+""", "_", line)


def excerpt(text: str, length: int) -> str:
    """At most `length` characters of a failed command's output: its errors with the lines around them, and its ends."""
    if len(text) <= length:
        return text
    rows = text.split("\n")
    width = min(_WIDTH, max(length // 2, 60))
    chosen: dict[int, str] = {}
    left = length - 30

    def take(places: range | list[int], until: int = 0) -> None:
        """Add these lines, as long as `until` characters are left."""
        nonlocal left
        for at in places:
            if 0 <= at < len(rows) and at not in chosen:
                row = clipped(rows[at], width)
                cost = len(row) + 1 + (0 if at - 1 in chosen or at + 1 in chosen else 24)  # a gap takes a line too
                if left - cost < until:
                    return
                chosen[at], left = row, left - cost

    last = len(rows) - 1
    firsts, repeats = _signs(rows)
    take(firsts[:1])
    take([last])
    take(firsts, until=length // 2)
    for at in firsts[:50]:
        take([at, *_around(rows, at)], until=length // 8)
    take(range(last, last - 5, -1))
    take(range(2))
    take([*firsts, *repeats])
    if not firsts:
        take(range(last, -1, -1), until=length // 4)
        take(range(len(rows)))
    shown, previous = [], -1
    for at in [*sorted(chosen), len(rows)]:
        if any(row.strip() for row in rows[previous + 1 : at]):
            shown.append(render("results.lines_left_out", count=f"{at - previous - 1:,}"))
        shown += [chosen[at]] if chosen.get(at, "").strip() else []
        previous = at
    return "\n".join(shown)[:length]


def _signs(rows: list[str]) -> tuple[list[int], list[int]]:
    """The distinct lines that may name a cause, the surest first; and all of the surest, repeats included."""
    alike: dict[bytes, list[int]] = {}  # noise repeats itself but for numbers, so most of it is searched only once
    for at, row in enumerate(rows):
        alike.setdefault(row[:400].encode("utf-8", "replace").translate(None, b"123456789"), []).append(at)
    firsts: dict[str, int] = {}
    repeats: list[int] = []
    for rank, sign in enumerate(map(re.compile, _SIGNS)):
        if len(firsts) >= 3 or (firsts and rank == len(_SIGNS) - 1):
            break
        for places in alike.values():
            if sign.search(rows[places[0]], 0, 400):
                firsts.setdefault(masked(rows[places[0]][:400]), places[0])
                repeats += [] if rank else places
    return list(firsts.values()), sorted(repeats)


def _around(rows: list[str], at: int) -> list[int]:
    """The lines that belong to an error: the end of a Python traceback above it, and the indented lines below it."""
    above = [at - 1]
    if any(row.startswith('  File "') for row in rows[max(0, at - 4) : at]):
        above = [place for place in range(at - 1, max(-1, at - 7), -1) if rows[place].startswith(("  ", "Traceback"))]
    below = []
    for place in range(at + 1, min(at + 9, len(rows))):
        if not re.match(r"\s+\S|\d+ +\|", rows[place]):
            break
        below.append(place)
    return [*below[:4], *above, *(below[4:] if below else [at + 1])]
