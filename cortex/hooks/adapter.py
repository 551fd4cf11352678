"""What an adapter is: a harness's payload becomes an `Event`, and an `Answer` becomes that harness's `Reply`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from cortex.types import Action

Payload = dict[str, Any]
Moment = Literal["before", "after", "prompt", "stop"]
Use = Literal["shell", "read", "search", "write", "edit", "patch", "delete"]


class Hook(Struct, frozen=True):
    """An event that must be registered, to run `cortex hook --agent NAME --event EVENT`."""

    event: str  # the harness's name for it
    moment: Moment


class Capabilities(Struct, frozen=True):
    """What a harness lets a hook do. All of them can deny."""

    ask: bool  # put a question to the user
    modify: bool  # change a call's arguments
    note: bool  # add a line to a tool's result
    send_back: bool  # make an agent that stops go on


class Event(Struct, frozen=True):
    name: str  # the harness's own
    moment: Moment
    session: str = ""
    cwd: str = ""
    launched_in: str = ""  # for a harness whose `cwd` may wander out of the project; "." is the hook's own directory
    call: str = ""  # the call's id, where the harness has one
    sent_at: str = ""  # the payload's timestamp, in any form
    tool: str = ""
    server: str = ""  # for an MCP tool, where the harness tells it apart from the tool's name
    args: Payload = {}
    output: str = ""  # a tool's, or the user's message
    exit_code: int | None = None
    failed: bool = False
    was_sent_back: bool = False  # at a stop: a hook has already made the agent go on
    can: Capabilities | None = None  # where this event differs from what the adapter declares


class Answer(Struct, frozen=True):
    """Before a tool, a verdict. After one, `note` is for the model. At a stop, a `note` sends the agent back."""

    action: Action = "pass"
    reason: str = ""
    args: Payload | None = None  # all of the call's new arguments
    note: str = ""
    warning: str = ""  # for the user, where the harness can show one


class Reply(Struct, frozen=True):
    stdout: Payload | None = None  # printed as JSON
    stderr: str = ""
    exit_code: int = 0


class Adapter(Struct, frozen=True):
    name: str
    title: str
    can: Capabilities
    hooks: tuple[Hook, ...]
    tools: Mapping[str, Use]  # any other tool is judged as an outside tool
    parse: Callable[[Payload, str], Event | None]  # given `--event`; None for an event of no interest
    format: Callable[[Event, Answer], Reply]
    silence: Reply = Reply()  # lets a call through, where not even the event is known
    writable: tuple[str, ...] = ()  # its own plan and memory directories, below the home directory; `*` is one name
    home_variable: str = ""  # names a directory that stands in for the first name of those


def moment_of(name: str, hooks: tuple[Hook, ...]) -> Moment | None:
    return next((hook.moment for hook in hooks if hook.event == name), None)
