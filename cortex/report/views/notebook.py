"""A Jupyter notebook as `view` shows it: its cells, with short text outputs and no blobs."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from cortex.report.views.budget import Meter, Piece
from cortex.report.views.source import counted, legible_lines
from cortex_prompts import render
from cortex_sdk.checks.scanning import ESCAPE

Cell = tuple[str, list[str], list[str]]  # its type, and the lines of its source and of its outputs

_ALL = 1 << 30
_OUTPUT_LINES = 40
_OUTPUT_WIDTH = 200
_BLOB = re.compile(r"(?<=;base64,)[\w+/=%-]{40,}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def cells_of(text: str) -> list[Cell] | None:
    """For a parser process. None if the text is not a notebook of format 4."""
    try:
        return [
            (str(cell["cell_type"])[:20], _lines(cell.get("source")), _outputs(cell.get("outputs") or []))
            for cell in json.loads(text)["cells"]
        ]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None


def _lines(value: str | list[str] | None) -> list[str]:
    text = _BLOB.sub("...", _SURROGATE.sub("\ufffd", "".join(value or ""))).replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _outputs(outputs: list[dict[str, Any]]) -> list[str]:
    lines: list[str] = []
    for output in outputs:
        data = output.get("data") or {}
        if "ename" in output:
            lines += _lines(f"{output['ename']}: {output.get('evalue', '')}")
        lines += _lines(output.get("text") or data.get("text/plain"))
        lines += (f"[{kind}]" for kind in data if kind.startswith("image/") or "text/plain" not in data)
    # A progress bar redraws its line after each carriage return.
    return [re.sub(ESCAPE, "", line.rstrip("\r").rpartition("\r")[2]) for line in lines]


class Notebook:
    def __init__(self, name: str, cells: Sequence[Cell], mask: Callable[[str], str], meter: Meter) -> None:
        self._name, self._cells, self._mask, self._meter = name, cells, mask, meter
        self._legible = cache(self._masked)

    def piece(self, first: int = 0, last: int = _ALL) -> Piece:
        """Of those cells. Raises IndexError if there is no first one."""
        count = len(self._cells)
        if first and first >= count:
            raise IndexError(render("view.no-cell", name=self._name, cell=first, count=counted(count, "cell")))
        numbers = range(first, min(last + 1, count))
        target = self._name if last == _ALL else f"{self._name}::{first}-{last}"
        header = f"{self._name} (notebook, {counted(count, 'cell')})"
        return Piece(target, header, cache(lambda room: self._show(numbers, room)))

    def _show(self, numbers: range, room: int) -> str:
        most = _OUTPUT_LINES if len(numbers) == 1 else 8
        for output_lines in (most, 3, 1):
            if len(cells := self._fitting(numbers, _ALL, output_lines, room)) == len(numbers):
                return "\n".join(cells)
        first, last = numbers[0], numbers[-1]
        if first == last:
            return self._start_of_cell(first, room)
        if len(numbers) == len(self._cells):
            hint = render("view.cells-shortened", name=self._name, first=first, last=min(first + 5, last))
            for lines in (20, 10, 5, 2, 1):
                cells = self._fitting(numbers, lines, int(lines > 2), room - self._meter.cost(hint))
                if len(cells) == len(numbers):
                    return "\n".join((hint, *cells))
        room -= self._meter.cost(render("view.continued", target=f"{self._name}::{last}-{last}"))
        cells = self._fitting(numbers, _ALL, 3, room) or [self._start_of_cell(first, room)]
        return "\n".join((*cells, render("view.continued", target=f"{self._name}::{first + len(cells)}-{last}")))

    def _start_of_cell(self, number: int, room: int) -> str:
        kind, source, _ = self._legible(number)
        longest = render("view.cell-cut", count=len(source), name=self._name, cell=number)
        rows = self._meter.fitting((f"[cell {number}: {kind}]", *source), room - self._meter.cost(longest))
        if len(rows) < 2:
            return render("view.no-room", target=f"{self._name}::{number}")
        rest = render("view.cell-cut", count=len(source) - len(rows) + 1, name=self._name, cell=number)
        return "\n".join((*rows, rest))

    def _fitting(self, numbers: range, source_lines: int, output_lines: int, room: int) -> list[str]:
        """As many of the cells as fit, each with at most so many lines."""
        cells = ("\n".join(self._rows(number, source_lines, output_lines)) for number in numbers)
        return self._meter.fitting(cells, room)

    def _rows(self, number: int, source_lines: int, output_lines: int) -> Iterator[str]:
        kind, source, output = self._legible(number)
        yield f"[cell {number}: {kind}]"
        yield from source[:source_lines]
        if len(source) > source_lines:
            yield f"[... {counted(len(source) - source_lines, 'more line')}]"
        if output and output_lines:
            total = len(self._cells[number][2])
            start = output[: output_lines // 2] if total > output_lines else []
            end = output[len(start) - output_lines :]
            gap = [f"... {counted(total - output_lines, 'line')} ..."] * (total > output_lines)
            yield "[output]"
            yield from (line[:_OUTPUT_WIDTH] + "..." * (len(line) > _OUTPUT_WIDTH) for line in (*start, *gap, *end))

    def _masked(self, number: int) -> Cell:
        kind, source, output = self._cells[number]
        if len(output) > 2 * _OUTPUT_LINES:
            output = output[:_OUTPUT_LINES] + output[-_OUTPUT_LINES:]
        return kind, legible_lines(source, self._mask), legible_lines(output, self._mask)
