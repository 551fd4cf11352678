"""Lay out a graph in rows, from top to bottom, by the layered (Sugiyama) method.

1. Reverse the edges that close a cycle.
2. Put each node in a row below all that lead to it. Nodes take the even rows.
3. Give each edge a cell in every row that it crosses, so that it never runs through a node. The first of those cells
   is as wide as the edge's label.
4. Order each row to reduce crossings.
5. Move the cells sideways towards their neighbours, and straighten the edges.

`drawing` turns the result into shapes.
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
    """The graph has too many nodes and edges to lay out."""


@dataclass(eq=False)
class Cell:
    """A node, or the place where an edge crosses a row. `above` and `below` are the cells that it is joined to."""

    row: int
    width: float
    x: float = 0  # of its middle
    above: list["Cell"] = field(default_factory=list, repr=False)
    below: list["Cell"] = field(default_factory=list, repr=False)


@dataclass
class EdgePath:
    """The cells that one edge runs through."""

    edge: Edge
    cells: list[Cell]  # from the upper node to the lower one; for a loop on one node, that and the cell under it
    is_back: bool  # the edge points upwards, against the order of `cells`


def arrange(
    graph: Graph, node_widths: dict[str, float], label_widths: list[float]
) -> tuple[dict[str, Cell], list[EdgePath]]:
    """The cell of each node by its id, and the path of each edge. `label_widths` is in the order of the edges."""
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
        if bottom is not top:
            cells.append(bottom)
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
    """The edges that close a cycle, found by a depth-first search from the triggers."""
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
    """For each node, the length of the longest path to it."""
    uppers: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for upper, lower in ends:
        if upper != lower:
            uppers[lower].append(upper)
    ranks: dict[str, int] = {}
    for id in TopologicalSorter(uppers).static_order():
        ranks[id] = max((ranks[upper] + 1 for upper in uppers[id]), default=0)
    return ranks


def _rows(nodes: list[Cell]) -> list[list[Cell]]:
    """Group the cells into rows, and sort each row by its neighbours' mean position, which removes most crossings."""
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
    """Set each cell's `x`, by repeatedly moving it towards the mean of its neighbours."""
    for row in rows:
        _pack(row, [0] * len(row))
    for sweep in range(_SWEEPS * 4):
        for row in rows[::-1] if sweep % 2 else rows:
            _pack(row, [fmean(near.x for near in cell.above + cell.below or [cell]) for cell in row])


def _straighten(rows: list[list[Cell]], paths: list[EdgePath]) -> None:
    """Where there is space, make long edges vertical, and put a node under the nodes that lead to it."""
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
    """The least distance between the middles of two neighbours in a row."""
    return (one.width + other.width) / 2 + _GAP


def _pack(row: list[Cell], wanted_places: list[float]) -> None:
    """Put a row's cells as near to the wanted places as their order allows. Cells that would overlap move together."""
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
