"""`refs` and `rename`. The host finds the references.

Saved `state` can hold a `Reference` or a `Renamed`, so the module path, class names and attributes must not change.
"""

import os
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from cortex_prompts import abbreviate_list, render
from cortex_sdk import channel, wire
from cortex_sdk._search.scope import display_path
from cortex_sdk.search_lines import Match, Matches
from cortex_sdk.symbols import Symbol

__all__ = ["refs", "rename"]


class Reference(Match, frozen=True):
    """A line that `refs` found. `certain` is false if the name is there, but what it means could not be worked out."""

    certain: bool = True

    def _asdict(self) -> dict[str, object]:
        return {**super()._asdict(), "certain": self.certain}

    @property
    def _remark(self) -> str:
        return "" if self.certain else "  [unsure]"

    def __repr__(self) -> str:
        return super().__repr__() if self.certain else f"{super().__repr__()[:-1]}, certain=False)"


class Renamed(Struct, frozen=True):
    """What `rename` did: the paths that it `changed`, and the `unsure` matches that it left alone."""

    changed: list[str]
    unsure: list[Match]
    _places: int = 0

    def _asdict(self) -> dict[str, object]:
        return {"changed": self.changed, "unsure": [match._asdict() for match in self.unsure]}

    def __getitem__(self, key: str) -> Any:
        if key not in ("changed", "unsure"):
            raise KeyError(key)
        return getattr(self, key)

    def __repr__(self) -> str:
        """The turn's note gives the unsure lines."""
        places = f"{self._places} place{'' if self._places == 1 else 's'}"
        return render("references.renamed", places=places, files=abbreviate_list(self.changed))


def refs(address: str | Symbol) -> list[Match]:
    """The lines with a definition, its overrides and their uses, as Match(file, line, text) with `certain`.

    `address` is "path::Class.method", a name that is unique in the project, or a Symbol. It follows meaning, so another
    thing of the same name is left out. `certain` is false for a use that could not be resolved, such as a call on an
    untyped value or a name in a string. Python has a language server built in. TypeScript and JavaScript use the
    `typescript` package, Go gopls and Rust rust-analyzer, where installed. Otherwise only syntax decides.

    Example:
        [(match.line, match.certain) for match in refs("app.py::retries")]
    """
    return _matches(channel.request(wire.FindReferences(os.getcwdb(), _address(address))))


def rename(address: str | Symbol, new: str, *, all: bool = False) -> Renamed:
    """Rename a definition, its overrides, imports and uses, in all files or none. To move a file, use `fs.move`.

    It changes what `refs` is certain of, and no comments. The result has `changed`, the paths, and `unsure`, the
    matches that it left for you to check. `all` renames those too, which suits a name that nothing else has. Raises
    ValueError if `new` is no name, or is taken in the same scope.

    Example:
        rename("app.py::Cart.total", "subtotal").changed
    """
    if not isinstance(new, str):
        raise TypeError(render("references.not-a-name", new=repr(new)[:80]))
    changed, unsure = channel.request(wire.RenameSymbol(os.getcwdb(), _address(address), new, bool(all)))
    return Renamed(list(map(display_path, changed)), _matches(unsure), sum(changed.values()))


def _address(given: object) -> str:
    if isinstance(given, Symbol):
        return f"{given.file}::{given.name}@{given.line}"
    if isinstance(given, list) and len(given) == 1:  # as `symbols` returns it
        return _address(given[0])
    if not isinstance(given, str):
        raise TypeError(render("references.bad-address", value=repr(given)[:80]))
    return given


def _matches(rows: Iterable[wire.ReferenceRow]) -> Matches:
    return Matches(Reference(display_path(path), line, text, certain=certain) for path, line, text, certain in rows)
