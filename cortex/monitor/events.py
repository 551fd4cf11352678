"""The monitor's input, `Event`, and the summary that it keeps of one, `Observation`.

They are apart from the rest of the package so that code which only makes events need not import the detectors.
"""

from typing import Literal

from msgspec import Struct

PROGRAM = "code_mode"  # the `tool` of an event for a program as a whole
USER = "User"  # the `tool` of an event for a user's message, whose text is the `output`

# What an action is for. `look` changes nothing, `chore` is housekeeping such as `mkdir`, `wait` polls, and `run` is any
# command that has no other role.
Role = Literal["user", "look", "edit", "chore", "wait", "run", "tests", "typecheck", "lint", "build"]
CHECKS: tuple[Role, ...] = ("tests", "typecheck", "lint", "build")
# What part of a command does to the agent's changes. `undo` takes them all out, `discard` those of some files, `apply`
# puts some in, and `swap` may do either, as `git revert` does. `run` is a check or a script between the others.
Move = Literal["stash", "pop", "drop", "undo", "discard", "swap", "apply", "run"]


class Event(Struct, frozen=True, gc=False):
    """One tool call with its result.

    This is also a line of the files that `cortex replay` reads. `cortex fabric train` stores hashes of the fields in
    this order, so neither their names nor their order may change.
    """

    tool: str  # Bash, Read, Write, Edit, or another name
    command: str | None = None  # for a tool other than Bash, its arguments
    paths: list[str] | None = None
    lines: list[int | None] | None = None  # the range that was read
    old: str | None = None  # the text that an edit replaced
    new: str | None = None
    output: str | None = None
    exit_code: int | None = None  # None if it is not known


class Observation(Struct, omit_defaults=True, gc=False):
    """What the detectors need of an event, with hashes in place of long texts.

    It is stored, so each field must keep its name and its meaning.
    """

    role: Role
    key: str  # a hash of the action
    label: str = ""  # the action in a few words
    result: str = ""  # a fingerprint of the output; empty if there was none
    failed: bool = False
    is_sure: bool = False  # `failed` comes from an exit code or a tool's own summary, and is no guess
    error: str = ""  # a fingerprint of the error alone, without the rest of the output
    error_line: str = ""  # the line that states the error best
    problems: int | None = None  # the number of failing tests, or of diagnostics
    total: int | None = None  # the number of tests
    failing: list[str] = []  # the names of the first failing tests or diagnostics
    paths: list[str] = []
    changes: bool = False  # it changed files
    before: str = ""  # a hash of an edit's old text
    after: str = ""  # a hash of its new text
    gist: str = ""  # a hash of only the tokens that an edit removed and added; equal for one change in many files
    is_probe: bool = False  # its output shows some state, and says neither that it failed nor that all is well
    waits: bool = False  # it sleeps, or polls something that is still running
    words: list[str] = []  # of a user's message
    command: str = ""  # the whole of a shell command, unless it is very long
    program: str = ""  # a hash of a program's code
    shown: str = ""  # a hash of what a program read and printed; equal for two programs that differ only in code
    is_timing: bool = False  # it measures speed, so it brings news even if `result` is the same
    moves: list[Move] = []  # in order; empty unless it stashes, reverts or applies changes
    seems_fine: bool = False  # a probe that exited with 0, if only through a pipe, or that mentions success
    durations: list[float] = []  # in seconds: the last that a probe printed, or those that a failure complains of
