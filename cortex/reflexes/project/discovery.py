"""Find the project rules among the policy files. Nothing is run, and nothing is read from disk.

A rule is a `.py` file in `.reflex/`, a module there that exports one, a directory there with a `reflex.json`, or a
script that `config.json` lists. Files and directories whose names start with `_` are helpers, not rules.
"""

import contextlib
import hashlib
import json
import os
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from cortex.config.trust.files import CONFIG, DIRECTORY, Files, module_path
from cortex.config.zones import inside
from cortex.reflexes import abide
from cortex.reflexes.project import scripts
from cortex_prompts import render

Event = Literal["onToolCall", "onToolResult"]
Shape = TypeVar("Shape")

EVENTS: tuple[Event, ...] = ("onToolCall", "onToolResult")
MANIFEST = "reflex.json"


class Capabilities(Struct, frozen=True, forbid_unknown_fields=True):
    """What a rule declares that it needs, beyond reading files."""

    network: bool = False
    writes: tuple[str, ...] = ()  # directories of the project
    # The agentreflex format has these three as descriptions. They grant nothing.
    decisions: tuple[str, ...] = ()
    reactions: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()

    @property
    def needing_trust(self) -> list[str]:
        """The capabilities that the user must agree to, in words."""
        writes = [f"writes {directory}" for directory in self.writes]
        return ["network", *writes] if self.network else writes


class Manifest(Struct, frozen=True):
    """The content of a `reflex.json`."""

    entry: str
    name: str = ""
    description: str = ""
    events: tuple[Event, ...] = EVENTS
    tools: tuple[str, ...] = ()
    capabilities: Capabilities = Capabilities()
    files: tuple[str, ...] = ()  # the files to download besides the entry


class ProjectReflex(Struct, frozen=True):
    """A project rule, as its files and its entry in `config.json` describe it."""

    name: str
    path: str  # its file or directory, relative to the project
    entry: str  # the file that runs
    description: str = ""
    events: tuple[Event, ...] = EVENTS
    tools: tuple[str, ...] = ()  # empty means all
    capabilities: Capabilities = Capabilities()
    options: dict[str, Any] = {}
    is_unlisted: bool = False  # a module that is taken for a rule because of its text
    may_be_helper: bool = False  # ... and whose text leaves that in doubt, so it need not have a handler

    def owns(self, name: str) -> bool:
        """Whether a file, given relative to the project, is part of this rule."""
        return inside(name, self.path)


class _ConfigEntry(Struct, frozen=True):
    """An item of `reflexes` in `config.json`. A plain string stands for its `source`."""

    source: str
    options: dict[str, Any] = msgspec.field(name="with", default_factory=dict)
    capabilities: Capabilities | None = None


class _Config(Struct, frozen=True):
    reflexes: list[Any] = []
    ignore: list[str] = []  # scripts that look like rules, and are not to run


class _ManifestScope(Struct, frozen=True):
    """What a `reflex.json` says about the operations that its rule judges. It may be readable if the rest is not."""

    name: str = ""
    events: tuple[Event, ...] = EVENTS
    tools: tuple[str, ...] = ()


class _LoadError(ValueError):
    """A rule's own code is faulty. Such a rule is skipped, like one that raises an error when it runs."""


class Found:
    """The rules in a set of policy files.

    `unusable` has those that cannot be started, each with the cause. `problems` has a notice for each that is skipped.
    """

    def __init__(self, files: Files) -> None:
        self.reflexes: list[ProjectReflex] = []
        self.unusable: list[tuple[ProjectReflex, str]] = []
        self.problems: list[str] = []
        self._files = files
        self._settled: set[str] = set()  # the paths that have been taken as rules, or are to be ignored
        if CONFIG in files:
            self._read_config()
        self._sources = {name: file.content for name, file in sorted(files.items())}
        self._settled |= scripts.parts_of_others(self._sources)
        for name, source in self._sources.items():
            parts = name.split("/")
            path = "/".join(parts[:2])
            if parts[0] != DIRECTORY or len(parts) < 2 or parts[1][0] == "_" or path in self._settled:
                continue
            if parts[2:] == [MANIFEST] or (len(parts) == 2 and name.endswith(".py")):
                self._add(path, _ConfigEntry(path))
            elif len(parts) == 2 and name.endswith(scripts.MODULE_ENDINGS) and scripts.may_be_rule(name, source):
                self._add(path, _ConfigEntry(path), is_unlisted=True, may_be_helper=not scripts.is_rule(name, source))

    def fingerprint(self, reflex: ProjectReflex) -> str:
        """A digest of what the user trusts: the rule, and the files of no other rule, which it may import."""
        # An unlisted module may be a helper as well as a rule.
        others = [other for other in self.reflexes if other.path != reflex.path and not other.is_unlisted]
        files = {
            name: (file.content, file.executable)
            for name, file in self._files.items()
            if reflex.owns(name)
            or (
                name.startswith(f"{DIRECTORY}/")
                and name not in (CONFIG, abide.FILE)
                and not any(other.owns(name) for other in others)
            )
        }
        # `config.json` may list one rule several times, with different options.
        text = ", ".join(_fingerprint_text(other) for other in self.reflexes if other.path == reflex.path)
        return hashlib.sha256(msgspec.msgpack.encode((f"[{text}]", files), order="sorted")).hexdigest()

    def overlooked(self) -> list[str]:
        """A notice for each file that looks like a rule, but is where no rule is looked for, and is used by none."""
        running = [name for name in self._sources if any(inside(name, path) for path in self._settled)]
        notices = []
        for name, source in self._sources.items():
            if name in running or not name.startswith(f"{DIRECTORY}/") or "/_" in name:
                continue
            directory, base = os.path.split(name)
            if base != MANIFEST and (f"{directory}/{MANIFEST}" in self._files or not scripts.is_rule(name, source)):
                continue
            stem = os.fsencode(os.path.splitext(base)[0])
            is_module = name.endswith(scripts.MODULE_ENDINGS)
            is_used = any(
                name in imported_files(other, self._files) or (not is_module and b"/%s." % stem in self._sources[other])
                for other in running
                if other != CONFIG
            )
            if not is_used:
                path = directory if base == MANIFEST else name
                notices.append(render("project.overlooked", path=path, source=f".{path.removeprefix(DIRECTORY)}"))
        return notices

    def _read_config(self) -> None:
        try:
            config = parse(self._files[CONFIG].content, _Config)
        except ValueError as error:
            self._mark_unusable(CONFIG, error)
            return
        self._settled.update(filter(None, map(module_path, config.ignore)))
        for number, entry in enumerate(config.reflexes, 1):
            try:
                listed_as = msgspec.convert({"source": entry} if isinstance(entry, str) else entry, _ConfigEntry)
            except msgspec.ValidationError as error:
                self._mark_unusable(CONFIG, f"entry {number}: {error}")
                continue
            if path := module_path(listed_as.source):
                self._add(self._directory_run_by(path) or path, listed_as)
            else:
                self._mark_unusable(CONFIG, render("project.outside", source=listed_as.source))

    def _directory_run_by(self, entry: str) -> str:
        """The rule directory whose entry is this file, or an empty string.

        Listing such a file stands for its directory, since the rule would otherwise run twice.
        """
        directory = "/".join(entry.split("/")[:2])
        with contextlib.suppress(KeyError, ValueError):
            manifest = parse(self._files[f"{directory}/{MANIFEST}"].content, Manifest)
            return directory if os.path.normpath(f"{directory}/{manifest.entry}") == entry else ""
        return ""

    def _add(self, path: str, listed_as: _ConfigEntry, **details: bool) -> None:
        self._settled.add(path)
        try:
            reflex = _describe(path, self._files)
            capabilities = listed_as.capabilities or reflex.capabilities
            if any(not directory.isprintable() or not is_relative(directory) for directory in capabilities.writes):
                raise ValueError(render("project.writes_outside"))
        except _LoadError as error:
            self.problems.append(render("project.skipped", path=path, why=error))
        except ValueError as error:
            self._mark_unusable(path, error)
        else:
            given = {"options": listed_as.options, "capabilities": capabilities, **details}
            self.reflexes.append(msgspec.structs.replace(reflex, **given))

    def _mark_unusable(self, path: str, why: object) -> None:
        scope = _ManifestScope()
        with contextlib.suppress(KeyError, ValueError):
            scope = parse(self._files[f"{path}/{MANIFEST}"].content, _ManifestScope)
        name = scope.name or os.path.splitext(os.path.basename(path))[0]
        reflex = ProjectReflex(name, path, path, events=scope.events, tools=scope.tools)
        self.unusable.append((reflex, str(why).replace("`", "")))


def imported_files(entry: str, files: Files) -> list[str]:
    """A script, and those of the files that it imports."""
    return scripts.with_imports(entry, lambda name: files[name].content if name in files else None)


def _fingerprint_text(reflex: ProjectReflex) -> str:
    """This text is a stored format: any change to it revokes every user's trust in every rule.

    A new field that grants something must be added here, but only for the rules that set it.
    """
    granted = reflex.capabilities
    return (
        f"Reflex(name={reflex.name!r}, path={reflex.path!r}, entry={reflex.entry!r}, "
        f"description={reflex.description!r}, events={reflex.events!r}, tools={reflex.tools!r}, "
        f"capabilities=Capabilities(network={granted.network!r}, writes={granted.writes!r}, "
        f"decisions={granted.decisions!r}, reactions={granted.reactions!r}, reads={granted.reads!r}), "
        f"options={reflex.options!r})"
    )


def _describe(path: str, files: Files) -> ProjectReflex:
    """The rule in a file or directory. Raises ValueError if it is not a valid one."""
    name = os.path.basename(path)
    if file := files.get(f"{path}/{MANIFEST}"):
        try:
            given = parse(file.content, Manifest)
        except ValueError as error:
            raise ValueError(f"{MANIFEST}: {error}") from None
        entry = os.path.normpath(f"{path}/{given.entry}")
        if entry not in files or not is_relative(given.entry):
            raise ValueError(render("project.no_entry", entry=given.entry))
        return ProjectReflex(
            given.name or name, path, entry, given.description, given.events, given.tools, given.capabilities
        )
    if path not in files:
        raise ValueError(render("project.missing"))
    name = os.path.splitext(name)[0]
    return (
        _describe_python_file(name, path, files[path].content)
        if path.endswith(".py")
        else ProjectReflex(name, path, path)
    )


def parse(content: bytes, shape: type[Shape]) -> Shape:
    """Decode JSON as `shape`. Raises ValueError. Unlike msgspec, `json` reads UTF-16 and reports line numbers."""
    try:
        return msgspec.convert(json.loads(content), shape)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None


def is_relative(path: str) -> bool:
    """Whether a path stays below the directory that it starts from."""
    return os.path.normpath(path).partition("/")[0] not in ("", "..", "~")


def _describe_python_file(name: str, path: str, source: bytes) -> ProjectReflex:
    """Read the docstring and `CAPABILITIES` from the syntax tree, so that the file need not be run."""
    import ast

    capabilities = Capabilities()
    try:
        tree = ast.parse(source, os.path.basename(path))
        for node in tree.body:
            match node:
                case (
                    ast.Assign(targets=[ast.Name("CAPABILITIES")], value=value)
                    | ast.AnnAssign(target=ast.Name("CAPABILITIES"), value=ast.expr() as value)
                ):
                    try:
                        capabilities = msgspec.convert(ast.literal_eval(value), Capabilities)
                    except (ValueError, TypeError, msgspec.ValidationError) as error:
                        raise ValueError(
                            render("project.bad_capabilities", why=str(error).partition(": <")[0])
                        ) from None
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise _LoadError(f"{type(error).__name__}: {error}") from None
    return ProjectReflex(
        name, path, path, (ast.get_docstring(tree) or "").partition("\n")[0], capabilities=capabilities
    )
