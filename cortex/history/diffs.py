"""Changes as line counts, and as a unified diff."""

import io
import stat
from collections.abc import Callable, Iterator, Sequence

from cortex.history.matching import Matcher
from cortex.history.tracker import listed
from cortex.history.versions import NOTHING, is_directory, is_kept
from cortex.store.changes import Change, Version
from cortex.store.contents import Contents
from cortex_sdk import text

_LARGEST = 8 << 20
_COUNTED = 200  # files; no result shows more


def describe(changes: Sequence[Change], contents: Contents) -> list[str]:
    """One for each listed file, such as `src/a.py +3 -1`."""
    files = listed(changes)
    return [*(_described(change, contents) for change in files[:_COUNTED]), *(one.path for one in files[_COUNTED:])]


def unified(changes: Sequence[Change], contents: Contents, is_hidden: Callable[[str], bool]) -> str:
    files = listed(changes)
    # By content, so that a secret file stays hidden under a new name too.
    secrets = {side.content for one in files if is_hidden(one.path) for side in (one.old, one.new)} - {b""}
    return "".join(line for change in files for line in _diff(change, contents, secrets))


def _described(change: Change, contents: Contents) -> str:
    old, new = _sides(change)
    remarks = ["new"] if not old.mode else ["deleted"] if not new.mode else []
    if old.mode and new.mode and old.mode != new.mode:
        remarks.append(f"mode {stat.filemode(new.mode)}")
    counts = ""
    if old.content != new.content:
        before, after = _lines(old, contents), _lines(new, contents)
        if before is None or after is None:
            remarks.append("binary or large")
        else:
            same = sum(block.size for block in Matcher(before, after).get_matching_blocks())
            counts = f" +{len(after) - same} -{len(before) - same}"
    return change.path + counts + (f" ({', '.join(remarks)})" if remarks else "")


def _diff(change: Change, contents: Contents, secrets: set[bytes]) -> Iterator[str]:
    old, new = _sides(change)
    names = [_quoted(f"{side}/{change.path}") for side in "ab"]
    yield f"diff --git {names[0]} {names[1]}\n"
    if not old.mode or not new.mode:
        yield f"{'deleted' if old.mode else 'new'} file mode {old.mode or new.mode:o}\n"
    elif old.mode != new.mode:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    if old.content == new.content:
        return
    if not secrets.isdisjoint((old.content, new.content)):
        yield "A secret file; its content is not shown\n"
        return
    before, after = _lines(old, contents), _lines(new, contents)
    if before is None or after is None:
        yield "Binary or large files differ\n"
        return
    yield f"--- {names[0] if old.mode else '/dev/null'}\n+++ {names[1] if new.mode else '/dev/null'}\n"
    for hunk in Matcher(before, after).get_grouped_opcodes():
        yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@\n"
        for tag, a, a_end, b, b_end in hunk:
            yield from _marked(" " if tag == "equal" else "-", before[a:a_end])
            yield from _marked("+", after[b:b_end] if tag != "equal" else [])


def _sides(change: Change) -> tuple[Version, Version]:
    return NOTHING if is_directory(change.old) else change.old, NOTHING if is_directory(change.new) else change.new


def _lines(version: Version, contents: Contents) -> list[bytes] | None:
    """As UTF-8. None for what is not text, or too long to compare."""
    if not is_kept(version):
        return None
    data = contents.read(version.content, _LARGEST + 1) if version.content else b""
    if len(data) > _LARGEST:
        return None
    if not data.isascii() or b"\0" in data:
        try:
            data = text.decode(data, "").encode("utf-8", "replace")
        except ValueError:
            return None
    return io.BytesIO(data).readlines()


def _marked(sign: str, lines: list[bytes]) -> Iterator[str]:
    for line in lines:
        yield sign + line.decode() + ("" if line.endswith(b"\n") else "\n\\ No newline at end of file\n")


def _range(start: int, end: int) -> str:
    return str(start + 1) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _quoted(name: str) -> str:
    if name.isprintable() and '"' not in name and "\\" not in name:
        return name
    raw = name.encode("utf-8", "surrogateescape")
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in raw) + '"'
    )
