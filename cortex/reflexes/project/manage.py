"""The user's own changes to a project's reflexes. They hold at once, even while one of the agent's commands runs."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from cortex.config import loading
from cortex.config.trust.files import CONFIG, DIRECTORY, File, Files, module_path, write_files
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.reflexes import catalogue
from cortex.reflexes.project.discovery import MANIFEST, Found, ProjectReflex
from cortex.types import CortexError
from cortex_sdk.text import UTF8, detect


def listed(text: str, key: str) -> list[str]:
    return list(tomllib.loads(text).get("reflexes", {}).get(key, []))


def with_list(text: str, key: str, names: list[str]) -> str:
    """Raises ValueError. Each likely edit is tried, and the parser says which one has the meaning wanted."""
    wanted = tomllib.loads(text)
    wanted.setdefault("reflexes", {})[key] = names
    for edited in _edits(text, key, json.dumps(names), "\r\n" if "\r\n" in text else "\n"):
        try:
            if tomllib.loads(edited) == wanted:
                return edited
        except tomllib.TOMLDecodeError:
            continue
    raise ValueError(f"set reflexes.{key} = {json.dumps(names)} by hand")


def _edits(text: str, key: str, value: str, newline: str) -> Iterator[str]:
    for found in re.finditer(rf"\b{key}[\"']?\s*=\s*(?=\[)", text):
        for end in re.finditer(r"\]", text[found.end() :]):
            yield text[: found.end()] + value + text[found.end() + end.end() :]
    for found in re.finditer(r"^[ \t]*\[\s*reflexes\s*\][^\r\n]*", text, re.MULTILINE):
        yield f"{text[: found.end()]}{newline}{key} = {value}{text[found.end() :]}"
    before = text.rstrip() + newline * 2 if text.strip() else ""
    yield f"{before}[reflexes]{newline}{key} = {value}{newline}"
    yield f"reflexes.{key} = {value}{newline}{text}"
    for found in re.finditer(r"\breflexes\s*=\s*\{", text):
        yield f"{text[: found.end()]} {key} = {value},{text[found.end() :]}"


_PYTHON = '''\
"""Refuse commands that mention NAME-example."""


def on_tool_call(ctx):
    # ctx has tool, command, paths, cwd, agent, raw and options. The actions are pass, ask, deny and modify.
    if ctx.tool == "Bash" and "NAME-example" in ctx.command:
        return {"action": "deny", "reason": "Say why, and what to do instead."}
    return {"action": "pass"}
'''
_JAVASCRIPT = """\
export default {
  name: "NAME",
  // ctx has tool, command, paths, cwd, agent, raw and options. The actions are pass, ask, deny and modify.
  onToolCall(ctx) {
    if (ctx.tool === "Bash" && ctx.command?.includes("NAME-example"))
      return { action: "deny", reason: "Say why, and what to do instead." };
    return { action: "pass" };
  },
};
"""
_SHELL = """\
#!/bin/sh
# Each event is one line of JSON, and gets one line back. The actions are pass, ask, deny and modify.
while IFS= read -r event; do
  case $event in
    *NAME-example*) echo '{"action": "deny", "reason": "Say why, and what to do instead."}' ;;
    *) echo '{"action": "pass"}' ;;
  esac
done
"""


def starter(name: str, language: str) -> tuple[str, Files]:
    """Its path in the project, and its files."""
    path = f"{DIRECTORY}/{name}"
    if language == "shell":
        manifest = {"name": name, "entry": "main.sh", "events": ["onToolCall"], "tools": ["Bash"]}
        return path, {
            f"{path}/{MANIFEST}": File(f"{json.dumps(manifest, indent=2)}\n".encode()),
            f"{path}/main.sh": File(_SHELL.replace("NAME", name).encode(), executable=True),
        }
    path, source = (f"{path}.py", _PYTHON) if language == "python" else (f"{path}.mjs", _JAVASCRIPT)
    return path, {path: File(source.replace("NAME", name).encode())}


_SETTINGS = "cortex.toml"


class Editor:
    def __init__(self, root: str) -> None:
        self._root = root
        self._ledger = AcceptedPolicy(root)

    def plan(self, path: str, files: Files) -> tuple[ProjectReflex, Files]:
        """The reflex that the files make, and all that adding it would write."""
        if os.path.lexists(os.path.join(self._root, path)):
            raise CortexError(f"{path} exists already; remove it first")
        changes = dict(files)
        listing = {CONFIG: File(json.dumps({"reflexes": [path.removeprefix(f"{DIRECTORY}/")]}).encode())}
        if (found := Found(files | listing)).problems:
            raise CortexError(f"this is no usable reflex. {found.problems[0]}")
        if path in files and not path.endswith(".py"):  # only Python files and directories are found by themselves
            source = f"./{os.path.basename(path)}"
            changes[CONFIG] = self._config(lambda entries: [*_without(entries, path), source])
        return found.reflexes[0], changes

    def add(self, changes: Files) -> None:
        write_files(self._root, {name: file for name, file in changes.items() if name != CONFIG})
        if CONFIG in changes:
            self._overwrite(CONFIG, changes[CONFIG])
        self._accept(dict(changes))

    def find(self, name: str) -> str | None:
        """The path of the project's reflex by that name, even a broken one; None for a built-in."""
        reflexes = Found(self._ledger.scan.files | self._ledger.record.accepted).reflexes
        known = [(reflex.name, reflex.path) for reflex in reflexes]
        present = {
            "/".join(file.split("/")[:2]) for file in self._ledger.scan.files if file.startswith(f"{DIRECTORY}/")
        }
        for path in (present - {CONFIG, f"{DIRECTORY}/abide.yaml"}) | {reflex.path for reflex in reflexes}:
            base = os.path.basename(path)
            known += [(path, path), (base, path), (os.path.splitext(base)[0], path)]
        paths = sorted({path for label, path in known if label == name.rstrip("/")})
        if len(paths) > 1:
            raise CortexError(f"{name!r} could be {' or '.join(paths)}; give the path")
        if not paths and catalogue.nearest(name) != name:
            nearest = get_close_matches(name, [catalogue.nearest(name), *(label for label, _ in known)], 1, 0)[0]
            raise CortexError(f"there is no reflex {name!r}; the nearest is {nearest!r}")
        return paths[0] if paths else None

    def remove(self, path: str) -> None:
        """A module that lies outside `.reflex/` is only taken off the list."""
        gone = [name for name in {*self._ledger.record.accepted, *self._ledger.scan.files} if _below(name, path)]
        changes: dict[str, File | None] = dict.fromkeys(gone)
        if CONFIG in self._ledger.scan.files and _without(entries := self._document()["reflexes"], path) != entries:
            changes[CONFIG] = config = self._config(lambda entries: _without(entries, path))
            self._overwrite(CONFIG, config)
        if path.startswith(f"{DIRECTORY}/") and os.path.lexists(real := os.path.join(self._root, path)):
            (shutil.rmtree if os.path.isdir(real) and not os.path.islink(real) else os.unlink)(real)
        self._accept(changes)

    def switch(self, name: str, *, enabled: bool, disabled: bool) -> bool:
        """Put a built-in reflex or rule on, or take it off, the lists in cortex.toml. Returns whether they changed."""
        loading.load(self._root, {})  # a broken file is reported, and not edited
        content = self._on_disk(_SETTINGS) or b""
        try:
            encoding = detect(content) or UTF8
            text = before = encoding.exact(content)
            for key, belongs in (("enable", enabled), ("disable", disabled)):
                if (name in (names := listed(text, key))) != belongs:
                    names = [*names, name] if belongs else [other for other in names if other != name]
                    text = with_list(text, key, names)
        except ValueError as error:
            raise CortexError(f"{_SETTINGS} cannot be edited: {error}") from None
        if text != before:
            file = File(encoding.mark + encoding.encode(text))
            self._overwrite(_SETTINGS, file)
            self._accept({_SETTINGS: file})
        return text != before

    def trust_disabling(self, name: str) -> None:
        record = TrustedSettings.read(self._root)
        if not record.covers("reflexes.disable", [name]):
            record.settings.append(("reflexes.disable", [name]))
            record.write(self._root)

    def _on_disk(self, name: str) -> bytes | None:
        # Editing a waiting file would put the agent's change in force along with the user's.
        if name in self._ledger.record.waiting:
            raise CortexError(f"a change to {name} is waiting; run `cortex trust`, or undo the change, first")
        file = self._ledger.scan.files.get(name)
        return file.content if file else loading.read_small(os.path.join(self._root, name))

    def _document(self) -> dict[str, Any]:
        try:
            document = json.loads(self._on_disk(CONFIG) or "{}")
        except (ValueError, RecursionError) as error:
            raise CortexError(f"{CONFIG}: {error}") from None
        if not isinstance(document, dict) or not isinstance(document.setdefault("reflexes", []), list):
            raise CortexError(f'{CONFIG}: expected {{"reflexes": [...]}}')
        return document

    def _config(self, change: Callable[[list[Any]], list[Any]]) -> File:
        document = self._document()
        return File(f"{json.dumps(document | {'reflexes': change(document['reflexes'])}, indent=2)}\n".encode())

    def _overwrite(self, name: str, file: File) -> None:
        target = os.path.realpath(os.path.join(self._root, name))
        directory, draft = os.path.dirname(target), f".{os.path.basename(target)}.{os.urandom(4).hex()}"
        write_files(directory, {draft: file})
        if os.path.exists(target):
            shutil.copymode(target, os.path.join(directory, draft))
        os.replace(os.path.join(directory, draft), target)

    def _accept(self, changes: dict[str, File | None]) -> None:
        self._ledger.update()
        if not changes.keys().isdisjoint(self._ledger.record.waiting):
            self._ledger.accept(changes, self._ledger.record.trusted)


def _below(name: str, path: str) -> bool:
    return f"{name}/".startswith(f"{path}/")


def _without(entries: list[Any], path: str) -> list[Any]:
    sources = [entry.get("source") if isinstance(entry, dict) else entry for entry in entries]
    return [
        entry
        for entry, source in zip(entries, sources, strict=True)
        if not (isinstance(source, str) and _below(module_path(source), path))
    ]
