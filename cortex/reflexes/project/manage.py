"""Create, add and remove project rules, and turn built-in rules on or off, for `cortex reflex`.

These are the user's own changes, so they apply at once, even while one of the agent's commands runs.
"""

import json
import os
import shutil
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from cortex.config import loading
from cortex.config.trust.files import CONFIG, DIRECTORY, File, Files, module_path, write_files
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.config.zones import inside
from cortex.reflexes import abide, catalogue
from cortex.reflexes.project.discovery import MANIFEST, Found, ProjectReflex
from cortex.types import CortexError
from cortex.util.files import replacing
from cortex_sdk.text import UTF8, detect

_SETTINGS = "cortex.toml"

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
    """A working rule to start from: its path in the project, and its files."""
    path = f"{DIRECTORY}/{name}"
    if language == "shell":
        manifest = {"name": name, "entry": "main.sh", "events": ["onToolCall"], "tools": ["Bash"]}
        return path, {
            f"{path}/{MANIFEST}": json_file(manifest),
            f"{path}/main.sh": File(_SHELL.replace("NAME", name).encode(), executable=True),
        }
    path, source = (f"{path}.py", _PYTHON) if language == "python" else (f"{path}.mjs", _JAVASCRIPT)
    return path, {path: File(source.replace("NAME", name).encode())}


def json_file(document: object) -> File:
    return File(f"{json.dumps(document, indent=2)}\n".encode())


class Editor:
    """Edits a project's policy files, and accepts each edit. Methods raise CortexError if an edit is not possible."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._policy = AcceptedPolicy(root)

    def plan(self, path: str, files: Files) -> tuple[ProjectReflex, Files]:
        """Check a new rule without writing anything. Returns the rule, and every file that `add` must write."""
        changes = dict(files)
        if path in files and not path.endswith(".py") and self._on_disk(path) == files[path].content:
            if self.has(path, files):
                raise CortexError(f"{path} exists already; remove it first")
            changes.clear()  # it only needs its entry in `config.json`
        elif os.path.lexists(os.path.join(self._root, path)):
            raise CortexError(f"{path} exists already; remove it first")
        listing = {CONFIG: File(json.dumps({"reflexes": [path.removeprefix(f"{DIRECTORY}/")]}).encode())}
        found = Found(files | listing)
        if problems := [*found.problems, *(f"{path}: {why}" for _, why in found.unusable)]:
            raise CortexError(f"this is not a usable project rule. {problems[0]}")
        if path in files and not path.endswith(".py"):  # only Python files and directories need no entry
            changes[CONFIG] = self._changed_config(path, is_listed=True)
        return found.reflexes[0], changes

    def has(self, path: str, files: Files) -> bool:
        """Whether exactly this rule is in the project already, and is taken as a rule there."""
        present = self._policy.scan.files
        is_same = all(name in present and present[name].content == file.content for name, file in files.items())
        return is_same and any(reflex.path == path for reflex in Found(present).reflexes)

    def add(self, changes: Files) -> None:
        """Write the files that `plan` returned."""
        write_files(self._root, {name: file for name, file in changes.items() if name != CONFIG})
        if CONFIG in changes:
            self._overwrite(CONFIG, changes[CONFIG])
        self._accept(dict(changes))

    def find(self, name: str) -> str | None:
        """The path of the project rule with that name, even if it is broken, or None if the name is a built-in's."""
        found = Found(self._policy.scan.files | self._policy.record.accepted)
        reflexes = [*found.reflexes, *(reflex for reflex, _ in found.unusable if reflex.path != CONFIG)]
        known = [(reflex.name, reflex.path) for reflex in reflexes]
        present = {
            "/".join(file.split("/")[:2]) for file in self._policy.scan.files if file.startswith(f"{DIRECTORY}/")
        }
        for path in (present - {CONFIG, abide.FILE}) | {reflex.path for reflex in reflexes}:
            base = os.path.basename(path)
            known += [(path, path), (base, path), (os.path.splitext(base)[0], path)]
        paths = sorted({path for label, path in known if label == name.rstrip("/")})
        if len(paths) > 1:
            raise CortexError(f"{name!r} could be {' or '.join(paths)}; give the path")
        if not paths and catalogue.nearest(name) != name:
            nearest = get_close_matches(name, [catalogue.nearest(name), *(label for label, _ in known)], 1, 0)[0]
            raise CortexError(f"there is no rule {name!r}; the nearest is {nearest!r}")
        return paths[0] if paths else None

    def remove(self, path: str) -> None:
        """Delete a project rule. A module that lies outside `.reflex/` is only removed from `config.json`."""
        gone = [name for name in {*self._policy.record.accepted, *self._policy.scan.files} if inside(name, path)]
        changes: dict[str, File | None] = dict.fromkeys(gone)
        # A module that only this rule imported would now look like a rule of its own.
        before = self._policy.scan.files
        after = {name: file for name, file in before.items() if name not in gone}
        running = {reflex.path for reflex in Found(before).reflexes}
        orphans = [reflex.path for reflex in Found(after).reflexes if reflex.path not in running]
        entries = self._read_config()["reflexes"] if CONFIG in before else []
        if orphans or _without(entries, path) != entries:
            changes[CONFIG] = config = self._changed_config(path, is_listed=False, ignore=orphans)
            self._overwrite(CONFIG, config)
        if path.startswith(f"{DIRECTORY}/") and os.path.lexists(real := os.path.join(self._root, path)):
            (shutil.rmtree if os.path.isdir(real) and not os.path.islink(real) else os.unlink)(real)
        self._accept(changes)

    def agreement(self) -> bytes:
        """The content of `abide.yaml`, which is about to be edited. It is empty if there is no such file."""
        return self._on_disk(abide.FILE) or b""

    def write_agreement(self, content: bytes) -> None:
        self._overwrite(abide.FILE, File(content))
        self._accept({abide.FILE: File(content)})

    def switch(self, name: str, *, enabled: bool, disabled: bool) -> bool:
        """Set whether `reflexes.enable` and `reflexes.disable` list a name. Returns whether cortex.toml changed."""
        loading.load(self._root, {})  # a broken file is reported, and not edited
        content = self._on_disk(_SETTINGS) or b""
        encoding = detect(content) or UTF8  # the file is written back in the encoding that it has
        try:
            before = encoding.exact(content)
            after = with_name(with_name(before, "enable", name, listed=enabled), "disable", name, listed=disabled)
        except ValueError as error:
            raise CortexError(f"{_SETTINGS} cannot be edited: {error}") from None
        if after == before:
            return False
        file = File(encoding.mark + encoding.encode(after))
        self._overwrite(_SETTINGS, file)
        self._accept({_SETTINGS: file})
        return True

    def trust_disabling(self, name: str) -> None:
        """Trust this one entry of `reflexes.disable`, and nothing else in the file."""
        record = TrustedSettings.read(self._root)
        if not record.covers("reflexes.disable", [name]):
            record.settings.append(("reflexes.disable", [name]))
            record.write(self._root)

    def _on_disk(self, name: str) -> bytes | None:
        """The content of a file that is about to be edited, or None if there is no such file."""
        # Editing a waiting file would put the agent's change in force along with the user's.
        if name in self._policy.record.waiting:
            raise CortexError(f"a change to {name} is waiting; run `cortex trust`, or undo the change, first")
        file = self._policy.scan.files.get(name)
        return file.content if file else loading.read_small(os.path.join(self._root, name))

    def _read_config(self) -> dict[str, Any]:
        try:
            document = json.loads(self._on_disk(CONFIG) or "{}")
        except (ValueError, RecursionError) as error:
            raise CortexError(f"{CONFIG}: {error}") from None
        if not isinstance(document, dict) or not isinstance(document.setdefault("reflexes", []), list):
            raise CortexError(f'{CONFIG}: expected {{"reflexes": [...]}}')
        return document

    def _changed_config(self, path: str, *, is_listed: bool, ignore: Sequence[str] = ()) -> File:
        """`config.json` with or without the rule at `path`, and with more paths under `ignore`."""
        document = self._read_config()
        document["reflexes"] = _without(document["reflexes"], path) + ([_as_source(path)] if is_listed else [])
        earlier = document.pop("ignore", None)
        if ignored := _without(earlier if isinstance(earlier, list) else [], path) + list(map(_as_source, ignore)):
            document["ignore"] = ignored
        return json_file(document)

    def _overwrite(self, name: str, file: File) -> None:
        """Replace a file atomically. A symbolic link stays one, and the permissions are kept."""
        target = os.path.realpath(os.path.join(self._root, name))
        os.makedirs(os.path.dirname(target), exist_ok=True)  # `replacing` would make it private to the user
        with replacing(target) as draft:
            write_files(os.path.dirname(draft), {os.path.basename(draft): file})
            if os.path.exists(target):
                shutil.copymode(target, draft)

    def _accept(self, changes: dict[str, File | None]) -> None:
        """Put our own edits in force, if a running command has made them wait."""
        self._policy.update()
        if not changes.keys().isdisjoint(self._policy.record.waiting):
            self._policy.accept(changes, self._policy.record.trusted)


def with_name(text: str, key: str, name: str, *, listed: bool) -> str:
    """TOML text in which the list `reflexes.KEY` does or does not hold a name. Comments and layout stay as they are."""
    import tomlkit  # slow to import, and most commands do not edit settings
    from tomlkit.items import Table

    is_crlf = 0 < text.count("\r\n") == text.count("\n")  # tomlkit ends the lines that it adds with LF
    document = tomlkit.parse(text.replace("\r\n", "\n") if is_crlf else text)
    table = document.setdefault("reflexes", tomlkit.table())
    if (name in table.get(key, ())) == listed:
        return text
    if not listed:
        while name in table[key]:
            table[key].remove(name)
    elif key in table:
        table[key].append(name)
    else:
        # Comments and blank lines at the end of a table introduce the next one, so the new key goes above them.
        body = table.value.body if isinstance(table, Table) else []
        trailing = []
        while body and body[-1][0] is None:
            trailing.append(body.pop())
        table[key] = [name]
        body.extend(reversed(trailing))
    return document.as_string().replace("\n", "\r\n") if is_crlf else document.as_string()


def _as_source(path: str) -> str:
    return f"./{os.path.basename(path)}"


def _without(entries: list[Any], path: str) -> list[Any]:
    """The entries of `config.json`, less those for the rule at `path`."""
    sources = [entry.get("source") if isinstance(entry, dict) else entry for entry in entries]
    return [
        entry
        for entry, source in zip(entries, sources, strict=True)
        if not (isinstance(source, str) and inside(module_path(source), path))
    ]
