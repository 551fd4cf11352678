"""How much of the result a `view` call may fill, and how its targets share that.

The report cuts the middle out of whatever is too long, and code with a hole in it misleads. So each target is a `Piece`
that can show itself in less room, and what is printed always fits.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cortex.report.text import MAX_BYTES, MAX_LINES
from cortex_prompts import abbreviate_list, render

_MARGIN = 3 / 100  # of the limit: for notes, the changed files and a traceback
_DIGEST = 3 / 10  # for what the program goes on to show, such as a test run
_TAIL = 2 / 5  # the report keeps at least this much of the end of an output that is too long
_USEFUL = 200  # a piece that gets less room than this says too little
_KEPT_FOR_OTHERS = 700  # the most that a piece leaves for each larger one
_LEFT_OUT = 220  # for the line that names what is not shown


class Piece(NamedTuple):
    """One target, or several that overlap.

    `show(room)` is its best form that fits. If none does, it is the shortest one.
    """

    target: str  # as `view` takes it
    header: str  # the pieces of one file have the same one
    show: Callable[[int], str]
    first: int = 0  # the lines that it covers, if it is part of a text file
    last: int = 0
    whole: Callable[[], str | None] = lambda: None  # its form that has all of those lines
    is_exact: bool = False  # a range or a definition: the program has said which lines it needs


class Meter:
    """Measures text against the result's three limits at once: bytes and lines count as so many characters."""

    def __init__(self, max_chars: int) -> None:
        self.limit = min(max_chars, MAX_BYTES)

    def cost(self, text: str) -> int:
        """With the line feed after it. The cost of joined texts is at most the sum of their costs."""
        if not text:
            return 0
        size, lines = len(text.encode("utf-8", "replace")) + 1, text.count("\n") + 1
        return max(len(text) + 1, -(-size * self.limit // MAX_BYTES), -(-lines * self.limit // MAX_LINES))

    def fitting(self, rows: Iterable[str], room: int) -> list[str]:
        """As many of the first rows as fit."""
        kept = []
        for row in rows:
            if (room := room - self.cost(row or " ")) < 0:
                break
            kept.append(row)
        return kept

    def first_fit(self, forms: Iterable[str], room: int) -> str | None:
        return next((form for form in forms if self.cost(form) <= room), None)

    def room(self, spent: int, others: int, is_last: bool) -> int:
        """What is left when earlier calls have `spent` so much, and the program has printed `others` besides."""
        usable = int(self.limit * (1 - _MARGIN))
        if others > usable:  # the report will cut in any case
            return int(self.limit * _TAIL) - spent
        digest = int(self.limit * _DIGEST)
        # What has been printed is likely to be that digest.
        return usable - spent - others - (0 if is_last else max(digest - others, digest // 3))


def lay_out(pieces: Sequence[Piece], meter: Meter, room: int, later: int) -> str:
    """The text of one call. It is empty if not even a line about what is left out fits.

    A call that `later` ones follow takes more than an equal share only to show all its targets whole, or for exact
    ones. Any line that is cut from those costs another turn, and the later calls may not use their shares.
    """
    share = room // (later + 1)
    most = room - later * min(share, _KEPT_FOR_OTHERS)
    headers = {piece.header: meter.cost(piece.header) + 1 for piece in pieces}
    # Pieces may repeat each other's lines, which are printed once.
    texts = meter.fitting((piece.show(meter.limit) for piece in pieces), 3 * most)
    if len(texts) == len(pieces) and meter.cost(text := _joined(pieces, texts)) <= most:
        return text
    exact = _exact_cost(pieces, headers, meter, room - later * 2 * _KEPT_FOR_OTHERS)
    room = min(room, max(share, exact, 2 * _USEFUL + _LEFT_OUT))
    kept, least = _kept(pieces, headers, meter, room)
    ending = ""
    if left_out := [piece.target[-80:] for piece in pieces[len(kept) :]]:
        forms = (
            render("view.left-out", count=f"{len(left_out):,}", targets=abbreviate_list(left_out, count))
            for count in (5, 3, 1)
        )
        ending = meter.first_fit(forms, min(room, _LEFT_OUT)) or ""
    room -= meter.cost(ending) + sum(headers[header] for header in {piece.header for piece in kept})
    return "\n".join(filter(None, (_joined(kept, _shared(kept, least, meter, room)), ending)))


def _exact_cost(pieces: Sequence[Piece], headers: dict[str, int], meter: Meter, most: int) -> int:
    """The room that the exact pieces need, up to `most`. There may be thousands, so the rest are not rendered."""
    total = 0
    for piece in pieces:
        if piece.is_exact and (total := total + meter.cost(piece.show(meter.limit)) + headers[piece.header]) >= most:
            break
    return min(total, most)


def _kept(
    pieces: Sequence[Piece], headers: dict[str, int], meter: Meter, room: int
) -> tuple[Sequence[Piece], list[int]]:
    """The first pieces, as many as can each say something of use, and the room that each needs for that."""
    least: list[int] = []
    totals, seen = [0], set()
    for piece in pieces:
        least.append(meter.cost(piece.show(_USEFUL)))
        totals.append(totals[-1] + least[-1] + (0 if piece.header in seen else headers[piece.header]))
        seen.add(piece.header)
        if totals[-1] > room:
            count = sum(total <= room - _LEFT_OUT for total in totals[1:])
            return pieces[:count], least[:count]
    return pieces, least


def _shared(pieces: Sequence[Piece], least: list[int], meter: Meter, room: int) -> list[str]:
    """Each piece's text. The smaller ones choose first, and are whole as long as the larger ones keep a little."""
    texts = [piece.show(meter.limit) for piece in pieces]
    gives_way = [bool(piece.last) and text != piece.whole() for piece, text in zip(pieces, texts, strict=True)]
    order = sorted(range(len(pieces)), key=lambda index: (gives_way[index], meter.cost(texts[index])))
    needed = sum(least)
    for done, index in enumerate(order):
        needed -= least[index]
        others = len(order) - done - 1
        share = room // (others + 1)
        if meter.cost(texts[index]) > room - max(needed, others * min(share // 3, _KEPT_FOR_OTHERS)):
            allowed = min(max(share, least[index]), room - needed)
            texts[index] = pieces[index].show(allowed)
            if meter.cost(texts[index]) > allowed:
                texts[index] = pieces[index].show(_USEFUL)
        room -= meter.cost(texts[index])
    return texts


def _joined(pieces: Sequence[Piece], texts: Sequence[str]) -> str:
    """Each file's header, and below it its pieces in the order of their lines, without those that another includes."""
    files: dict[str, list[tuple[Piece, str]]] = {}
    for piece, text in zip(pieces, texts, strict=True):
        files.setdefault(piece.header, []).append((piece, text))
    blocks = []
    for header, parts in files.items():
        rows, covered, label = [header], 0, ""
        for piece, text in sorted(parts, key=lambda part: (part[0].first, -part[0].last)):
            if not 0 < piece.last <= covered:
                top, _, below = text.partition("\n")
                if top.startswith("...") and top == label:  # a label is not repeated, and single lines need no gap
                    rows.append(f"...\n{below}" if "\n" in below else below)
                else:
                    rows.append(text if len(rows) > 1 else text.removeprefix("...\n"))
                label = top
                covered = max(covered, piece.last) if text == piece.whole() else covered
        blocks.append("\n".join(filter(None, rows)))
    return "\n\n".join(blocks)
