"""Turn a workflow's graph into the boxes and curves of an SVG, which `templates/agent_parts.html` writes out.

Text is set in a fixed-width font, so its size can be computed here.
"""

import functools
import unicodedata
from itertools import accumulate, pairwise
from typing import NamedTuple

from cortex.agents.diagram import Edge, Graph, Node
from cortex.web.layout import Cell, EdgePath, TooLargeError, arrange

_MARGIN = 20
_COLUMN = 6.7  # pixels for a character at the size of details and labels
_STEP_WIDTH, _STEP_HEIGHT, _PILL_HEIGHT = 212, 52, 32
_LABEL_HEIGHT, _BEND = 20, 22
_PILLS = ("trigger", "chain")


class Box(NamedTuple):
    """A node's rectangle, by its top left corner. A pill is the small, round box of a trigger, a chain or the end."""

    node: Node
    x: float
    y: float
    width: float
    height: float
    title: str
    detail: str
    is_pill: bool


class Line(NamedTuple):
    """An edge's SVG path, and its label."""

    edge: Edge
    path: str
    label: str
    x: float  # the middle of the label
    y: float
    width: float


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    lines: list[Line]


def draw(graph: Graph) -> Drawing | None:
    """Lay out and measure a graph. Returns None if it is too large to be readable."""
    return _drawn(tuple(graph.nodes), tuple(graph.edges))


@functools.lru_cache(64)  # a live page asks for the same drawing every second
def _drawn(nodes: tuple[Node, ...], edges: tuple[Edge, ...]) -> Drawing | None:
    graph = Graph(list(nodes), list(edges))
    widths = {node.id: _width(_title(node)) + 34 if _is_pill(node) else _STEP_WIDTH for node in graph.nodes}
    labels = [_fitted(edge.label, 32) for edge in graph.edges]
    try:
        cells, paths = arrange(graph, widths, [_width(label) + 14 if label else 0 for label in labels])
    except TooLargeError:
        return None
    every = {*cells.values(), *(cell for path in paths for cell in path.cells)}
    heights = {cells[node.id]: _PILL_HEIGHT if _is_pill(node) else _STEP_HEIGHT for node in graph.nodes}
    rows = [0] * (max(cell.row for cell in every) + 1)
    for cell in every:
        cell.x = round(cell.x + _MARGIN, 1)
        rows[cell.row] = max(rows[cell.row], heights.get(cell, _LABEL_HEIGHT if cell.width else 0))
    tops = list(accumulate((height + _BEND for height in rows), initial=_MARGIN))
    spans = [(top, top + height) for top, height in zip(tops, rows, strict=False)]
    boxes = [_box(node, cells[node.id], heights[cells[node.id]], spans) for node in graph.nodes]
    lines = [
        Line(path.edge, _svg_path(path, spans, heights), label, cell.x, sum(spans[cell.row]) / 2, cell.width)
        for path, label in zip(paths, labels, strict=True)
        for cell in path.cells[1:2]
    ]
    return Drawing(round(max(cell.x + cell.width / 2 for cell in every) + _MARGIN), tops[-1], boxes, lines)


def _box(node: Node, cell: Cell, height: int, spans: list[tuple[int, int]]) -> Box:
    x, y = round(cell.x - cell.width / 2, 1), (sum(spans[cell.row]) - height) / 2
    return Box(node, x, y, cell.width, height, _title(node), _fitted(node.detail, 27), _is_pill(node))


def _svg_path(path: EdgePath, spans: list[tuple[int, int]], heights: dict[Cell, int]) -> str:
    """An edge as SVG path data: straight through each row that has content, and curved between rows.

    `spans` has the top and the bottom of each row.
    """
    first, second, last = path.cells[0], path.cells[1], path.cells[-1]
    start = (_port(first, second, first.below), (sum(spans[first.row]) + heights[first]) / 2)
    if last is second:
        (x, y), low = start, sum(spans[second.row]) / 2
        return f"M{x - 6},{y} C{second.x - 30},{low + 6} {second.x + 30},{low + 6} {x + 6},{y}"
    end = (_port(last, path.cells[-2], last.above), (sum(spans[last.row]) - heights[last]) / 2)
    points = [start, (start[0], spans[first.row][1])]
    points += [(cell.x, y) for cell in path.cells[1:-1] if len(set(spans[cell.row])) > 1 for y in spans[cell.row]]
    points += [(end[0], spans[last.row][0] - 5), end]
    if path.is_back:
        points[1] = (start[0], spans[first.row][1] + 6)
        points.reverse()
    curves = (f"C{x},{(y + y2) / 2} {x2},{(y + y2) / 2} {x2},{y2}" for (x, y), (x2, y2) in pairwise(points))
    return "M{},{} ".format(*points[0]) + " ".join(curves)


def _port(cell: Cell, towards: Cell, neighbours: list[Cell]) -> float:
    """The x at which an edge meets a node: as straight as possible, and clear of the node's other edges."""
    ordered = sorted(neighbours, key=lambda neighbour: neighbour.x)
    reach = cell.width / 2 - 22
    apart = min(16, 2 * reach / len(ordered))
    port = cell.x - reach - apart
    for at, neighbour in enumerate(ordered[: ordered.index(towards) + 1]):
        port = min(max(neighbour.x, port + apart), cell.x + reach - apart * (len(ordered) - 1 - at))
    return round(port, 1)


def _is_pill(node: Node) -> bool:
    return node.kind in _PILLS or not node.step


def _title(node: Node) -> str:
    if _is_pill(node):
        return _fitted(f"{node.label} {node.detail}".strip(), 28)
    return _fitted(node.label, 17)


def _width(text: str) -> float:
    return round(sum(map(_columns, text)) * _COLUMN, 1)


def _fitted(text: str, columns: int) -> str:
    """Cut a text to a number of columns, with an ellipsis."""
    used = list(accumulate(map(_columns, text[: columns + 1])))
    return text if not used or used[-1] <= columns else text[: sum(count < columns for count in used)] + "…"


def _columns(char: str) -> int:
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
