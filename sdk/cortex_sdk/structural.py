"""`search.code` and `rewrite`: find and replace code by its syntax.

Saved `state` can hold a `CodeMatch`, so the module path, class names and attributes must not change.
"""

import os
from collections.abc import Iterable
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, wire
from cortex_sdk._search.scope import Path, Patterns, scopes
from cortex_sdk.search_lines import Match, Matches


class CodeMatch(Match, frozen=True, gc=False):
    """What `search.code` found: `file`, `line`, the whole lines as `text`, and `captures`."""

    _captures: tuple[tuple[str, str], ...] = ()  # as a dict it could be neither hashed nor sorted

    @property
    def captures(self) -> dict[str, str]:
        """The source text of each metavariable, by its name without `$`."""
        return dict(self._captures)

    def _asdict(self) -> dict[str, object]:
        return {**super()._asdict(), "captures": self.captures}

    def __getitem__(self, key: str | int) -> Any:
        return self.captures if key == "captures" else super().__getitem__(key)

    # A struct compares only with its own class, and a program may sort these together with the matches of `grep`.
    def __lt__(self, other: Match) -> bool:
        return tuple(self) < tuple(other)

    def __gt__(self, other: Match) -> bool:
        return tuple(self) > tuple(other)

    def __repr__(self) -> str:
        shown = {name: text if len(text) <= 80 else text[:80] + "..." for name, text in self._captures}
        return f"{super().__repr__()[:-1]}, captures={shown})"


def code(pattern: str, path: Path | Iterable[Path] = ".", *, glob: Patterns | None = None) -> list[Match]:
    """Find code by its syntax, whatever its layout, and never in comments or strings.

    The pattern is one expression, statement or definition, as in ast-grep. `$A` stands for one node, `$$$REST` for any
    number, and `$_` and `$$$` do so without a name. A name that is used twice must match the same code. It is tried in
    each language in which it parses: Python, JavaScript, TypeScript, Go, Rust, Java, C and C++.

    `path`, `glob` and the matches are as for `grep`. `match.captures` maps each name, without `$`, to its text. Raises
    ValueError for a pattern that does not parse.

    Example:
        [(match.line, match.captures["A"]) for match in search.code("sum($A, $$$REST)", glob="*.py")]
    """
    searched = list(scopes(path, glob, False))
    names, where = [name for name, _ in searched], [scope for _, scope in searched]
    files = {
        os.path.join(names[index], name) if name else names[index]: rows
        for index, name, rows in channel.request(wire.SearchCode(where, _text("pattern", pattern)))
    }
    return Matches(
        CodeMatch(file, line, text, (), (), captures) for file in sorted(files) for line, text, captures in files[file]
    )


def rewrite(pattern: str, replacement: str, path: Path | Iterable[Path] = ".", *, glob: Patterns | None = None) -> int:
    """Replace what `search.code` finds, in all files or none, and return the number of replacements.

    In the replacement, `$A` and `$$$REST` stand for what the pattern captured. Lines are indented to fit, an empty
    `$$$REST` takes its comma with it, and matches inside a capture are replaced too. No parentheses are added. Raises
    ValueError for a name that the pattern lacks, unless it is in quotes, as in "echo $HOME".

    Example:
        rewrite("sum($$$ARGS)", "max($$$ARGS)", "app.py")
    """
    where = [scope for _, scope in scopes(path, glob, False)]
    call = wire.RewriteCode(where, _text("pattern", pattern), _text("replacement", replacement))
    return int(channel.request(call))


def _text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(render("structural.not-text", argument=argument, kind=type(value).__name__))
    return str(value)
