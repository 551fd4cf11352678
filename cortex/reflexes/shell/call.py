"""What reading a command finds: programs called, and files touched."""

from typing import Literal

from msgspec import Struct

from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.options import Options, parse_options
from cortex.reflexes.shell.scope import Scope

# `scan` reads a whole folder; `replace` overwrites one; `remove` is the source of a move; `wipe` is a recursive delete.
Touch = Literal["read", "scan", "write", "replace", "mkdir", "chmod", "chmod-tree", "delete", "wipe", "remove"]


class Call(Struct, eq=False):
    name: str  # without its folder
    args: list[str]
    scope: Scope
    stdin: str
    text: str  # the source of the simple command that it comes from
    parent: "Call | None" = None  # the wrapper or shell that runs it
    program: str = ""  # as it was written
    feeder: "Call | None" = None  # the call before it in a pipeline
    _options: Options | None = None

    @property
    def options(self) -> Options:
        if self._options is None:
            self._options = parse_options(self.name, self.args)
        return self._options

    @property
    def operands(self) -> list[str]:
        return self.options.operands

    def has(self, *flags: str) -> bool:
        return self.options.has(*flags)


class Access(Struct):
    touch: Touch
    path: str  # joined to the current folder; it may hold marks and globs
    scope: Scope
    text: str
    call: Call | None = None  # none for a redirection
    copy: str = ""  # where what is read ends up, if it is only copied or moved


class Reading(Struct):
    calls: list[Call] = []
    accesses: list[Access] = []
    alarms: list[tuple[Rule, Call]] = []  # what only the flow of the script shows
    assigned: set[str] = set()
    has_unknown_program: bool = False
