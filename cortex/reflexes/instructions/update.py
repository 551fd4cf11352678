"""Bring `abide.yaml` up to date with the instruction files, and leave the rest of its text as it is.

A compiled clause has the `source` file, and its sentence as the `description`. It stays, with any edits of the user's,
for as long as that sentence does.
"""

from typing import Any, NamedTuple

import msgspec
import yaml

from cortex.reflexes import abide
from cortex.reflexes.instructions.activities import Conditions
from cortex.reflexes.instructions.sentences import Instruction
from cortex.types import CortexError
from cortex_sdk.text import UTF8, detect, line_end


class Update(NamedTuple):
    content: bytes  # the whole new file
    added: list[tuple[str, Instruction]]  # each with the name of its file
    kept: list[tuple[str, Instruction]]  # those that the agreement covers already
    removed: list[str]  # the sentences that are in no instruction file any more


def plan(content: bytes, documents: dict[str, list[Instruction]], root: str) -> Update:
    """Raises CortexError if the file cannot be read or edited."""
    encoding = detect(content) or UTF8
    try:
        text, clauses = encoding.exact(content), abide.parse(content, root).clauses
        items = (yaml.safe_load(text) or {}).get("rules") or []
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise CortexError(f"{abide.FILE} cannot be updated: {' '.join(str(error).split())}") from None
    compiled = [(name, one) for name, found in documents.items() for one in found if one.clauses]
    sentences = {one.text for _, one in compiled}
    stale = {
        at: str(item.get("description"))
        for at, item in enumerate(items)
        if isinstance(item, dict) and item.get("source") and str(item.get("description")) not in sentences
    }
    staying = [clause for clause in clauses if not clause.source or clause.description in sentences]
    known, described = list(map(_meaning, staying)), {clause.description for clause in staying if clause.source}
    update = Update(content, [], [], list(dict.fromkeys(stale.values())))
    new: list[Conditions] = []
    for name, one in compiled:
        count = len(new)
        for clause in one.clauses if one.text not in described else ():
            if (meaning := _meaning(msgspec.convert(clause, abide.Clause))) not in known:
                known.append(meaning)
                new.append({"description": one.text, "source": name, **_shortened(clause)})
        (update.added if len(new) > count else update.kept).append((name, one))
    if new or stale:
        edited = _edited(text.replace("\r\n", "\n"), set(stale), new)
        expected = [*(item for at, item in enumerate(items) if at not in stale), *new]
        if not _holds(edited, expected):
            raise CortexError(f"{abide.FILE} cannot be updated in its present layout; write `rules` as a plain list")
        content = encoding.mark + encoding.encode(edited.replace("\n", line_end(text)))
    return update._replace(content=content)


def _shortened(clause: Conditions) -> Conditions:
    """A clause as a person would write it, with no lists of one item."""
    return {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in clause.items()}


def _meaning(clause: abide.Clause) -> dict[str, object]:
    """What a clause does, in a form that is the same however it is written."""
    fields = msgspec.structs.asdict(clause)
    return {
        key: {value} if isinstance(value, str) else set(value) if isinstance(value, list) else value
        for key, value in fields.items()
        if key not in ("description", "source", "id", "name")
    }


def _holds(text: str, rules: list[Any]) -> bool:
    try:
        return bool((yaml.safe_load(text)["rules"] or []) == rules)
    except yaml.YAMLError:
        return False


def _edited(text: str, removed: set[int], new: list[Conditions]) -> str:
    """Splice the text at the parser's positions. A library that rewrites the file would move or drop comments."""
    text += "" if text.endswith("\n") or not text else "\n"
    if not isinstance(document := yaml.compose(text, yaml.SafeLoader), yaml.MappingNode):
        return f"{text}rules:\n{_block(new, 2)}"
    rules = next(value for key, value in document.value if key.value == "rules")
    start, end = rules.start_mark.index, rules.end_mark.index
    items = rules.value if isinstance(rules, yaml.SequenceNode) else []
    if not items and not document.flow_style:
        rest = text.index("\n", end) + 1
        return f"{text[:start].rstrip(' ')}{text[end:rest]}{_block(new, 2)}{text[rest:]}"
    if document.flow_style or rules.flow_style:
        written = [text[item.start_mark.index : item.end_mark.index] for item in items]
        if text[start:end].count("#") > "".join(written).count("#"):
            return text  # the comments between the items would be lost
        parts = [part for at, part in enumerate(written) if at not in removed]
        parts += (yaml.safe_dump(one, default_flow_style=True, sort_keys=False, width=1 << 20).strip() for one in new)
        return f"{text[:start]}[{', '.join(parts)}]{text[end:]}"
    spans = [(text.rfind("\n", 0, item.start_mark.index) + 1, text.index("\n", _end(item) - 1) + 1) for item in items]
    text = text[: spans[-1][1]] + _block(new, rules.start_mark.column) + text[spans[-1][1] :]
    for at in sorted(removed, reverse=True):
        text = text[: spans[at][0]] + text[spans[at][1] :]
    return text


def _end(node: yaml.Node) -> int:
    """Where a node's last value ends. A block's own end lies after the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _block(clauses: list[Conditions], indent: int) -> str:
    lines = []
    for clause in clauses:
        for at, (key, value) in enumerate(clause.items()):
            written = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=1 << 20).strip()[1:-1]
            lines.append(f"{' ' * indent}{' ' if at else '-'} {key}: {written}\n")
    return "".join(lines)
