"""Applies the include and exclude patterns of a `glob` or `grep` call to a directory walk."""

import math
import os
import re
from collections.abc import Callable
from itertools import chain, filterfalse, takewhile
from typing import NamedTuple

from cortex.effects.search.tree import Listing, Walk
from cortex.effects.search.wildcards import NEVER, is_literal, translate


class Query(NamedTuple):
    """The files that a call asks for. Patterns are relative to `directory`; a final slash matches directories."""

    directory: str  # a real path, with a final slash
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    include_ignored: bool


class Selected(NamedTuple):
    """The paths that a query matches, sorted and relative to its directory."""

    files: list[str]
    links: list[str]
    directories: list[str]
    file_counts: dict[str, int]  # for each directory that was walked, the number of files in it, selected or not


class _Part(NamedTuple):
    """What a query matches in one directory."""

    files: list[str]
    links: list[str]
    directories: list[str]


class Selection:
    """A query's compiled patterns. It keeps its last walk and result, and reuses the result if nothing changed."""

    def __init__(self, query: Query) -> None:
        self._prefix_length = len(query.directory)
        self._wants_file = _matcher([pattern for pattern in query.include if not pattern.endswith("/")])
        self._wants_directory = _matcher([pattern[:-1] for pattern in query.include if pattern.endswith("/")])
        self._drops_file = _matcher([pattern for pattern in query.exclude if not pattern.endswith("/")])
        self._drops_directory = _matcher([pattern.removesuffix("/") for pattern in query.exclude])
        self._extents = {_extent(pattern.removesuffix("/")) for pattern in query.include}
        self._everywhere = ("", math.inf) in self._extents and not query.exclude
        self.walk: Walk | None = None
        self._selected = Selected([], [], [], {})
        self._parts: dict[Listing, _Part] = {}  # so that a change in one directory is matched only there

    def may_contain_match(self, directory: str) -> bool:
        """Whether the walk needs to enter the directory."""
        if self._everywhere:
            return True
        path = directory[self._prefix_length :]
        return not self._drops_directory(path[:-1]) and any(
            path.count("/") <= depth and (path.startswith(prefix) or prefix.startswith(path))
            for prefix, depth in self._extents
        )

    def select(self, walk: Walk) -> Selected:
        """The paths in the walk that the patterns match."""
        listings = walk.listings
        if walk is not self.walk and (self.walk is None or listings != self.walk.listings):
            self._parts = {listing: self._parts.get(listing) or self._match(listing) for listing in listings}
            files, links, directories = (
                sorted(chain.from_iterable(paths)) for paths in zip(*self._parts.values(), strict=True)
            )
            counts = {listing.directory[self._prefix_length : -1]: listing.file_count for listing in listings}
            self._selected = Selected(files, links, directories, counts)
        self.walk = walk
        return self._selected

    def accepts_file(self, path: str) -> bool:
        """Whether the patterns match a file that the caller named directly. Only its base name is tested."""
        name = os.path.basename(path)
        return bool(self._wants_file(name)) and not self._drops_file(name)

    def _match(self, listing: Listing) -> _Part:
        prefix = listing.directory[self._prefix_length :]
        directories = [subdirectory[self._prefix_length : -1] for subdirectory, _ in listing.subdirectories]
        return _Part(
            self._wanted_files(prefix, listing.files),
            self._wanted_files(prefix, listing.links),
            [path for path in filter(self._wants_directory, directories) if not self._drops_directory(path)],
        )

    def _wanted_files(self, prefix: str, names: list[str]) -> list[str]:
        return sorted(filterfalse(self._drops_file, filter(self._wants_file, map(prefix.__add__, names))))


def _matcher(patterns: list[str]) -> Callable[[str], object]:
    alternatives = "|".join(translate(pattern, lenient=True) for pattern in patterns)
    return re.compile(alternatives or NEVER, re.DOTALL).fullmatch


def _extent(pattern: str) -> tuple[str, float]:
    """The directory that holds all of a pattern's matches, and the greatest depth that they can have."""
    prefix = "".join(f"{name}/" for name in takewhile(is_literal, pattern.split("/")[:-1]))
    return prefix, math.inf if "**" in pattern else pattern.count("/")
