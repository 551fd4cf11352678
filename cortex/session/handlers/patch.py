"""`patch`: work out what each file of a patch becomes, and then write them all."""

import os
import stat
from typing import TYPE_CHECKING

from cortex.config.zones import inside
from cortex.session.handlers.context import Turn, handles
from cortex.session.handlers.text_files import FileChange, TextFile, new_file, read_text, write_all
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire
from cortex_sdk.text import UTF8

if TYPE_CHECKING:
    from cortex.effects.patch_parser import FilePatch

_GIT_PREFIXES = ("a/", "b/", "c/", "i/", "o/", "w/")  # the last four with diff.mnemonicPrefix


@handles(wire.ApplyPatch, slow=True)
def apply_patch(turn: Turn, call: wire.ApplyPatch, blob: bytes) -> list[str]:
    from cortex.effects import patch_parser

    text = blob.decode("utf-8", "surrogateescape")
    directory = os.path.join(turn.zones.root, os.fsdecode(call.directory))
    draft = _Draft(turn, directory)
    for part in patch_parser.parse(text):
        draft.add(part)
    changed = set(write_all(turn, list(draft.changes.values())))
    if draft.tolerated:
        turn.note(render("patch.tolerated", places=abbreviate_list(draft.tolerated, 5)))
    paths = [path for path, change in draft.changes.items() if change.file.name in changed]
    return [os.path.relpath(path, directory) if inside(path, turn.zones.root) else path for path in paths]


class _Draft:
    """The files as the parts of a patch so far leave them. Nothing is written."""

    def __init__(self, turn: Turn, directory: str) -> None:
        self._turn, self._directory = turn, directory
        self.changes: dict[str, FileChange] = {}  # by real path
        self.tolerated: list[str] = []

    def add(self, part: "FilePatch") -> None:
        self._turn.raise_if_over()
        old, new = self._names(part)
        if "\0" in old + new or not (old or new):
            raise ValueError(render("patch.no-file"))
        if old == new and not self._exists(old) and part.style != "begin" and _only_adds(part):
            old = ""
        if old and not self._exists(old):
            is_done = not new or (new != old and self._exists(new))
            hunk = part.hunks[0].header[:80] if part.hunks else ""
            raise ValueError(render("patch.gone" if is_done else "patch.no-such-file", name=old, hunk=hunk or "@@"))
        if new and new != old and self._exists(new):
            self._turn.gate.authorize(self._turn.gate.file_operation("read", self._path(new)), quietly=True)
            raise ValueError(render("patch.exists", name=new))
        if old and new != old and os.path.islink(self._path(old)):
            raise ValueError(render("patch.not-a-file", name=old))

        source = self._current(old, is_text=bool(part.hunks)) if old else None
        if source and part.is_copy:  # git takes a copy from the file as it was
            source = FileChange(source.file, source.file.text)
        text = self._patched(part, source, old) if source else _added(part, new)
        if source and not new and part.hunks and text.strip():
            raise ValueError(render("patch.not-all-removed", name=old))
        mode = self._mode(part, source, is_moved=old != new)
        if source and old == new:
            self.changes[source.file.path] = FileChange(source.file, text, mode)
            return
        if source and not part.is_copy:
            self.changes[source.file.path] = FileChange(source.file, None)
        if new:
            file = new_file(self._turn, self._path(new))._replace(encoding=source.file.encoding if source else UTF8)
            if earlier := self.changes.get(file.path):  # deleted by an earlier part
                file = earlier.file._replace(encoding=file.encoding) if source else earlier.file
            self.changes[file.path] = FileChange(file, text, mode)

    def _names(self, part: "FilePatch") -> tuple[str, str]:
        """The old and the new name, without their prefixes."""
        old, new = part.old, part.new
        if not part.has_prefixes:
            return old, new
        names = [name for name in (old, new) if name]
        if all(name.startswith(_GIT_PREFIXES) for name in names):
            is_usual = old[:2] in ("", "a/") and new[:2] in ("", "b/")
            if is_usual or (part.style == "git" and old != new) or self._only_exists_without_prefix(names[0]):
                return old[2:], new[2:]
        if old == new or not (old and new):
            return old, new
        if (rest := old.partition("/")[2]) and rest == new.partition("/")[2] and self._exists(rest):
            return rest, rest  # from diff -r on two directories
        if new in (old[2:], f"b/{old}") or new.startswith(old):  # one prefix, or app.py against app.py.new
            return (min(old, new, key=len),) * 2
        return (new, new) if old.startswith(new) else (old, new)  # app.py.orig against app.py

    def _only_exists_without_prefix(self, name: str) -> bool:
        return not self._exists(name) and (self._exists(name[2:]) or not self._exists(name[0]))

    def _path(self, name: str) -> str:
        return os.path.join(self._directory, name)

    def _real(self, name: str) -> str:
        return self._turn.gate.file_operation("read", self._path(name)).paths[0]

    def _exists(self, name: str) -> bool:
        change = self.changes.get(self._real(name))
        return change.text is not None if change else os.path.lexists(self._path(name))

    def _current(self, name: str, *, is_text: bool) -> FileChange:
        if change := self.changes.get(self._real(name)):
            return change
        try:
            file = self._read(name, is_text)
        except OSError as error:
            if error.errno:
                error.filename = name
            raise
        return FileChange(file, file.text)

    def _read(self, name: str, is_text: bool) -> TextFile:
        try:
            return read_text(self._turn, self._path(name), quietly=True)
        except ValueError:
            if is_text:
                raise
            # A binary can still be moved or deleted, since Latin-1 holds any bytes.
            return read_text(self._turn, self._path(name), encoding="latin-1", quietly=True)

    def _patched(self, part: "FilePatch", source: FileChange, name: str) -> str:
        from cortex.effects.hunks import Patcher

        file, text = source.file, source.text or ""
        if not part.hunks:
            return text
        # The numbers in a file's second part may count from before the first part or from after it.
        trusts_numbers = text.count("\n") == file.text.count("\n")
        patcher = Patcher(text, file.encoding.legible(text), name, self._turn.raise_if_over)
        text, tolerated = patcher.apply(part.hunks, is_ordered=part.style == "begin", trusts_numbers=trusts_numbers)
        self.tolerated += [f"{name}:{line}" for line in tolerated]
        return text

    def _mode(self, part: "FilePatch", source: FileChange | None, *, is_moved: bool) -> int | None:
        """The mode to set, or None if the file has the right one or will get it."""
        now = stat.S_IMODE(os.stat(source.file.path).st_mode) if source and source.file.data is not None else 0o644
        mode = source.mode if source and source.mode is not None else now
        if part.is_executable is not None:
            mode = mode | (mode & 0o444) >> 2 if part.is_executable else mode & ~0o111
        return None if mode == (0o644 if is_moved else now) else mode


def _only_adds(part: "FilePatch") -> bool:
    return len(part.hunks) == 1 and not part.hunks[0].old and (part.hunks[0].numbers or (0,))[0] == 0


def _added(part: "FilePatch", name: str) -> str:
    """The text of a new file. A line that lacks its plus belongs to it too."""
    lines = [line for hunk in part.hunks for line in hunk.lines]
    if any(line.mark == "-" for line in lines):
        raise ValueError(render("patch.removes-from-new", name=name))
    text = "".join(line.mark.strip("+") + line.text + "\r" * line.has_cr + "\n" for line in lines)
    return text.removesuffix("\n") if part.hunks and part.hunks[-1].unterminated else text
