"""Read and replace one definition's source for a turn. The handlers import this module only when it is needed."""

import re
from collections.abc import Sequence

from cortex.code import replacement
from cortex.code.definitions import Definition
from cortex.effects import outlines
from cortex.session.handlers.context import Turn
from cortex.session.handlers.text_files import FileChange, write_all
from cortex.session.symbol_lookup import Resolved, listing, resolve_in
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_DECORATOR = re.compile(r"@[\w.]+|#\[[\w:]+")
_COMMENT_STARTS = ("//", "/*", "*", "# ")


def read(turn: Turn, call: wire.ReadSymbol) -> str:
    found = _resolve(turn, call)
    start, end = replacement.extent(found.file.text, found.definition)
    turn.handled += end - start
    return found.file.encoding.legible(found.file.text[start:end])


def write(turn: Turn, call: wire.WriteSymbol, content: str) -> None:
    found = _resolve(turn, call)
    file, old = found.file, found.definition
    start, end = replacement.extent(file.text, old)
    if content == file.encoding.legible(file.text[start:end]):
        content = file.text[start:end]  # with the invalid bytes that `read` made legible
    content, has_two_comments = _without_repeated_comment(file.text[:start], file.text[start:end], content)
    strings = outlines.strings_in(turn.parsers, content, found.language, turn.raise_if_over)
    text = replacement.replace(file.text, old, content, strings, found.language)
    if text == file.text:
        return
    after = outlines.unpack(outlines.of_text(turn.parsers, text, found.language, turn.raise_if_over))
    new_end = end + len(text) - len(file.text)
    written = [one for one in after if start <= one.name_start < new_end]
    if 0 < (given := sum(one.name == old.name for one in written)) < len(found.parts):
        rows = listing(call.cwd, [(file.path, one) for one in found.parts], {file.path: found.in_file})
        raise ValueError(render("symbols.partial", name=old.name, count=len(found.parts), given=given, candidates=rows))
    write_all(turn, [FileChange(file, text)])
    if has_two_comments:
        turn.note(render("symbols.second-comment", name=old.name))
    if content.strip():
        _note_losses(turn, found, content, after)


def _resolve(turn: Turn, call: wire.ReadSymbol | wire.WriteSymbol) -> Resolved:
    """The name may be a whole address, as an error lists it."""
    path, separator, rest = call.name.partition("::")
    is_address = separator and ("/" in path or "." in path or call.path.endswith(b"/" + path.encode()))
    name = rest if is_address else call.name
    return resolve_in(turn, call.cwd, call.path, name, call.encoding, for_change=isinstance(call, wire.WriteSymbol))


def _without_repeated_comment(before: str, old: str, content: str) -> tuple[str, bool]:
    """The comment above a definition is no part of it, but content often starts with a copy.

    Returns the content without such a copy, and whether it starts with another comment than the one that is there.
    """
    lines = content.lstrip("\r\n").splitlines(True)
    count = next((at for at, line in enumerate(lines) if not line.lstrip().startswith(_COMMENT_STARTS)), 0)
    above = [line.strip() for line in before[-20_000:].splitlines()]
    if not count or not above or not above[-1].startswith(_COMMENT_STARTS) or old.lstrip().startswith("*"):
        return content, False
    if above[-count:] == [line.strip() for line in lines[:count]]:
        return "".join(lines[count:]), False
    return content, True


def _note_losses(turn: Turn, found: Resolved, content: str, after: Sequence[Definition]) -> None:
    """Say what went with the old source that the writer may not have had in mind."""
    file, old = found.file, found.definition
    decorators = _DECORATOR.findall(file.text, old.start, old.header_start)
    if lost := [one + "]" * one.startswith("#") for one in dict.fromkeys(decorators) if one not in content]:
        turn.note(render("symbols.dropped-decorators", name=old.name, decorators=", ".join(lost)))
    remaining = {one.name for one in after}
    gone = [one.name for one in found.in_file if old.start <= one.name_start < old.end and one.name not in remaining]
    if outermost := [name for name in dict.fromkeys(gone) if name.rpartition(".")[0] not in gone]:
        turn.note(render("symbols.dropped-names", file=file.name, names=abbreviate_list(outermost)))
