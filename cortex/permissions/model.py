"""What a harness says about itself, and its permission rules in a form that all harnesses share."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from cortex.config.file_limits import FileLimits

SubjectKind = Literal["read", "search", "edit", "line", "command", "fetch", "tool"]


class Harness(Struct, frozen=True):
    """The harness that sends a turn."""

    name: str  # as for `--agent`
    directory: str  # where it was started, which decides the project settings that it reads
    environ: Mapping[str, str]
    arguments: tuple[str, ...] = ()  # its command line, if that can be read
    call: Mapping[str, Any] = {}  # what it says about this call, such as its mode; nothing that differs in each call
    workspace: str = ""  # the session's root, which is another directory once the agent has entered a worktree


class Subject(Struct, frozen=True, gc=False):
    """One thing that an operation does, and that a rule may name.

    | Kind | `text` |
    |---|---|
    | `read`, `edit` | An absolute path. A link is two subjects: as it was written, and resolved |
    | `search` | The directory or file that `glob` or `grep` searches. What `grep` finds in it is a `read` too |
    | `line` | A whole command line. `arguments` says whether it is `unconfined` |
    | `command` | One program of a command line, with its arguments. Each way to spell it is a subject |
    | `fetch` | A URL |
    | `tool` | An outside tool, as `server.tool` |
    """

    kind: SubjectKind
    text: str
    words: tuple[str, ...] = ()  # a command's; for a search, `glob` and its patterns, or `grep`
    arguments: Mapping[str, object] | None = None  # a tool's; a write's `content` and `replaced`; a line's `cwd`
    by_command: bool = False  # a command is seen to use this path or URL, rather than the program itself
    is_variant: bool = False  # not as written: `rm` for `/bin/rm`, what `sudo` runs, or a file in a named directory
    written: str = ""  # the source of a command that is no variant, with its quotes and variables


class Rule(Struct, frozen=True):
    action: Literal["allow", "ask", "deny"]  # `allow` only keeps later rules from applying
    text: str  # as the user wrote it
    source: str  # the path of its file, or words such as `the command line`
    kinds: tuple[SubjectKind, ...]
    matches: Callable[[Subject], object]  # called only with subjects of those kinds
    below: str = "/"  # no path outside this directory can match, which spares a walk of other trees


class Setting(Struct, frozen=True):
    """One of a harness's settings, for a message."""

    text: str
    source: str

    def __str__(self) -> str:
        return f"`{self.text}` in {self.source}"


class Unsupported(Struct, frozen=True):
    """A restriction that Cortex cannot honour, or a file that it cannot read."""

    text: str  # empty for a whole file
    source: str
    why: str  # a clause, in lower case
    fix: str = ""  # a sentence for the user


class HostSandbox(Struct, frozen=True):
    """A harness's sandbox that lets commands reach only some hosts."""

    setting: Setting
    hosts: tuple[str, ...]  # as in `shell.allow_hosts`
    hidden: tuple[str, ...]  # as in `shell.hide`


class Permissions(Struct, frozen=True):
    """All that one harness forbids."""

    rules: tuple[Rule, ...] = ()  # for each subject, the first that matches decides
    unsupported: tuple[Unsupported, ...] = ()
    read_only: Setting | None = None  # why nothing may be changed
    offline: Setting | None = None  # why commands may not use the network
    files: FileLimits | None = None  # what its own sandbox lets commands write and read
    sandbox: HostSandbox | None = None
    earlier: tuple["Permissions", ...] = ()  # versions whose rules hold too; `service` says when


NONE = Permissions()
