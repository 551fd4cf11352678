import re
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from cortex.agents.diagram import Edge, Graph, Node
from cortex.web.drawing import draw


def graph_of(count, edges):
    return Graph([Node(str(at), "shell", f"step{at}", "", f"step{at}") for at in range(count)], edges)


ENDS = st.integers(0, 6).map(str)


@given(st.lists(st.builds(Edge, ENDS, ENDS, st.text("a長 ", max_size=40)), max_size=14))
def test_nothing_overlaps_and_each_edge_joins_its_nodes(edges):
    drawing = draw(graph_of(7, edges))
    boxes = {box.node.id: (box.x, box.y, box.x + box.width, box.y + box.height) for box in drawing.boxes}
    labels = [(e.x - e.width / 2, e.y - 10, e.x + e.width / 2, e.y + 10) for e in drawing.lines if e.label]
    shapes = [*boxes.values(), *labels]
    assert all(0 < left < right < drawing.width and 0 < top < low < drawing.height for left, top, right, low in shapes)
    for one, other in combinations(shapes, 2):
        assert one[2] <= other[0] or other[2] <= one[0] or one[3] <= other[1] or other[3] <= one[1]
    assert [line.edge for line in drawing.lines] == edges
    for line in drawing.lines:
        points = [tuple(map(float, pair)) for pair in re.findall(r"([\d.]+),([\d.]+)", line.path)]
        for (x, y), node in ((points[0], line.edge.source), (points[-1], line.edge.target)):
            left, top, right, bottom = boxes[node]
            assert left <= x <= right and y in (top, bottom)


def test_a_long_chain_is_drawn_and_a_graph_with_too_many_edges_is_not():
    chain = [Edge(str(at), str(at + 1)) for at in range(1199)]
    assert len(draw(graph_of(1200, chain)).boxes) == 1200
    assert draw(graph_of(1200, chain + [Edge(str(at), "1199") for at in range(1199)])) is None
