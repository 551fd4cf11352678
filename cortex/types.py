"""The types that all packages share: an operation, the verdict on it, and the base of Cortex's errors."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Action = Literal["pass", "modify", "ask", "deny"]
Kind = Literal[
    "read", "search", "write", "mkdir", "chmod", "delete", "move", "copy", "link", "shell", "tool", "connect"
]

TOOL_NAMES = ("code_mode", "dsh_exec")  # Cortex's own tool, and another name for it
STRICTNESS: dict[Action, int] = {"pass": 0, "modify": 1, "ask": 2, "deny": 3}


class CortexError(Exception):
    """A wrong argument, bad settings or unusable stored data. The message names the cause.

    What a program does wrong is never raised; it is a `Result.status`.

    Example:
        >>> Session(".", id="")
        Traceback (most recent call last):
        cortex.types.CortexError: a session's id must be a string that is not empty, not ''
    """


class NobodyToAsk(Exception):
    """Raised by an `approve` function when no person is there to answer."""


class Dismissed(NobodyToAsk):
    """The user closed a question without answering it."""


class Operation(Struct, frozen=True, gc=False):
    """One thing that an agent is about to do.

    `move`, `copy` and `link` (a hard link) have two paths: the source, then the target. `read` may have thousands.
    `search` names the file or directory searched. `write` covers making a symbolic link; `chmod`, owners and times.
    `connect` is a command's connection out of the strict sandbox.
    """

    kind: Kind
    paths: tuple[str, ...] = ()  # absolute, with links and `..` resolved
    spelled: tuple[str, ...] = ()  # the same paths as written, joined to the current directory; empty if no different
    recursive: bool = False
    content: bytes | None = None  # what a write puts into the file, or an edit's new text, where that is known
    replaced: bytes | None = None  # an edit's old text
    previous: bytes | None = None  # what the file held, if opening it has emptied it
    detail: str = ""  # what else the user must know to approve it, such as "appending"
    command: str = ""  # bash source; an argument list arrives quoted
    cwd: str = ""  # empty means the workspace
    env: Mapping[str, str] | None = None  # the command's variables, where they are known
    stdin: bytes | None = None
    unconfined: bool = False  # the command is to run outside the sandbox
    tool: str = ""  # the name of an outside tool
    arguments: Mapping[str, object] | None = None  # ... and what it is called with
    destructive: bool = False  # ... and whether it is taken to destroy things
    agent: str = "cortex"  # the harness whose own tool does this, or `cortex` for a program
    revealed: tuple[str, ...] = ()  # the hidden files that the command is to see
    address: str = ""  # a connection's `host:port`, which `arguments` has apart; for `fetch`'s command, the URL
    dialect: Literal["bash", "powershell"] = "bash"  # the language of `command`
    is_streamed: bool = False  # a write through an open file, so more content may follow
    # These are only for showing a write to whoever approves it.
    new_text: str | None = None  # the whole file after an edit, where that is known
    hunks: str = ""  # of the harness's patch that the edit comes from
    sql: str = ""  # what changes a database


class Target(Struct, frozen=True, gc=False):
    """A path that a command names as one that it will change."""

    path: str  # absolute, with links resolved
    is_removed: bool = False  # it is deleted or moved, with all that is below it
    moved_to: str = ""
    name: str = ""  # if given, a glob for the names below `path` that are meant, as with `find -name`


class Verdict(Struct, frozen=True, gc=False):
    """What the rules say about an operation. Where several fire, the strictest action wins."""

    action: Action = "pass"
    rules: tuple[str, ...] = ()  # the deciding one first; a built-in rule is listed as its group, then its id
    reason: str = ""
    safer: str = ""  # what the agent can do instead
    matched: str = ""  # the path, or the part of the command, that the deciding rule matched
    operation: Operation | None = None  # what to do instead, if a rule modified the operation
    overruled: tuple[str, ...] = ()  # the rules that fired too, and gave way to those in `rules`

    @property
    def fired(self) -> tuple[str, ...]:
        """Every rule that fired, the deciding one first."""
        return tuple(dict.fromkeys(self.rules + self.overruled))

    def over(self, *others: "Verdict") -> "Verdict":
        """This verdict, with a record of the rules of those that it takes the place of."""
        names = dict.fromkeys(name for one in (self, *others) for name in one.fired if name not in self.rules)
        return replace(self, overruled=tuple(names)) if names else self


PASS = Verdict()
