"""Judge the operations that are not commands."""

from collections.abc import Iterator

from cortex.reflexes.paths import PathJudge
from cortex.reflexes.rule import Finding, Rule
from cortex.reflexes.rules import files as rules
from cortex.types import Operation
from cortex.util.files import peek
from cortex.util.masking import has_mask
from cortex.util.secrets import is_secret

_LARGEST_COMPARED = 16 << 20


def file_findings(op: Operation, judge: PathJudge) -> list[Finding]:
    if op.kind == "tool":
        return [Finding(rules.DESTRUCTIVE_TOOL, op.tool)] if op.destructive else []
    if op.kind == "read" and not (op.recursive or op.spelled or any(map(is_secret, op.paths))):
        return []
    spelled = op.spelled if len(op.spelled) == len(op.paths) else op.paths
    pairs = zip(op.paths, spelled, strict=True)
    if op.kind == "read" and not op.recursive:
        # The bulk of all paths come this way, so the ones that need no closer look are dropped first.
        suspects = [(path, name) for path, name in pairs if is_secret(path) or (name != path and is_secret(name))]
        return [Finding(rule, judge.zones.short(pair[0])) for pair in suspects for rule in judge.reading(*pair)]
    return [
        Finding(rule, judge.zones.short(path))
        for at, (path, name) in enumerate(pairs)
        for rule in _rules(op, judge, path, name, is_source=at == 0)
    ]


def _rules(op: Operation, judge: PathJudge, path: str, spelled: str, *, is_source: bool) -> Iterator[Rule]:
    match op.kind:
        case "read" | "search":
            yield from judge.reading(path, spelled, whole_directory=True)
        case "delete":
            yield from judge.deleting(path, spelled, recursive=op.recursive)
        case "chmod":
            yield from judge.changing_mode(path, spelled, recursive=op.recursive)
        case "move" | "copy" | "link" if is_source:
            if not (is_secret(op.paths[-1]) and judge.may_be_copied(path)):
                yield from judge.reading(path, spelled, whole_directory=True)
            if op.kind == "move":
                yield from judge.deleting(path, spelled, recursive=False)
            elif op.kind == "link":
                # A hard link is a second way to write the same file.
                yield from judge.writing(path, spelled)
        case _:
            is_tree = op.kind in ("move", "copy") or (op.kind == "write" and op.content is None)
            yield from judge.writing(path, spelled, tree=is_tree, is_directory=op.kind == "mkdir")
            if op.content and has_mask(op.content) and not has_mask(op.replaced or _present_content(op, path)):
                yield rules.WRITE_MASK


def _present_content(op: Operation, path: str) -> bytes:
    """A file that already quotes the mask, as documentation may, can still be rewritten whole."""
    return op.previous or (peek(path, _LARGEST_COMPARED) if op.replaced is None else b"")
