"""The types through which the hook speaks to every harness in the same way.

    the harness's payload -> Adapter.parse -> Event -> the hook decides -> Answer -> Adapter.format -> Reply

Each harness has one `Adapter`, in `cortex.hooks.adapters`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from cortex.types import Action

Payload = dict[str, Any]
# When an event is sent: before or after a tool call, when the user sends a message, or when the agent stops.
Moment = Literal["before", "after", "prompt", "stop"]
# What one of a harness's own tools does. `keys` types into a shell that is running.
Use = Literal["shell", "powershell", "keys", "powershell-keys", "read", "search", "write", "edit", "patch", "delete"]


class Hook(Struct, frozen=True):
    """An event for which `cortex install` registers the command `cortex hook --agent NAME --event EVENT`."""

    event: str  # the harness's name for it
    moment: Moment


class Capabilities(Struct, frozen=True):
    """What a harness lets a hook do. Every harness lets it deny a call."""

    ask: bool  # put a question to the user
    modify: bool  # change a call's arguments
    note: bool  # add a line to a tool's result
    send_back: bool  # make an agent continue when it wants to stop


class Event(Struct, frozen=True):
    """One payload of a harness, in neutral terms. A field that the harness does not send stays empty."""

    name: str  # the harness's name for the event
    moment: Moment
    session: str = ""
    cwd: str = ""
    # Where the harness was started, if its `cwd` can leave the project. "." means the hook's working directory.
    launched_in: str = ""
    call: str = ""  # the call's id, where the harness has one
    sent_at: str = ""  # the payload's timestamp, in any form
    tool: str = ""
    server: str = ""  # an MCP tool's server, if the harness names it
    args: Payload = {}
    output: str = ""  # the tool's output, or the user's message
    exit_code: int | None = None
    failed: bool = False
    in_background: bool = False  # after a command: the harness lets it run on
    duration: float | None = None  # seconds for which the tool ran, without the wait for approval
    transcript: str = ""  # the file in which Claude Code keeps the conversation
    # What the MCP server cannot learn from the harness itself, such as its mode. None if it gets no call's id.
    facts: dict[str, str] | None = None
    was_sent_back: bool = False  # at a stop: a hook has already made the agent continue
    can: Capabilities | None = None  # set if this event allows other things than `Adapter.can`


class Answer(Struct, frozen=True):
    """What the hook wants to tell the harness, in neutral terms.

    Before a tool runs, it is a verdict. After a tool, `note` is shown to the model. At a stop, a `note` makes the agent
    continue.
    """

    action: Action = "pass"
    reason: str = ""
    args: Payload | None = None  # all of the call's new arguments
    note: str = ""
    warning: str = ""  # for the user, where the harness can show one


class Reply(Struct, frozen=True):
    """What the hook's process prints, and its exit code."""

    stdout: Payload | None = None  # printed as JSON
    stderr: str = ""
    exit_code: int = 0


class Adapter(Struct, frozen=True):
    """All that the hook knows about one harness."""

    name: str  # the value of `--agent`
    title: str  # the name that people know
    can: Capabilities
    hooks: tuple[Hook, ...]
    tools: Mapping[str, Use]  # its own tools, by name; any other is judged as an outside tool
    parse: Callable[[Payload, str], Event | None]  # also takes `--event`; returns None for an event to ignore
    format: Callable[[Event, Answer], Reply]
    silence: Reply = Reply()  # the reply that lets a call through when the event is not known
    writable: tuple[str, ...] = ()  # its own plan and memory directories, below the home directory; `*` is one name
    home_variable: str = ""  # an environment variable that replaces the first directory of those paths
    refuses_by_exit_code: bool = False  # with the reason on standard error, which must then carry no log


def moment_of(name: str, hooks: tuple[Hook, ...]) -> Moment | None:
    """The moment of the event with this name, or None if it is not one of `hooks`."""
    return next((hook.moment for hook in hooks if hook.event == name), None)
