"""Place a graph's nodes in rows, top to bottom, and find a way for each edge between them.

Nodes take the even rows. An edge gets a cell of its own in each row that it crosses, so it never runs through a node,
and the first of those cells is as wide as its label.
"""

import math
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import chain, pairwise
from statistics import fmean

from cortex.agents.diagram import Edge, Graph

_GAP = 18
_SWEEPS = 8
_MAX_CELLS = 5000


class TooLargeError(Exception):
    pass


@dataclass(eq=False)
class Cell:
    row: int
    width: float
    x: float = 0  # of its middle
    above: list["Cell"] = field(default_factory=list, repr=False)
    below: list["Cell"] = field(default_factory=list, repr=False)


@dataclass
class EdgePath:
    edge: Edge
    cells: list[Cell]  # from the upper node to the lower one; for a loop on one node, that and the cell under it
    is_back: bool


def arrange(
    graph: Graph, node_widths: dict[str, float], label_widths: list[float]
) -> tuple[dict[str, Cell], list[EdgePath]]:
    if len(graph.nodes) + len(graph.edges) > _MAX_CELLS:
        raise TooLargeError
    back = _back_edges(graph)
    ends = [(edge.target, edge.source) if edge in back else (edge.source, edge.target) for edge in graph.edges]
    ranks = _ranks(graph, ends)
    if sum(ranks[lower] - ranks[upper] for upper, lower in ends) * 2 > _MAX_CELLS:
        raise TooLargeError
    nodes = {id: Cell(rank * 2, node_widths[id]) for id, rank in ranks.items()}
    paths = []
    for edge, (upper, lower), width in zip(graph.edges, ends, label_widths, strict=True):
        top, bottom = nodes[upper], nodes[lower]
        cells = [top, Cell(top.row + 1, width), *(Cell(row, 0) for row in range(top.row + 2, bottom.row))]
        cells += [bottom] * (bottom is not top)
        for one, other in pairwise(cells):
            one.below.append(other)
            other.above.append(one)
        paths.append(EdgePath(edge, cells, edge in back))
    rows = _rows([nodes[node.id] for node in graph.nodes])
    _spread(rows)
    _straighten(rows, paths)
    left = min(cell.x - cell.width / 2 for row in rows for cell in row)
    for cell in chain(*rows):
        cell.x -= left
    return nodes, paths


def _back_edges(graph: Graph) -> set[Edge]:
    """Those that close a cycle, in a walk from the triggers."""
    leaving: dict[str, list[Edge]] = {node.id: [] for node in graph.nodes}
    for edge in graph.edges:
        leaving[edge.source].append(edge)
    back, seen = set(), set()
    for start in leaving:
        path = {} if start in seen else {start: iter(leaving[start])}
        while path:
            seen.add(last := next(reversed(path)))
            if (onward := next(path[last], None)) is None:
                del path[last]
            elif onward.target in path:
                back.add(onward)
            elif onward.target not in seen:
                path[onward.target] = iter(leaving[onward.target])
    return back


def _ranks(graph: Graph, ends: list[tuple[str, str]]) -> dict[str, int]:
    uppers: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for upper, lower in ends:
        uppers[lower] += [upper] * (upper != lower)
    ranks: dict[str, int] = {}
    for id in TopologicalSorter(uppers).static_order():
        ranks[id] = max((ranks[upper] + 1 for upper in uppers[id]), default=0)
    return ranks


def _rows(nodes: list[Cell]) -> list[list[Cell]]:
    """Each cell sorts by where its neighbours are, which undoes most crossings."""
    rows = [[cell for cell in nodes if not cell.above]]
    while row := list(dict.fromkeys(lower for cell in rows[-1] for lower in cell.below)):
        rows.append(row)
    for sweep in range(_SWEEPS + 1):
        for settled, row in pairwise(rows[::-1] if sweep % 2 else rows):
            positions = {cell: (at + 0.5) / len(cells) for cells in (settled, row) for at, cell in enumerate(cells)}
            near = {cell: (cell.below if sweep % 2 else cell.above) or [cell] for cell in row}
            row.sort(key={cell: fmean(positions[other] for other in near[cell]) for cell in row}.__getitem__)
    return rows


def _spread(rows: list[list[Cell]]) -> None:
    for row in rows:
        _pack(row, [0] * len(row))
    for sweep in range(_SWEEPS * 4):
        for row in rows[::-1] if sweep % 2 else rows:
            _pack(row, [fmean(near.x for near in cell.above + cell.below or [cell]) for cell in row])


def _straighten(rows: list[list[Cell]], paths: list[EdgePath]) -> None:
    """Where there is room, a long edge keeps to one lane, and a node stands under the one before it."""
    positions = {cell: at for row in rows for at, cell in enumerate(row)}

    def align(cells: list[Cell], wanted: float) -> None:
        least, most = -math.inf, math.inf
        for cell in cells:
            row, at = rows[cell.row], positions[cell]
            if at > 0:
                least = max(least, row[at - 1].x + _distance(row[at - 1], cell))
            if at + 1 < len(row):
                most = min(most, row[at + 1].x - _distance(cell, row[at + 1]))
        for cell in cells if least <= most else ():
            cell.x = min(max(wanted, least), most)

    short = sorted((path.cells for path in paths if len(path.cells) == 3), key=lambda cells: cells[0].row)
    uppers: dict[Cell, list[Cell]] = {}
    for cells in short:
        uppers.setdefault(cells[2], []).append(cells[0])
    for _ in range(3):
        for path in sorted(paths, key=lambda path: -len(path.cells)):
            if len(path.cells) > 3:
                align(path.cells[1:-1], path.cells[0].x)
        for top, middle, bottom in short:
            align([bottom], fmean(upper.x for upper in uppers[bottom]))
            align([middle], fmean((top.x, bottom.x)))


def _distance(one: Cell, other: Cell) -> float:
    return (one.width + other.width) / 2 + _GAP


def _pack(row: list[Cell], wanted_places: list[float]) -> None:
    """As near to the wished places as order and widths allow: cells that would overlap move as one block."""
    offsets = [0.0]
    for one, other in pairwise(row):
        offsets.append(offsets[-1] + _distance(one, other))
    blocks: list[list[float]] = []
    for wanted, offset in zip(wanted_places, offsets, strict=True):
        blocks.append([wanted - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [start for block in blocks for start in [fmean(block)] * len(block)]
    for cell, start, offset in zip(row, starts, offsets, strict=True):
        cell.x = start + offset
