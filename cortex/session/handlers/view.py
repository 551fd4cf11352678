"""`view`. `view_targets` finds what each target means, and `cortex.report.views` turns that into text."""

import fcntl
import sys
import termios
from typing import Any

from cortex.session.handlers.context import Turn, handles
from cortex.util.terminal import storable
from cortex_prompts import render
from cortex_sdk import errors, wire

_MOST_ERRORS = 6
_TRACEBACK = 200  # characters, besides the errors' own


@handles(wire.OutputSize)
def output_size(turn: Turn, call: wire.OutputSize, blob: bytes) -> int:
    """It runs in the loop that reads the output, so no bytes are on their way from the pipe to the transcript."""
    unread = fcntl.ioctl(turn.output_pipe, termios.FIONREAD, bytes(4))
    return turn.transcript.size + int.from_bytes(unread, sys.byteorder)


@handles(wire.View, slow=True)
def view(turn: Turn, call: wire.View, blob: bytes) -> tuple[str, int, list[tuple[Any, ...]]]:
    from cortex.report.views.budget import Meter, lay_out
    from cortex.session.handlers.view_targets import Targets

    meter = Meter(turn.settings.limits.text_chars)
    targets = Targets(turn, call.directory, meter)
    for target in call.targets:
        targets.add(target)
    pieces, failures = targets.pieces(), targets.failures[:_MOST_ERRORS]
    others = max(call.others, 0) + sum(len(str(failure)) + _TRACEBACK for failure in failures)
    gap = "\n" if call.spent else ""
    room = meter.room(max(call.spent, 0) + len(gap), others, call.is_last)
    text = storable(lay_out(pieces, meter, room, max(call.later, 0)))
    if pieces and not text:
        turn.note(render("view.out-of-room"))
    text = text and gap + text
    return text and f"{text}\n", meter.cost(text), [errors.flatten(failure) for failure in failures]
