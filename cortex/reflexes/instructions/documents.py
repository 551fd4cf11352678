"""Find a project's instruction files, and split their Markdown into passages."""

import os
import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from cortex.config.zones import inside
from cortex.reflexes.instructions.sentences import Instruction, Passage, instructions
from cortex.types import CortexError
from cortex_sdk.text import decode

NAMES = (
    *("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"),
    *(".cursorrules", ".windsurfrules", ".clinerules"),
)
_MAX_BYTES = 1 << 20
_EXCEPTION = r"(?i)\W*(?:(?:the )?(?:only |one )?(?:except|unless)|only (?:run|use|edit) .* (?:if|when) )"
# Front matter, comments and examples in tags. Other tags on a line of their own only group the text.
_NOT_PROSE = r"(?sm)\A---\n.*?\n---$|<!--.*?(?:-->|\Z)|^<([\w-]*example[\w-]*)>.*?(?:</\1>|\Z)|^</?[\w-]+>[ \t]*$"


def read(root: str) -> dict[str, list[Instruction]]:
    """The instructions in each file that there is, and in those that it imports with `@path`. Raises CortexError."""
    found: dict[str, list[Instruction]] = {}
    names, seen = list(NAMES), set()
    for name in names:
        path = os.path.realpath(os.path.join(root, name))
        if path in seen or not os.path.isfile(path) or not (name in NAMES or inside(path, root)):
            continue
        seen.add(path)
        found[name] = []
        for passage in passages(_text(path, name)):
            found[name] += instructions(passage, root)
            imports = re.findall(r"(?m)^@([\w./-]+\.md)$", passage.text)
            names += (os.path.normpath(os.path.join(os.path.dirname(name), one)) for one in imports)
    return found


def _text(path: str, name: str) -> str:
    if os.path.getsize(path) > _MAX_BYTES:
        raise CortexError(f"{name} is over {_MAX_BYTES >> 20} MiB, which is too large for instructions")
    with open(path, "rb") as file:
        try:
            return decode(file.read(), name)
        except ValueError:
            raise CortexError(f"{name} is not text") from None


def passages(markdown: str) -> Iterator[Passage]:
    """The paragraphs, items, headings and table rows of a document. Blocks of code are left out."""
    text = re.sub(r"\r\n?", "\n", markdown.removeprefix("\ufeff"))
    text = re.sub(_NOT_PROSE, lambda found: "\n" * found[0].count("\n"), text)
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
    nodes = SyntaxTreeNode(parser.parse(re.sub(r"(?m)^([ \t]*)• ", r"\1- ", text))).children
    headings: dict[str, str] = {}  # by tag, such as `h2`
    start = 0
    for at, node in enumerate([*nodes, None]):
        if node is None or node.type == "heading":
            yield from _walk(nodes[start:at], tuple(headings.values()), is_item=False)
        if node and node.type == "heading":
            headings = {tag: text for tag, text in headings.items() if tag < node.tag}
            if re.match(
                r"(?i)\W*(?:\w+: )?(?:never|do not|don't|always|use) (?:\S+ \S|`|\w*(?:pm|yarn)\b)",
                title := _content(node),
            ):
                yield Passage(title, _line(node), tuple(headings.values()))
            headings[node.tag], start = title, at + 1


def _walk(nodes: Sequence[SyntaxTreeNode], above: tuple[str, ...], *, is_item: bool) -> Iterator[Passage]:
    introduction: tuple[str, ...] = ()
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        if node.type == "paragraph":
            text, has_list = _content(node), following is not None and following.type.endswith("_list")
            below = tuple(map(_content, following.children if has_list else [following])) if following else ()
            yield Passage(text, _line(node), above + introduction, below, is_item and node is nodes[0])
            last = re.split(r"(?<=[.!?])\s+|\n(?=\W*[A-Z])", text)[-1]
            is_label = bool(re.search(r":\W*$|^\W*\*\*.*\*\*$", last))
            introduction = (last,) if is_label or (has_list and (is_item or last[-1:] not in ".!")) else ()
        elif node.type.endswith("_list"):
            for item, after in zip(node.children, [*node.children[1:], following], strict=True):
                for passage in _walk(item.children, above + introduction, is_item=True):
                    # Among items, only a plain exception refers to the one before.
                    is_exception = after and re.match(_EXCEPTION, _content(after))
                    yield passage._replace(below=(*passage.below, "except")) if is_exception else passage
            introduction = ()
        elif node.type == "table":
            # A cell depends on its row and its column, so it is listed and never compiled.
            for row in (inner for inner in node.walk() if inner.type == "tr"):
                yield Passage(" | ".join(map(_content, row.children)), _line(row), below=("except",))
        elif node.type == "blockquote":
            yield from _walk(node.children, above + introduction, is_item=False)
        else:
            introduction = ()


def _content(node: SyntaxTreeNode) -> str:
    """The first text in a node."""
    return next((inner.content for inner in node.walk() if inner.type == "inline"), "")


def _line(node: SyntaxTreeNode) -> int:
    return node.map[0] + 1 if node.map else 1
