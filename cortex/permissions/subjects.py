"""Split an operation into the files, commands, URLs and tools that a harness's rules name."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cortex.permissions.model import Subject
from cortex.types import Operation

if TYPE_CHECKING:
    from cortex.reflexes.shell.model import ScriptAnalysis


def subjects(op: Operation, script: "ScriptAnalysis | None") -> Iterator[Subject]:
    from cortex.reflexes.patterns import spellings

    if op.kind == "tool":
        yield Subject("tool", op.tool, arguments=op.arguments)
    elif script:
        if op.address:
            yield Subject("fetch", op.address)
        for call in script.calls:
            for number, words in enumerate(spellings(call)):
                yield Subject("command", " ".join(words), tuple(words), is_variant=bool(number or call.parent))
        for access in script.accesses:
            path = os.path.normpath(access.path)
            yield Subject("read" if access.touch in ("read", "scan") else "edit", path, by_command=True)
    elif op.kind == "search":
        yield Subject("search", op.paths[0])
    else:
        for path in (*op.paths, *op.spelled):
            yield Subject("read" if op.kind == "read" else "edit", os.path.normpath(path))
