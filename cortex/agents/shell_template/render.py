"""Write values into a command.

A value is written as `$'...'`, with an escape for every character that means something to bash. So the rules judge the
real command, and the value could not become syntax even if its quoting had been misjudged. A here-document gets its
values through variables, and very large values are read from temporary files.
"""

import contextlib
import functools
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cortex.agents import templates
from cortex.agents.schema import Variables
from cortex.agents.shell_template import injection
from cortex.agents.shell_template.quoting import SLOT, Layout, UnsafeCommand, lay_out
from cortex.types import CortexError

_MAX_INLINE = 100_000  # characters of all values together; the rules judge no command over 1 MiB
_ESCAPES = {code: f"\\x{code:02x}" for code in range(128) if not re.match(r"[\w ./:@%+,=-]", chr(code))} | {10: "\\n"}
# The quotes that leave each kind of quoting before a value, and enter it again afterwards.
_CLOSE_AND_REOPEN = {"bare": ("", ""), "single": ("'", "'"), "double": ('"', '"'), "ansi": ("'", "$'")}


class Filled(NamedTuple):
    """A command that is ready to run."""

    source: str
    # When values are too large to be in `source`: the command with each piece of them, for the rules to judge.
    pieces: Iterable[str] = ()


def check(template: str) -> None:
    """Raise UnsafeCommand if some value would not stay text in this command."""
    _planned(template)


@contextlib.contextmanager
def filled(template: str, variables: Variables) -> Iterator[Filled]:
    """Fill in a command, valid until the context ends. Raises CortexError if a value is missing or has a NUL."""
    layout, paths = _planned(template)
    used = zip(paths, layout.slots, strict=True)
    values = ["" if slot.quoting == "comment" else _text(path, variables) for path, slot in used]
    if sum(map(len, values)) <= _MAX_INLINE:
        yield Filled(_written(layout, values, {}))
        return
    size = max(1, _MAX_INLINE // len(values))
    with tempfile.TemporaryDirectory(prefix="cortex-values-") as directory:
        files = {at: f"{directory}/{at}" for at, value in enumerate(values) if len(value) > size}
        for at, path in files.items():
            with open(path, "wb") as file:
                file.write(values[at].encode() + b"\0")
        starts = range(0, max(map(len, values)), size - size // 10)  # they overlap, so that no statement is cut in two
        cuts = (
            [value[start : start + size] if value[start:] else value[-size:] for value in values] for start in starts
        )
        yield Filled(_written(layout, values, files), (_written(layout, cut, {}) for cut in cuts))


@functools.lru_cache(1024)
def _planned(template: str) -> tuple[Layout, list[str]]:
    """The layout of a template, and the path of each slot's value. Raises UnsafeCommand."""
    paths = templates.paths(template)
    source = templates.PLACEHOLDER.sub(lambda found: SLOT if found[1] else "{{", template)
    if not paths:
        return Layout([source], [], []), []
    try:
        layout = lay_out(source)
        injection.check(_written(layout, [injection.marker(at) for at in range(len(paths))], {}), layout.arithmetic)
    except UnsafeCommand as error:
        if error.slot is None or error.slot >= len(paths):
            raise UnsafeCommand(None, f"no value can be put into this command, because {error}") from None
        start = [found.start() for found in templates.PLACEHOLDER.finditer(template) if found[1]][error.slot]
        line, column = template.count("\n", 0, start) + 1, start - template.rfind("\n", 0, start)
        where = f"{{{{{paths[error.slot]}}}}} at line {line}, column {column}"
        raise UnsafeCommand(error.slot, f"{where} would not stay text: {error}") from None
    return layout, paths


def _text(path: str, variables: Variables) -> str:
    if (value := templates.lookup(path, variables)) is templates.MISSING:
        raise CortexError(f"{{{{{path}}}}} has no value in this run, so the command was not run")
    if "\0" in (text := templates.as_text(value)):
        raise CortexError(f"{{{{{path}}}}} holds a NUL, which no command can; pass it through the step's `stdin`")
    return text


def _written(layout: Layout, values: list[str], files: dict[int, str]) -> str:
    """The source with the values in it. `files` maps the index of each large value to the file that holds it."""
    setup, parts = [], [layout.pieces[0]]
    for at, (slot, value, following) in enumerate(zip(layout.slots, values, layout.pieces[1:], strict=True)):
        name = f"__value{at}"
        if at in files:
            setup.append(f"IFS= read -rd '' {name} < {shlex.quote(files[at])}; ")
        elif slot.in_heredoc:
            setup.append(f"{name}={_literal(value)}; ")
        if slot.quoting == "heredoc":
            parts.append(f"${{{name}}}")
        elif slot.quoting != "comment":
            close, reopen = _CLOSE_AND_REOPEN[slot.quoting]
            parts += (close, f'"${name}"' if at in files or slot.in_heredoc else _literal(value), reopen)
        parts.append(following)
    return "".join(setup + parts)


def _literal(value: str) -> str:
    return f"$'{value.translate(_ESCAPES)}'"
