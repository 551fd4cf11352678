"""What a refused operation would do, stored with its permit for the person who may grant it.

A `Preview` is made when the operation is refused, since only then are its content and input at hand. All of it is
masked and bounded. It must agree with `PendingApproval._fingerprint_of`: `scope` names what the fingerprint leaves
open, where a retry could do more than the preview shows.
"""

import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from cortex.gate import messages
from cortex.policy.engine import PolicyEngine
from cortex.types import Operation, Verdict
from cortex.util.masking import MASK, map_strings, mask_settings
from cortex.util.secrets import is_secret, is_secret_name
from cortex.util.terminal import storable

FORMAT = 1
_MAX_TEXT = 100_000  # characters of a command, an input or the like
_MAX_TITLE = 300
_MARGIN = 16_000  # more is masked than is kept, so that a secret that lies across the cut is still recognised
_CHANGES = ("write", "delete", "move", "copy")


class Text(msgspec.Struct, frozen=True):
    label: str
    text: str
    left_out: int = 0  # characters, from the end


class Preview(msgspec.Struct):
    title: str
    rules: list[str] = []
    reason: str = ""
    session: str = ""
    agent: str = ""  # the saved agent, in any of whose runs the permit may be used
    harness: str = ""  # the one whose own tool this is a call of
    unconfined: bool = False
    repeat_warning: str = ""
    texts: list[Text] = []
    diff: str = ""  # in git's format
    remarks: list[str] = []  # on what the diff lacks
    scope: list[str] = []
    states: dict[str, str] = {}  # the `state_of` each path that the diff was made from
    has_secret_content: bool = False  # so the turn's program, which may spell that out, is not shown either
    format: int = FORMAT


def encode(preview: Preview) -> str:
    return msgspec.json.encode(map_strings(msgspec.to_builtins(preview), storable)).decode()


def decode(details: str) -> Preview | None:
    """None if there is no preview, or one that this release cannot read."""
    try:
        found = msgspec.json.decode(details, type=Preview)
    except msgspec.DecodeError:
        return None
    return found if found.format == FORMAT else None


def state_of(path: str) -> str:
    """A value that changes when a file does. It is empty if there is nothing at the path."""
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def preview(
    operations: Sequence[Operation],
    verdicts: Sequence[Verdict],
    engine: PolicyEngine,
    base_env: Mapping[str, str],
    unconfined: bool,
) -> Preview:
    """Reads the files that the operations would change."""
    mask = engine.mask
    title = "; ".join(dict.fromkeys(_title(op, engine) for op in operations))
    shown = _bounded("", title, mask, _MAX_TITLE)
    found = Preview(
        title=shown.text + ("…" if shown.left_out else ""),
        rules=[mask(rule) for rule in dict.fromkeys(rule for one in verdicts for rule in one.rules)],
        reason=mask(" ".join(dict.fromkeys(one.reason for one in verdicts))),
        harness="" if operations[0].agent == "cortex" else operations[0].agent,
        unconfined=unconfined,
        texts=[_bounded(*pair, mask) for op in operations for pair in _texts(op, engine, base_env, unconfined)],
        scope=list(dict.fromkeys(filter(None, map(_scope, operations)))),
        has_secret_content=any(op.kind == "write" and _is_on_secret(op) for op in operations),
    )
    if shown.left_out and operations[0].paths:
        lines = (_title(replace(op, paths=paths), engine) for op in operations for paths in _each_alone(op))
        found.texts.insert(0, _bounded("Operations", "\n".join(lines), mask))
    if changes := [op for op in operations if op.kind in _CHANGES and not op.sql]:
        from cortex.gate.preview_diff import Simulation  # it loads the history's diff writer

        simulation = Simulation(changes, engine.zones, mask)
        found.diff, found.remarks = simulation.diff(), list(map(mask, simulation.remarks))
        found.has_secret_content |= simulation.has_secret_content
        found.states = {path: state_of(path) for path in simulation.compared if mask(storable(path)) == path}
    return found


def _title(op: Operation, engine: PolicyEngine) -> str:
    """`messages.describe`, without what the preview shows apart."""
    if op.kind == "shell":
        return mask_settings(f"fetch {op.address}") if op.address else f"run {op.command}"
    if op.kind == "tool":
        return f"call {op.tool}"
    if op.sql:
        return f"run SQL on {messages.target(op, engine.zones)}"
    text = messages.describe(replace(op, content=None, detail="" if op.hunks else op.detail), engine.zones)
    return f"edit{text.removeprefix('write')}" if op.replaced is not None else text


def _each_alone(op: Operation) -> list[tuple[str, ...]]:
    return [(path,) for path in op.paths] if op.kind == "read" else [op.paths]


def _texts(
    op: Operation, engine: PolicyEngine, base_env: Mapping[str, str], unconfined: bool
) -> Iterator[tuple[str, str]]:
    """Each label with its text, which is yet to be masked."""
    if op.sql:
        yield "SQL", "Not shown, since the database is a secret file." if _is_on_secret(op) else op.sql
    elif op.kind == "tool":
        # Each string is masked by itself too, since JSON's escapes can disguise a secret.
        arguments = map_strings(json.loads(json.dumps(dict(op.arguments or {}), default=repr)), engine.mask)
        yield "Arguments", json.dumps(arguments, indent=2, ensure_ascii=False)
    elif op.kind == "shell":
        yield ("Request, as a curl command", mask_settings(op.command)) if op.address else ("Command", op.command)
        if op.stdin:
            is_text = b"\0" not in op.stdin
            text = op.stdin.decode(errors="replace") if is_text else f"{len(op.stdin):,} bytes of binary data"
            yield "Body" if op.address else "Input", text
        if variables := messages.variables(op, base_env):
            hidden = ((name, MASK if is_secret_name(name) else shlex.quote(value)) for name, value in variables)
            yield "Environment", "\n".join(f"{name}={value}" for name, value in hidden)
        if op.revealed:
            yield "Hidden files that it may read", "\n".join(map(engine.zones.short, op.revealed))
        if not op.address:
            yield "Directory", op.cwd or engine.root
        if op.agent == "cortex":
            yield "Confinement", "None: it runs unconfined" if unconfined else "The same as for any command"
    if op.kind in ("shell", "tool") and op.detail:
        yield "Note", op.detail


def _scope(op: Operation) -> str:
    """What a permit for this operation leaves open."""
    if op.kind == "shell" and op.address:
        return ""
    if op.kind == "shell":
        whose = "" if op.agent == "cortex" else " The harness chooses its environment, and whether it is sandboxed."
        return f"Scripts and files that the command uses may have changed by the time that it runs.{whose}"
    if op.kind == "connect":
        return "It covers one connection, whatever is sent over it."
    if op.kind in ("read", "search"):
        return "It covers whatever is at these paths at the retry."
    if op.kind in ("delete", "move", "copy", "link"):
        return "It is for the paths, so it covers whatever they hold at the retry, also if that is not what is shown."
    if op.kind != "write" or op.sql:
        return ""
    if op.is_streamed and op.content is None:
        return "The program has only opened the file so far, so this covers any content that it then writes."
    if op.is_streamed:
        return "The program writes through an open file. It must begin with this text, and may then add any other."
    if op.replaced is not None:
        return "It is for this old and new text, wherever in the file the retry makes the change."
    if op.content is None or op.detail.startswith("appending"):
        return ""
    return "Only this content passes, but it replaces whatever the file holds at the retry."


def _is_on_secret(op: Operation) -> bool:
    return any(map(is_secret, op.paths + op.spelled))


def _bounded(label: str, text: str, mask: Callable[[str], str], most: int = _MAX_TEXT) -> Text:
    masked, rest = mask(text[: most + _MARGIN]), max(len(text) - most - _MARGIN, 0)
    kept = min(most, len(masked) - _MARGIN // 2) if rest else most  # masks may have made it shorter
    return Text(label, masked[: max(kept, 0)], max(len(masked) - kept, 0) + rest)
