"""Ways to read ast-grep's nodes that outlines, patterns and references share."""

from collections.abc import Collection, Iterator

from ast_grep_py import SgNode


def span(node: SgNode) -> tuple[int, int]:
    extent = node.range()
    return extent.start.index, extent.end.index


def start_of(node: SgNode) -> int:
    return node.range().start.index


def parent_if(node: SgNode, kinds: Collection[str]) -> SgNode:
    """The outermost of the node's unbroken line of ancestors of these kinds, or else the node."""
    while (parent := node.parent()) and parent.kind() in kinds:
        node = parent
    return node


def child_of(node: SgNode, kinds: Collection[str]) -> SgNode | None:
    return next((child for child in node.named_children() if child.kind() in kinds), None)


def descendants(root: SgNode) -> Iterator[SgNode]:
    """In source order, from the root itself."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children())
