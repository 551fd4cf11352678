"""Recognise the check of a batch of edits by how it is used, whatever its name.

The same output after edit upon edit of a few files shows that the edits have no effect. After edits of file after
file, or of documentation alone, it shows that nothing broke.
"""

from msgspec import Struct

from cortex.monitor.events import Observation

_RECENT_FILES = 4  # a search for a bug goes back and forth between about so many
_MAX_COMMANDS = 24
_DOCUMENTATION = (".md", ".mdx", ".markdown", ".rst", ".adoc")


class Batches(Struct):
    """Where one session's edits went. It is stored, so the fields must keep their names."""

    paths: list[str] = []  # the files that were edited last, the oldest first
    further: int = 0  # the number of edits that went on to a file that is not among those
    documentation: int = 0  # the number of edits of documentation
    other: int = 0  # and of anything else
    runs: dict[str, tuple[int, int, int]] = {}  # by a command's key, the three numbers at its last run

    @property
    def is_certain(self) -> bool:
        """Whether the edits are plainly a batch. A step to a second file is common in a loop too."""
        return self.further > 1 or self.documentation > 1

    def add(self, seen: Observation) -> bool:
        """Follow an observation. Returns whether it is a command that passed as the check of a batch."""
        if seen.changes:
            self._edited(seen.paths[0] if seen.paths else "")
        if not seen.is_probe:
            return False
        last = self.runs.pop(seen.key, None)
        self.runs[seen.key] = self.further, self.documentation, self.other
        if len(self.runs) > _MAX_COMMANDS:
            del self.runs[next(iter(self.runs))]
        if not last:
            return False
        further, documentation, other = last
        is_documentation = self.documentation > documentation and self.other == other
        return is_documentation or (seen.seems_fine and self.further > further)

    def _edited(self, path: str) -> None:
        if path.lower().endswith(_DOCUMENTATION):
            self.documentation += 1
        else:
            self.other += 1
        if path:
            self.further += bool(self.paths) and path not in self.paths
            self.paths = [*(one for one in self.paths if one != path), path][-_RECENT_FILES:]
