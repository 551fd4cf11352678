"""The part of a tree that a call's patterns ask for."""

import math
import os
import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from cortex.effects.search.tree import Walk
from cortex.effects.search.wildcards import NEVER, is_literal, translate


class Query(NamedTuple):
    """Patterns are relative to the directory. One that ends in a slash means directories."""

    directory: str  # real, with a final slash
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    include_ignored: bool


class Selected(NamedTuple):
    """Sorted, and relative to the query's directory."""

    files: list[str]
    links: list[str]
    directories: list[str]
    sizes: dict[str, int]  # for each directory that was walked, the number of files in it, selected or not


class Selection:
    """Remembers its last answer, and the walk that gave it."""

    def __init__(self, query: Query) -> None:
        self._start = len(query.directory)
        self._wants_file = _matcher([pattern for pattern in query.include if not pattern.endswith("/")])
        self._wants_directory = _matcher([pattern[:-1] for pattern in query.include if pattern.endswith("/")])
        self._drops_file = _matcher([pattern for pattern in query.exclude if not pattern.endswith("/")])
        self._drops_directory = _matcher([pattern.removesuffix("/") for pattern in query.exclude])
        self._reaches = {_reach(pattern.removesuffix("/")) for pattern in query.include}
        self._everywhere = ("", math.inf) in self._reaches and not query.exclude
        self.walk: Walk | None = None
        self._selected = Selected([], [], [], {})

    def enters(self, directory: str) -> bool:
        """Whether anything in the directory could be wanted."""
        if self._everywhere:
            return True
        path = directory[self._start :]
        return not self._drops_directory(path[:-1]) and any(
            path.count("/") <= depth and (path.startswith(fixed) or fixed.startswith(path))
            for fixed, depth in self._reaches
        )

    def of(self, walk: Walk) -> Selected:
        listings = walk.listings
        if self.walk is None or listings != self.walk.listings:
            files, links, directories = [], [], []
            for listing in listings:
                path = listing.directory[self._start :]
                files += [path + name for name in listing.files]
                links += [path + name for name in listing.links]
                directories += [subdirectory[self._start : -1] for subdirectory, _ in listing.subdirectories]
            self._selected = Selected(
                sorted(path for path in filter(self._wants_file, files) if not self._drops_file(path)),
                sorted(path for path in filter(self._wants_file, links) if not self._drops_file(path)),
                sorted(path for path in filter(self._wants_directory, directories) if not self._drops_directory(path)),
                {listing.directory[self._start : -1]: listing.size for listing in listings},
            )
        self.walk = walk
        return self._selected

    def takes(self, path: str) -> bool:
        """For a file that was named, and not found by walking."""
        name = os.path.basename(path)
        return bool(self._wants_file(name)) and not self._drops_file(name)


def _matcher(patterns: list[str]) -> Callable[[str], object]:
    either = "|".join(translate(pattern, forgiving=True) for pattern in patterns)
    return re.compile(either or NEVER, re.DOTALL).fullmatch


def _reach(pattern: str) -> tuple[str, float]:
    """The directory that all matches lie in, and how many directories deep they can be."""
    fixed = "".join(f"{name}/" for name in takewhile(is_literal, pattern.split("/")[:-1]))
    return fixed, math.inf if "**" in pattern else pattern.count("/")
