"""What the shell knows at one point of a script."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from cortex.reflexes.shell.model import BREAK, NAME, OPAQUE, UNKNOWN, UNSET

# A `container` is made for this command, so only the folders mounted into it matter.
Place = Literal["local", "remote", "container"]

_ALWAYS_SET = ("$", "!", "?", "#", "RANDOM", "USER", "LOGNAME", "UID", "HOSTNAME", "PPID", "BASHPID", "SECONDS")


class Scope(Struct):
    cwd: str  # as it was spelled, with `..` left in; it may hold marks
    environ: Mapping[str, str]
    assigned: dict[str, str] = {}
    outer: "Scope | None" = None
    pushed: tuple[str, ...] = ()
    place: Place = "local"
    mounts: tuple[tuple[str, str], ...] = ()  # a folder in the container, and the local one behind it
    elevated: bool = False

    def child(self) -> "Scope":
        return Scope(self.cwd, self.environ, {}, self, self.pushed, self.place, self.mounts, self.elevated)

    def get(self, name: str) -> str:
        if name == "PWD":
            return self.cwd
        scope: Scope | None = self
        while scope:
            if name in scope.assigned:
                return scope.assigned[name]
            scope = scope.outer
        if name in _ALWAYS_SET:
            return self.environ.get(name) or NAME
        return self.environ.get(name) or UNSET

    def set_arguments(self, arguments: list[str]) -> None:
        self.assigned["@"] = self.assigned["*"] = BREAK.join(arguments)
        for number in range(1, 10):
            self.assigned[str(number)] = arguments[number - 1] if number <= len(arguments) else UNSET

    def locate(self, path: str) -> str:
        return path if path.startswith(("/", *OPAQUE)) else f"{self.cwd}/{path}"

    def change_folder(self, path: str) -> None:
        self.assigned["OLDPWD"] = self.cwd
        located = self.locate(path.replace(UNSET, UNKNOWN)).rstrip("/") or "/"
        self.cwd = located if len(located) < 4096 else UNKNOWN
