"""A call of a harness's own tool as the gate's operations, and a modified operation as that tool's arguments."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from cortex.hooks.adapter import Adapter, Event, Payload
from cortex.hooks.payloads import table
from cortex.policy.engine import PolicyEngine
from cortex.types import Kind, Operation
from cortex.util.paths import resolve
from cortex.util.secrets import is_secret

if TYPE_CHECKING:
    from cortex.hooks.apply_patch import FilePatch

# The names that harnesses give to the same argument.
_COMMAND = ("command", "command_line")
_KEYS = ("input",)
_DIRECTORY = ("workdir", "dir_path", "working_directory", "directory")
_PATH = ("file_path", "filePath", "path", "notebook_path", "absolute_path", "target_file", "dir_path")
_PATHS = ("paths", "include")
_GLOB = ("glob", "include", "include_pattern")
_NEW = ("content", "contents", "file_text", "new_string", "newString", "new_str", "new_source")
_OLD = ("old_string", "oldString", "old_str")
# What makes two edits with the same texts differ.
_EDIT_OPTIONS = ("replace_all", "replaceAll", "allow_multiple", "expected_replacements", "cell_id", "edit_mode")
_PATCH = ("patchText", "patch", "input", "command")


class ToolMapper:
    def __init__(self, engine: PolicyEngine, adapter: Adapter, event: Event) -> None:
        self._engine, self._event, self._agent = engine, event, adapter.name
        self._use = None if event.server else adapter.tools.get(event.tool)
        self._cwd = os.path.join(engine.root, event.cwd)

    def operations(self) -> list[Operation]:
        """Raises ValueError for a call that lacks what its tool needs."""
        event, args = self._event, self._event.args
        if not event.tool:
            raise ValueError("the payload names no tool")
        match self._use:
            case None:
                name = f"{event.server}.{event.tool}" if event.server else event.tool
                return [Operation("tool", tool=name, arguments=args, agent=self._agent)]
            case "shell":
                op = self._command_operation(self._command())
                return [op, *self._patched_by(op)]
            case "powershell":
                return [self._command_operation(self._command())]
            case "keys" | "powershell-keys":
                return [self._typed(_text(args, _KEYS))]
            case "read":
                return [self._file_operation("read", *(self._paths() or [self._required(_PATH)]))]
            case "search":
                return [self._file_operation("search", path) for path in self._searched()]
            case "delete":
                path = self._required(_PATH)
                return [self._file_operation("delete", path, recursive=os.path.isdir(self._absolute(path)))]
        if self._use == "patch" or (not _key(args, _PATH) and _key(args, _PATCH)):
            from cortex.hooks.apply_patch import read_patch

            return [op for file in read_patch(self._required(_PATCH)) for op in self._patched(file)]
        edits = args.get("edits")
        return [self._written(table(edit)) for edit in (edits if isinstance(edits, list) and edits else [args])]

    def arguments(self, old: Operation, new: Operation) -> Payload | None:
        """The call's arguments with the change made, or None if they have no place for it."""
        if new.kind == "tool":
            return dict(new.arguments or {})
        if old.dialect != "bash" and new.command != old.command:
            return None  # rules write their commands for bash
        args = dict(self._event.args)
        changes = (
            (_COMMAND, old.command, new.command),
            (_PATH, old.paths[:1], new.paths[:1]),
            (_NEW, old.content, new.content),
            (_OLD, old.replaced, new.replaced),
        )
        for names, before, after in changes:
            if after != before:
                if not (key := _key(args, names)) or after is None:
                    return None
                args[key] = os.fsdecode(after[0] if isinstance(after, tuple) else after)
        return args if old.paths[1:] == new.paths[1:] else None

    def _command_operation(self, command: str) -> Operation:
        cwd = resolve(self._absolute(_text(self._event.args, _DIRECTORY) or "."))
        op = Operation("shell", command=command, cwd=cwd, agent=self._agent)
        return replace(op, dialect="powershell") if self._use in ("powershell", "powershell-keys") else op

    def _typed(self, keys: str) -> Operation:
        """Any program may be reading these keys, so a line that is no command is left out, and not asked about."""
        text = re.sub(r"\{(?:up|down|left|right|backspace)\}", "", keys.replace("{enter}", "\n"))
        if self._engine.builtin_rules.script(whole := self._command_operation(text)):
            return whole
        lines = (line for line in text.splitlines() if self._engine.builtin_rules.script(self._command_operation(line)))
        return self._command_operation("\n".join(lines))

    def _command(self) -> str:
        words = self._event.args.get("command")
        if not isinstance(words, list):
            return self._required(_COMMAND)
        import shlex

        return shlex.join(map(str, words))

    def _paths(self) -> list[str]:
        given = [
            _text(self._event.args, _PATH),
            *_texts(self._event.args, _PATHS if self._use == "read" else ("paths",)),
        ]
        return list(filter(None, given))

    def _searched(self) -> Iterator[str]:
        """The paths to judge for a search. If its glob selects secret files, a sample of those is judged too."""
        for path in self._paths() or ["."]:
            yield path
            for glob in _texts(self._event.args, _GLOB):
                aim = os.path.join(path, glob.replace("**/", "").replace("*", ""))
                if not glob.startswith("!") and is_secret(self._absolute(aim)):
                    yield aim

    def _written(self, edit: Payload) -> Operation:
        old = _encoded(_text(edit, _OLD)) if _key(edit, _OLD) or self._use == "edit" else None
        detail = ", ".join(f"{name}={edit[name]!r}" for name in _EDIT_OPTIONS if edit.get(name) not in (None, False))
        return self._file_operation(
            "write", self._required(_PATH), content=_encoded(_text(edit, _NEW)), replaced=old, detail=detail
        )

    def _patched_by(self, op: Operation) -> Iterator[Operation]:
        if "apply_patch" in op.command or "applypatch" in op.command:
            from cortex.hooks.apply_patch import patches_in

            for directory, file in patches_in(op.command, op.cwd):
                yield from self._patched(file, directory)

    def _patched(self, file: "FilePatch", directory: str = "") -> Iterator[Operation]:
        path, target = (
            os.path.join(directory, os.path.expanduser(name)) for name in (file.path, file.moved_to or file.path)
        )
        if file.verb == "delete":
            yield self._file_operation("delete", path)
            return
        if file.moved_to:
            yield self._file_operation("move", path, target)
        old = _encoded("".join(file.removed)) if file.verb == "update" else None
        new = _encoded("".join(file.added))
        yield self._file_operation(
            "write", target, content=new, replaced=old, detail=_patch_digest(file), hunks=file.text
        )

    def _file_operation(self, kind: Kind, *paths: str, **details: Any) -> Operation:
        return self._engine.file_operation(kind, *map(self._absolute, paths), agent=self._agent, **details)

    def _absolute(self, path: str) -> str:
        return os.path.join(self._cwd, os.path.expanduser(path))

    def _required(self, names: tuple[str, ...]) -> str:
        if not (text := _text(self._event.args, names)):
            raise ValueError(f"the call of {self._event.tool} has no {names[0]}")
        return text


def _patch_digest(file: "FilePatch") -> str:
    """Tells apart two patches that change the same lines at different places, so that one permit covers only one."""
    if file.verb != "update":
        return ""
    import hashlib

    return f"patch {hashlib.sha256(_encoded(file.text)).hexdigest()[:12]}"


def _key(args: Payload, names: tuple[str, ...]) -> str:
    """The first of these names under which the call has a string."""
    return next((name for name in names if isinstance(args.get(name), str)), "")


def _text(args: Payload, names: tuple[str, ...]) -> str:
    return args[key] if (key := _key(args, names)) else ""


def _texts(args: Payload, names: tuple[str, ...]) -> list[str]:
    lists = (value if isinstance(value := args.get(name), list) else [value] for name in names)
    return [item for items in lists for item in items if isinstance(item, str)]


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")
