"""Find the rule that an argument of `cortex reflex add` names, and collect its files. Nothing is written or run.

The argument may name a script, a directory with a `reflex.json`, or any directory above exactly one of those.
"""

import json
import os
import re
import urllib.parse
from functools import cache

from cortex.config.trust.files import DIRECTORY, MAX_FILES, File, Files, is_policy
from cortex.config.zones import inside
from cortex.reflexes.project import scripts, sources
from cortex.reflexes.project.discovery import MANIFEST, Found, Manifest, is_relative, parse
from cortex.reflexes.project.manage import json_file
from cortex.reflexes.project.sources import Disk, Repository, Server, Source
from cortex.types import CortexError

_GITHUB = "https://raw.githubusercontent.com"
_GITHUB_ARCHIVES = "https://codeload.github.com"
_ON_GITHUB = re.compile(r"github:([\w.-]+)/([\w.-]+?)(?:\.git)?(?:/([^@#]*))?(?:[@#]([\w./-]+))?")
_GITHUB_PAGE = re.compile(
    r"https://(?:www\.)?github\.com/([\w.-]+/[\w.-]+)(?:/(?:tree|blob)/([^/]+)(/[^?#]*)?)?/?(?:[?#].*)?"
)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_RESERVED = ("config.json", "abide.yaml", "programs", "node_modules")
_SCRIPT_ENDINGS = ("", ".py", *scripts.MODULE_ENDINGS, *scripts.INTERPRETERS)
# Names that say nothing about a rule, so that it is named after a directory above.
_GENERIC = frozenset(("index", "main", "reflex", "rule", "src", "dist", "build", "lib", "bin", DIRECTORY))
_SAMPLES = frozenset(("test", "tests", "fixtures", "example", "examples", "docs", "templates"))


class SeveralRulesError(CortexError):
    """`choices` has the argument that names each of them."""

    def __init__(self, address: str, choices: list[str]) -> None:
        super().__init__(f"{address} holds {len(choices)} rules; choose one:")
        self.choices = choices


def fetch(given: str, start: str) -> tuple[str, Files]:
    """The path that a rule would have in a project, and its files by their paths there. Raises CortexError.

    A relative path is resolved against the directory `start`.
    """
    source, path = _locate(given, start)
    name, files = _Collector(source).rule(path)
    path = f"{DIRECTORY}/{checked_name(name)}"
    return path, {f"{path}/{inner}" if inner else path: file for inner, file in files.items()}


def checked_name(name: str) -> str:
    """The name, if it is safe as a file name in `.reflex/`. Raises CortexError otherwise."""
    if not _NAME.fullmatch(name) or name in _RESERVED:
        raise CortexError(f"{name!r} cannot name a rule; use letters, digits, `-`, `_` and `.`, and no reserved name")
    return name


def _locate(given: str, start: str) -> tuple[Source, str]:
    """The source that an argument names, and the path in it. `start` is the directory for a relative path."""
    if page := _GITHUB_PAGE.fullmatch(given):
        given = f"github:{page[1]}{urllib.parse.unquote(page[3] or '')}{f'@{page[2]}' if page[2] else ''}"
    if given.startswith("github:"):
        if not (found := _ON_GITHUB.fullmatch(given)) or ".." in re.split("[:/@#]", given):
            raise CortexError(f"{given}: expected github:owner/repo/path, with @branch at the end if needed")
        owner, repository, path, ref = found.groups("")
        source = Repository(owner, repository, ref, files_url=_GITHUB, archives_url=_GITHUB_ARCHIVES)
        return source, os.path.normpath(f"{repository}/{path}")
    if given.startswith(("http://", "https://")):
        try:
            parts = urllib.parse.urlsplit(given)
        except ValueError as error:
            raise CortexError(f"{given}: {error}") from None
        return Server(parts), os.path.normpath(f"/{urllib.parse.unquote(parts.path)}").strip("/")
    if "://" in given:
        raise CortexError(f"{given}: a URL must start with https:// or http://")
    return Disk(), os.path.abspath(os.path.join(start, os.path.expanduser(given))).lstrip("/")


class _Collector:
    """Its methods give a rule's name, and its files relative to its directory. A single file has the empty path."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._read = cache(self._read_within_limits)
        self._count = self._size = 0

    def rule(self, path: str) -> tuple[str, Files]:
        if os.path.basename(path) == MANIFEST:
            path = os.path.dirname(path)
        # A server may answer anything for a directory, so what looks like one is first tried as one.
        if os.path.splitext(path)[1] and self._read(path):
            stem, ending = os.path.splitext(os.path.basename(path))
            return self._script(path, (_telling_name(path) if stem == "index" else stem) + ending)
        if self._read(os.path.join(path, MANIFEST)):
            return self._directory(path)
        if path and (file := self._read(path)) and file.content.startswith((b"#!", b"\x7fELF")):
            return self._script(path, os.path.basename(path))
        found = self._search(path)
        if len(found) > 1:
            raise SeveralRulesError(self._source.address(path), list(map(self._source.address, found)))
        if not self._read(found[0]):
            return self._directory(found[0])
        return self._script(found[0], _telling_name(found[0]) + os.path.splitext(found[0])[1])

    def _search(self, path: str) -> list[str]:
        """The rules below a directory. In a repository, the last part of `path` may be a rule's name instead."""
        if names := self._source.below(path):
            if found := self._rules_among(names, path):
                return found
            raise CortexError(
                f"{self._source.address(path)} holds no rule: no {MANIFEST}, and no script with a handler or a verdict"
            )
        parent, name = os.path.split(path)
        is_repository = isinstance(self._source, Repository)
        others = self._rules_among(self._source.below(parent), parent) if is_repository and parent else []
        if found := [one for one in others if name in (_telling_name(one), os.path.basename(one))]:
            return found
        raise CortexError(self._source.missing(path))

    def _rules_among(self, names: list[str], top: str) -> list[str]:
        directories = [os.path.dirname(name) for name in names if os.path.basename(name) == MANIFEST]
        texts = {
            name: file.content
            for name in names
            if os.path.splitext(name)[1] in _SCRIPT_ENDINGS and not any(inside(name, one) for one in directories)
            if (file := self._source.read(name))
        }
        parts = scripts.parts_of_others(texts)
        loose = [name for name in texts if name not in parts]
        rules = [name for name in loose if scripts.is_rule(name, texts[name])]
        rules = rules or [name for name in loose if scripts.may_be_rule(name, texts[name]) and not directories]
        built = {re.sub(r"/src/(.*)ts$", r"/dist/\1js", name) for name in rules if re.search("/src/.*ts$", name)}
        found = sorted({*directories, *rules} - built)
        return [one for one in found if _SAMPLES.isdisjoint(one[len(top) :].split("/"))] or found

    def _script(self, path: str, name: str) -> tuple[str, Files]:
        """A script that imports other files becomes a directory, so that they cannot clash with another rule's."""
        names = self._with_imports(path)
        if len(names) == 1:
            return name, {"": self._file(path)}
        top = os.path.commonpath([os.path.dirname(one) for one in names])
        files = {one[len(top) :].lstrip("/"): self._file(one) for one in names}
        if hidden := [inner for inner in files if not _is_plain(inner)]:
            raise CortexError(f"{self._source.address(path)} needs {hidden[0]!r}, a hidden file that is not copied")
        manifest: dict[str, object] = {"name": _telling_name(path), "entry": next(iter(files))}
        # A directory's capabilities are read from its manifest, and not from its Python.
        for alone in Found({f"{DIRECTORY}/{name}": self._file(path)}).reflexes if path.endswith(".py") else ():
            granted = {"network": alone.capabilities.network, "writes": alone.capabilities.writes}
            manifest |= {"description": alone.description, "capabilities": granted}
        return _telling_name(path), files | {MANIFEST: json_file(manifest)}

    def _directory(self, path: str) -> tuple[str, Files]:
        address = self._source.address(os.path.join(path, MANIFEST))
        files = {MANIFEST: self._file(os.path.join(path, MANIFEST))}
        try:
            manifest = parse(files[MANIFEST].content, Manifest)
        except ValueError as error:
            raise CortexError(f"{address}: {error}") from None
        entry, *listed = map(os.path.normpath, (manifest.entry, *manifest.files))
        if bad := [inner for inner in (entry, *listed) if not _is_plain(inner)]:
            raise CortexError(f"{address}: {bad[0]!r} is not a plain file in the rule's directory")
        # Build output is seldom committed, and the TypeScript that it is made from runs as it is.
        unbuilt = re.sub(r"^(?:dist|build|lib)/(.*)\.[cm]?js$", r"src/\1.ts", entry)
        if not self._read(os.path.join(path, entry)) and self._read(os.path.join(path, unbuilt)):
            entry, files[MANIFEST] = unbuilt, json_file(json.loads(files[MANIFEST].content) | {"entry": unbuilt})
        if isinstance(self._source, Disk):
            name, names = os.path.basename(path), self._source.below(path)
        else:
            name = manifest.name or _telling_name(f"{path}/{MANIFEST}")
            names = [*self._with_imports(os.path.join(path, entry)), *(os.path.join(path, inner) for inner in listed)]
        for one in names:
            if _is_plain(inner := os.path.relpath(f"/{one}", f"/{path}")):
                files.setdefault(inner, self._file(one))
        if entry in files and not isinstance(self._source, Disk):
            files[entry] = File(files[entry].content, executable=True)
        return name, files

    def _with_imports(self, path: str) -> list[str]:
        return scripts.with_imports(
            path, lambda name: file.content if is_relative(name) and (file := self._read(name)) else None
        )

    def _file(self, path: str) -> File:
        if not (file := self._read(path)):
            raise CortexError(self._source.missing(path))
        return file

    def _read_within_limits(self, path: str) -> File | None:
        if file := self._source.read(path):
            self._size += len(sources.check_size(file.content, self._source.address(path), self._size))
            self._count += 1
        if self._count > MAX_FILES:
            raise CortexError(f"{self._source.address(path)}: a rule can have at most {MAX_FILES:,} files")
        return file


def _is_plain(inner: str) -> bool:
    return is_relative(inner) and all(map(is_policy, inner.split("/")))


def _telling_name(path: str) -> str:
    """`no-sudo` for both `no-sudo.ts` and `no-sudo/src/index.ts`."""
    parts = os.path.splitext(path)[0].split("/")
    return next((part for part in reversed(parts) if part and part not in _GENERIC), parts[-1])
