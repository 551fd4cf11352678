"""Turn tokens into a syntax tree, with tree-sitter-bash as the grammar."""

import threading
from typing import TYPE_CHECKING

from cortex.bash.nodes import Block, Function, Node, Pipeline, Simple, Token, UnreadableError

if TYPE_CHECKING:
    import tree_sitter

_COMPOUND = ("subshell", "compound_statement", "if_statement", "while_statement", "for_statement", "case_statement")
_JOINERS = ("&&", "||", ";", "|", "|&")
_per_thread = threading.local()


def build(tokens: list[Token]) -> Node:
    """Bare chains and pipes are joined here, so that the commonest commands never load the grammar."""
    if len(tokens) == 1 and tokens[0].command:
        return tokens[0].command
    outline = []
    by_offset = {}
    offset = 0
    for token in _with_chains_joined(tokens):
        by_offset[offset] = token
        outline.append(token.outline)
        offset += len(token.outline) + 1
    if outline in (["c"], ["c", ";"], ["c", "&"]) and by_offset[0].command:
        return by_offset[0].command
    root = _parser().parse(" ".join(outline).encode()).root_node
    if root.has_error:
        raise UnreadableError("it is not valid bash")
    return Block(_statements(root, by_offset))


def _with_chains_joined(tokens: list[Token]) -> list[Token]:
    """Make one token of each run of simple commands that touches no compound command.

    That also keeps the grammar's work linear: it slows down sharply on very long pipelines.
    """
    joined: list[Token] = []
    at = 0
    while at < len(tokens):
        first = tokens[at].command
        at += 1
        if not first:
            joined.append(tokens[at - 1])
            continue
        follows_pipe = bool(joined) and joined[-1].outline in ("|", "|&")
        pipelines = [[first]]
        while at + 1 < len(tokens) and tokens[at].outline in _JOINERS and (command := tokens[at + 1].command):
            if tokens[at].outline in ("|", "|&"):
                pipelines[-1].append(command)
            elif follows_pipe:
                break
            else:
                pipelines.append([command])
            at += 2
        if len(pipelines) > 1 and at < len(tokens) and tokens[at].outline in ("|", "|&"):
            joined += (Token("c", Block([_piped(stages) for stages in pipelines[:-1]])), Token(";"))
            pipelines = pipelines[-1:]
        body = [_piped(stages) for stages in pipelines]
        joined.append(Token("c", body[0] if len(body) == 1 else Block(body)))
    return joined


def _piped(stages: list[Node]) -> Node:
    return stages[0] if len(stages) == 1 else Pipeline(stages)


def _parser() -> "tree_sitter.Parser":
    parser: tree_sitter.Parser | None = getattr(_per_thread, "parser", None)
    if parser is None:
        from tree_sitter import Language, Parser
        from tree_sitter_bash import language

        parser = _per_thread.parser = Parser(Language(language()))
    return parser


def _statements(parent: "tree_sitter.Node", tokens: dict[int, Token]) -> list[Node]:
    found: list[Node] = []
    pending = parent.named_children[::-1]
    while pending:
        node = pending.pop()
        kind, first = node.type, tokens.get(node.start_byte)
        if first is None:
            continue
        if kind == "command":
            if first.command is None or node.end_byte != node.start_byte + 1:
                raise UnreadableError("it is not valid bash")
            found.append(first.command)
        elif kind == "pipeline":
            found.append(Pipeline(_statements(node, tokens)))
        elif kind == "function_definition":
            found.append(Function(first.name, Block(_statements(node, tokens))))
        elif kind in _COMPOUND:
            closer = tokens[node.end_byte - {"if": 2, "wh": 4, "fo": 4, "ca": 4}.get(kind[:2], 1)]
            body = _statements(node, tokens)
            is_conditional = kind in ("if_statement", "case_statement")
            found.append(Block(body, closer.redirects, kind == "subshell", first.name, first.words, is_conditional))
        else:
            if kind == "case_item":
                found.append(Simple([], [":", *first.words], []))
            pending += node.named_children[::-1]
    return found
