"""Write changes in git's diff format, in two forms: one to read, and one that `git apply` reproduces byte for byte.

Both are valid UTF-8. Git skips lines that start with `#` between files, so the exact form uses those for all that a
reader should see and git must not apply:

    The file                                     To read                    To apply
    UTF-8 text                                   hunks                      the same hunks
    text in another encoding                     decoded hunks              a binary patch; the hunks as comments
    binary, or too large to compare              a remark                   a binary patch
    has a secret in a line next to a change      masked hunks               less context, or else a binary delta
    has a secret in a changed line               masked hunks               left out; the hunks as comments
    is secret, or its copy is not there          a remark                   left out, and named in a comment

A move or a change of mode shows no content, so it needs no copy and is never left out.
"""

import io
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from msgspec import Struct

from cortex.history.diffs import Matcher, as_text
from cortex.history.review.binary_patches import SharedRange, binary_patch, shared_ends
from cortex.history.review.renames import find_renames
from cortex.history.review.secret_copies import SecretCopies
from cortex.history.versions import NOTHING, UNKNOWN, is_cache, is_directory, is_restorable
from cortex.store.changes import Change, Version
from cortex.store.contents import Contents
from cortex.store.database import StoreError
from cortex.util.masking import MASK
from cortex_prompts import render

_LARGEST_TEXT = 32 << 20  # bytes; a larger file is treated as binary
_LARGEST_SIMILAR = 1 << 20  # bytes; a larger file counts as moved only if it is unchanged
_CONTEXT = 3  # lines
_SCAN, _SCAN_OVERLAP = 8 << 20, 16 << 10  # bytes of a binary file that are searched for secrets at a time
# Names that some file system takes for `.git`, which git therefore refuses to write.
_REFUSED_BY_GIT = re.compile(r"(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])")
_ASCII_ONLY = bytes(byte if byte < 128 else ord("\n") for byte in range(256))


class FileDiff(Struct):
    """The change to one file."""

    path: str
    old_path: str  # differs from `path` if the file was moved
    old: Version  # with git's mode
    new: Version
    hunks: str = ""  # to read: decoded and masked
    added: int = 0  # lines
    removed: int = 0
    is_binary: bool = False
    body: str = ""  # to apply: what follows the header
    left_out: str = ""  # why it cannot be applied, as the name of a section in `review.md`

    @property
    def status(self) -> str:
        if self.path != self.old_path:
            return "renamed"
        return "added" if not self.old.mode else "modified" if self.new.mode else "deleted"

    @property
    def omission(self) -> str:
        """A sentence that names the file and says why it cannot be applied."""
        names = " -> ".join(map(quoted, dict.fromkeys((self.old_path, self.path))))
        return render("review.left_out", path=names, why=render(f"review.{self.left_out}"))

    @property
    def remark(self) -> str:
        """Why there are no hunks to read, if the content has changed."""
        section = "" if self.hunks else self.left_out or ("binary" if self.is_binary else "")
        return section and render(f"review.{section}")

    def readable(self) -> str:
        if self.hunks:
            return self._header() + self.hunks
        return self._header() + (f"{self.remark}\n" if self.remark else "")

    def exact(self) -> str:
        if self.left_out:
            return commented(f"{self.omission}\n{self.hunks}")
        return (commented(self.hunks) if self.is_binary else "") + self._header() + self.body

    def _header(self) -> str:
        old, new = self.old.mode, self.new.mode
        header = f"diff --git {quoted('a/' + self.old_path)} {quoted('b/' + self.path)}\n"
        if self.left_out in ("large_directory", "special"):  # git has no mode for these
            return header
        if not (old and new):
            header += f"{'deleted' if old else 'new'} file mode {old or new:o}\n"
        elif old != new:
            header += f"old mode {old:o}\nnew mode {new:o}\n"
        if self.path != self.old_path:
            header += "similarity index 100%\n" if self.old.content == self.new.content else ""
            header += f"rename from {quoted(self.old_path)}\nrename to {quoted(self.path)}\n"
        return header


class Differ:
    """Compares saved versions. `algorithm` is the hash for binary patches; without one they are not written."""

    def __init__(
        self, contents: Contents, secrets: SecretCopies, mask: Callable[[str], str] = str, algorithm: str = ""
    ) -> None:
        self._contents, self._secrets, self._mask, self._algorithm = contents, secrets, mask, algorithm

    def files(self, changes: Iterable[Change]) -> list[FileDiff]:
        """The changes that belong in a diff, sorted by path."""
        files = list(map(self.compare, self.pairs(changes)))
        _leave_out_dependents(files)
        return files

    def pairs(self, changes: Iterable[Change]) -> list[FileDiff]:
        """Like `files`, but not compared yet, and so with names that are not masked."""
        parts = [part for change in sorted(changes) if is_in_diff(change.path) for part in _as_git_sees(change)]
        changed_type = {part.path for part in parts if part.old.mode} & {
            part.path for part in parts if not part.old.mode
        }
        movable = [part for part in parts if part.path not in changed_type and _is_file(part)]
        renames = find_renames(movable, self._comparable)
        moved, files = {source.path for source in renames.values()}, []
        for part in parts:
            if part.path not in moved:
                source = renames.get(part.path, part)
                files.append(FileDiff(part.path, source.path, source.old, part.new))
        return files

    def readable(self, changes: Iterable[Change]) -> str:
        return "".join(file.readable() for file in self.files(changes))

    def size(self, pair: FileDiff, most: int) -> int:
        """The bytes that `compare` would read, counted up to just over `most` for each side."""
        try:
            sides = [side for side in (pair.old, pair.new) if side.content and is_restorable(side)]
            return sum(len(self._contents.read(side.content, most + 1)) for side in sides)
        except StoreError:
            return 0

    def compare(self, pair: FileDiff) -> FileDiff:
        """The diff of one of `pairs`."""
        file = FileDiff(pair.path, pair.old_path, pair.old, pair.new)
        paths = (file.path, file.old_path)
        if (masked := tuple(map(self._mask, paths))) != paths:
            return FileDiff(masked[0], masked[1], file.old, file.new, left_out="masked")
        if not _is_file(Change(file.path, file.old, file.new)):
            file.left_out = "large_directory" if is_directory(file.old) or is_directory(file.new) else "special"
        elif any(map(_REFUSED_BY_GIT.search, paths)):
            file.left_out = "refused_name"
        elif file.old == file.new and file.path == file.old_path:
            file.left_out = "permissions"
        elif file.old.content == file.new.content:
            pass
        elif not (is_restorable(file.old) and is_restorable(file.new)):
            file.left_out = "not_saved"
        elif (before := self._read(file.old)) is None or (after := self._read(file.new)) is None:
            file.left_out = "damaged"
        elif before == after:  # an empty file that was added or deleted
            pass
        elif self._secrets.hides(file.old_path, Change(file.path, file.old, file.new), before, after):
            file.left_out = "secret"
        else:
            self._compare_contents(file, before, after)
        return file

    def _compare_contents(self, file: FileDiff, before: bytes, after: bytes) -> None:
        if max(len(before), len(after)) > _LARGEST_TEXT:
            self._compare_binary(file, before, after)
        elif (old := _as_utf8(before)) is not None and (new := _as_utf8(after)) is not None:
            self._compare_text(file, old, new)
        else:
            self._compare_binary(file, before, after)
            if (old := as_text(before)) is not None and (new := as_text(after)) is not None:
                text = _TextDiff(file, old, new, self._mask)
                file.hunks, file.added, file.removed = text.hunks(_CONTEXT), text.added, text.removed
                if text.secret_lines:
                    file.left_out, file.body = "masked", ""

    def _compare_text(self, file: FileDiff, old: str, new: str) -> None:
        text = _TextDiff(file, old, new, self._mask)
        file.hunks, file.added, file.removed = text.hunks(_CONTEXT), text.added, text.removed
        if not text.shows_secret(_CONTEXT):
            file.body = file.hunks
        elif text.shows_secret(0):
            file.left_out = "masked"
        elif not text.shows_secret(1):
            file.body = text.hunks(1)
        else:  # git takes a hunk without context for the start or the end of the file
            file.is_binary, file.body = True, self._binary(file, old.encode(), new.encode(), text.shared_ranges())

    def _compare_binary(self, file: FileDiff, before: bytes, after: bytes) -> None:
        file.is_binary = True
        if self._algorithm and (self._holds_secret(before) or self._holds_secret(after)):
            file.left_out = "masked"
        else:
            file.body = self._binary(file, before, after, shared_ends(before, after))

    def _binary(self, file: FileDiff, before: bytes, after: bytes, shared: Sequence[SharedRange]) -> str:
        if not self._algorithm:
            return ""
        return binary_patch(
            before if file.old.mode else None, after if file.new.mode else None, shared, self._algorithm
        )

    def _holds_secret(self, data: bytes) -> bool:
        """Search the strings in binary data. Without the NUL bytes, those in UTF-16 and UTF-32 are legible too."""
        for at in range(0, len(data), _SCAN):
            piece = data[at : at + _SCAN + _SCAN_OVERLAP].translate(_ASCII_ONLY)
            for strings in {piece.replace(b"\0", b"\n").decode(), piece.replace(b"\0", b"").decode()}:
                if self._mask(strings) != strings:
                    return True
        return False

    def _read(self, version: Version) -> bytes | None:
        """None if the copy has been pruned, or is damaged."""
        if not version.content:
            return b""
        try:
            return self._contents.read(version.content) if self._contents.is_intact(version.content) else None
        except StoreError:
            return None

    def _comparable(self, version: Version) -> bytes:
        try:
            data = self._contents.read(version.content, _LARGEST_SIMILAR + 1)
        except StoreError:
            return b""
        return data if len(data) <= _LARGEST_SIMILAR else version.content.hex().encode()


class _TextDiff:
    """The matched lines of two texts.

    Secrets are found in the whole texts, since a hunk may hold a line of a private key without the key's heading.
    """

    def __init__(self, file: FileDiff, old: str, new: str, mask: Callable[[str], str]) -> None:
        self._file, self._mask = file, mask
        self._old, self._new = _lines(old), _lines(new)
        self._matcher = Matcher(self._old, self._new)
        self._blocks = self._matcher.get_matching_blocks()
        same = sum(block.size for block in self._blocks)
        self.added, self.removed = len(self._new) - same, len(self._old) - same
        self.secret_lines: set[bytes] = set()
        for text, lines in ((old, self._old), (new, self._new)):
            if (masked := mask(text)) != text:
                self.secret_lines |= set(lines).difference(_lines(masked))

    def hunks(self, context: int) -> str:
        """The names of the two files and the hunks, masked. It is empty if the texts are equal."""
        if not (self.added or self.removed):
            return ""
        file = self._file
        pieces = [_file_line("--- ", "a/", file.old_path, file.old), _file_line("+++ ", "b/", file.path, file.new)]
        for heading, lines in self._grouped(context):
            pieces.append(heading)
            for sign, line in lines:
                shown = self._masked(line.decode()) if line in self.secret_lines else line.decode()
                pieces.append(sign + shown + ("" if shown.endswith("\n") else "\n\\ No newline at end of file\n"))
        return "".join(pieces)

    def shows_secret(self, context: int) -> bool:
        hunks = self._grouped(context) if self.secret_lines else ()
        return any(line in self.secret_lines for _, lines in hunks for _, line in lines)

    def shared_ranges(self) -> list[SharedRange]:
        old, new = ([0, *accumulate(map(len, lines))] for lines in (self._old, self._new))
        return [SharedRange(old[a], new[b], old[a + size] - old[a]) for a, b, size in self._blocks if size]

    def _masked(self, line: str) -> str:
        return masked if (masked := self._mask(line)) != line else MASK + "\n"

    def _grouped(self, context: int) -> Iterator[tuple[str, list[tuple[str, bytes]]]]:
        """Each hunk's heading, and its lines with their signs."""
        for hunk in self._matcher.get_grouped_opcodes(context):
            lines: list[tuple[str, bytes]] = []
            for tag, a, a_end, b, b_end in hunk:
                lines += ((" " if tag == "equal" else "-", line) for line in self._old[a:a_end])
                lines += (("+", line) for line in self._new[b:b_end] if tag != "equal")
            yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@\n", lines


def is_in_diff(path: str) -> bool:
    """Whether a path is part of the project's files: not outside the workspace, in git's directory or in a cache."""
    return not (os.path.isabs(path) or ".git" in path.split("/") or is_cache(path))


def commented(text: str) -> str:
    """Lines that `git apply` skips."""
    return "".join(f"# {line}\n" for line in text.removesuffix("\n").split("\n")) if text else ""


def quoted(name: str) -> str:
    """A file name as git quotes it, with octal escapes."""
    if name.isprintable() and '"' not in name and "\\" not in name and name == name.strip():
        return name
    raw = os.fsencode(name)
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in raw) + '"'
    )


def _as_git_sees(change: Change) -> Iterator[Change]:
    """The change with git's modes. One that turns a file into a link, or back, is a deletion and an addition."""
    if change.old.mode and change.new.mode and change.old.content == change.new.content and is_directory(change.old):
        return
    old, new = _git_version(change.old), _git_version(change.new)
    if old.mode and new.mode and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield from (Change(change.path, old, NOTHING), Change(change.path, NOTHING, new))
    elif old.mode or new.mode:
        yield Change(change.path, old, new)


def _git_version(version: Version) -> Version:
    """Git knows two modes for a file, and no directories. One whose files were not listed stays, to be named."""
    if version == UNKNOWN:
        return Version(stat.S_IFREG | 0o644, b"unknown")
    if stat.S_ISREG(version.mode):
        return version._replace(mode=stat.S_IFREG | (0o755 if version.mode & stat.S_IXUSR else 0o644))
    if is_directory(version) and is_restorable(version):
        return NOTHING
    return version._replace(mode=stat.S_IFMT(version.mode))


def _is_file(change: Change) -> bool:
    """Whether each side is a file, a link or nothing."""
    return all(stat.S_IFMT(side.mode) in (0, stat.S_IFREG, stat.S_IFLNK) for side in (change.old, change.new))


def _leave_out_dependents(files: list[FileDiff]) -> None:
    """Git cannot put a file where one that was left out still is, nor in the place of its directory, nor below it."""
    while True:
        reasons = {path: file.left_out for file in files if file.left_out for path in (file.path, file.old_path)}
        blocked = {path for path, why in reasons.items() if why != "large_directory"}
        around = {*reasons, *(parent for path in reasons for parent in _parents(path))}
        dependents = [
            file
            for file in (files if reasons else ())
            if not file.left_out
            and any(path in around or not blocked.isdisjoint(_parents(path)) for path in (file.path, file.old_path))
        ]
        if not dependents:
            return
        for file in dependents:
            file.left_out = "dependent"


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _as_utf8(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _lines(text: str) -> list[bytes]:
    return io.BytesIO(text.encode("utf-8", "replace")).readlines()


def _file_line(sign: str, prefix: str, path: str, version: Version) -> str:
    """Git ends a name that has a space with a tab, by which `patch` finds its end."""
    name = quoted(prefix + path) if version.mode else "/dev/null"
    return sign + name + ("\t\n" if " " in name else "\n")


def _range(start: int, end: int) -> str:
    """A slice of lines as a hunk header writes it."""
    return str(start + 1) if end - start == 1 else f"{start + (end > start)},{end - start}"
