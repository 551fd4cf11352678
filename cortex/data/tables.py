"""CSV and TSV as a list of dicts. Cells stay text, and whatever is left out gets a note."""

import contextlib
import csv
import io
import re
from collections import Counter
from itertools import zip_longest

from cortex.data.limits import Malformed
from cortex.data.names import distinct
from cortex_prompts import abbreviate_list, render

Row = tuple[int, list[str]]  # its first line's number, and its cells

_DECLARED = re.compile(r'(?i)"?sep=(.)"?[,;\t]*(?=[\r\n])')  # Excel's first line
_DELIMITERS = ",;\t|"
_SAMPLE = 64 << 10
_MAX_TITLE_ROWS = 10
_MAX_CELLS = 10_000_000


def load(text: str, notes: list[str], usual_delimiter: str = ",") -> list[dict[str, str | None]]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    if declared := _DECLARED.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(usual_delimiter + _DELIMITERS, key=lambda one: _fit(text[:_SAMPLE], one, usual_delimiter))
    rows = _rows(text, delimiter)
    if titles := _title_rows(rows):
        shown = " / ".join("".join(cells) for _, cells in rows[:titles])[:200]
        notes.append(render("data.title_rows", line=rows[titles][0], text=repr(shown)))
    if not (rows := _without_empty_end(rows[titles:])):
        return []
    (_, header), *records = rows
    width = max(len(cells) for _, cells in rows)
    if width * len(rows) > _MAX_CELLS:
        raise Malformed(render("data.too_many_cells", limit=f"{_MAX_CELLS:,}"))
    if ragged := [line for line, cells in records if len(cells) != len(header)]:
        notes.append(render("data.ragged", count=len(ragged), line=ragged[0], columns=len(header)))
    names = distinct([name.strip() for name in header] + [""] * (width - len(header)))
    if renamed := [new for new, old in zip(names, header, strict=False) if new != old.strip()]:
        notes.append(render("data.renamed_columns", names=abbreviate_list(renamed, 5)))
    return [dict(zip_longest(names[: max(len(header), len(cells))], cells)) for _, cells in records]


def _fit(sample: str, delimiter: str, usual: str) -> tuple[int, bool, int]:
    """How well a delimiter fits: first by how many rows it splits as it does the header."""
    rows = list(enumerate(filter(any, csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter))))
    widths = [len(cells) for _, cells in rows[_title_rows(rows) :]]
    if not widths or widths[0] < 2:
        return 0, delimiter == usual, 0
    return widths.count(widths[0]), widths[0] > 2 or delimiter != ",", widths[0]  # a lone comma may be a decimal one


def _rows(text: str, delimiter: str) -> list[Row]:
    """The rows that are not blank."""
    is_spaced = delimiter != "\t" and bool(re.match(rf"[^\r\n]*?{re.escape(delimiter)} ", text))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    rows, line = [], 1
    with contextlib.suppress(StopIteration):
        while True:
            try:
                rows.append((line, next(reader)))
            except csv.Error as error:
                if delimiter != "\t":
                    raise Malformed(render("data.bad_quote", problem=error), line) from None
                # Many programs write TSV without quoting, so a quote is then just a character.
                plain = csv.reader(io.StringIO(text, newline=""), delimiter="\t", quoting=csv.QUOTE_NONE)
                rows = list(enumerate(plain, 1))
                break
            line = reader.line_num + 1
    # In a table of one column, `""` is a row with an empty cell.
    return [(line, cells) for line, cells in rows if "".join(cells).strip() or cells == [""]]


def _without_empty_end(rows: list[Row]) -> list[Row]:
    """Drop the last columns if they have no name and no value, as when each line ends with a delimiter."""
    width = 1
    for _, cells in rows:
        width = next((count for count in range(len(cells), width, -1) if cells[count - 1].strip()), width)
    return [(line, cells[:width]) for line, cells in rows]


def _title_rows(rows: list[Row]) -> int:
    """How many rows lie above the header: those with only a first cell, over a table that is wider."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows[:200]]
    usual = Counter(filled[1:]).most_common(1)[0][0] if filled[1:] else 0
    for index, count in enumerate(filled[: _MAX_TITLE_ROWS + 1]):
        if count > 1 or not rows[index][1][0].strip():
            # Without a gap or a third column, a short first row is more likely a header over ragged rows.
            has_gap = index > 0 and rows[index][0] > rows[index - 1][0] + 1
            return index if count >= usual > 1 and (usual > 2 or has_gap) and index + 1 < len(rows) else 0
    return 0
