"""What the monitor is told, and what it keeps of that."""

from typing import Literal

from msgspec import Struct

PROGRAM = "code_mode"  # the tool of a program as a whole
USER = "User"  # the tool of a user's message, whose text is the output

# `look` changes nothing, `chore` is housekeeping such as `mkdir`, `wait` polls, and `run` is any other command.
Role = Literal["user", "look", "edit", "chore", "wait", "run", "tests", "typecheck", "lint", "build"]
CHECKS: tuple[Role, ...] = ("tests", "typecheck", "lint", "build")


class Event(Struct, frozen=True, gc=False):
    tool: str  # Bash, Read, Write, Edit, or another name
    command: str | None = None  # for another tool, its arguments
    paths: list[str] | None = None
    lines: list[int | None] | None = None
    old: str | None = None
    new: str | None = None
    output: str | None = None
    exit_code: int | None = None


class Observation(Struct, omit_defaults=True, gc=False):
    """Stored in the journal: a field keeps its name and meaning."""

    role: Role
    key: str  # equal for the same action
    label: str = ""  # the action in a few words
    result: str = ""  # equal for the same output; empty for none
    failed: bool = False
    is_sure: bool = False  # an exit code, or a tool's own summary, says whether it failed
    error: str = ""  # equal for the same error, whatever surrounds it
    error_line: str = ""
    problems: int | None = None  # failing tests, or diagnostics
    total: int | None = None  # tests
    failing: list[str] = []
    paths: list[str] = []
    changes: bool = False  # it changed files
    before: str = ""  # equal for the same old text of an edit
    after: str = ""
    gist: str = ""  # equal for the same change in other surroundings
    is_probe: bool = False  # it shows how things stand, and neither fails nor says that all is well
    waits: bool = False  # it sleeps, or asks how something is getting on
    words: list[str] = []  # of a user's message
    command: str = ""  # the whole of a shell command, unless it is very long
    program: str = ""  # equal for the same program
