"""`cortex run`: run one program as a turn, and print its result."""

import contextlib
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

import click

from cortex.cli import terminal
from cortex.cli.common import directory_option, gc_paused, json_option, print_json, project_root, start_directory
from cortex.cli.progress import showing_progress
from cortex.config.settings import MIB
from cortex.types import CortexError
from cortex.util.terminal import printable
from cortex_sdk.text import decode

# The session applies `limits.program_mb`. This only keeps an endless stream out of memory.
_MAX_PROGRAM_BYTES = 64 * MIB


@click.command()
@click.argument("file", required=False)
@click.option("-c", "code", metavar="CODE", help="The program itself, in place of a file.")
@click.option(
    "--session",
    "session_id",
    metavar="ID",
    default="default",
    help="The session whose state to use; without this, `default`.",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="The turn's time limit.")
@click.option("--atomic", is_flag=True, help="Undo the turn's changes if it fails.")
@click.option("--input", "pairs", metavar="NAME=TEXT", multiple=True, help="Set inputs[NAME]. Can be repeated.")
@json_option
@directory_option
def run(
    file: str | None,
    code: str | None,
    session_id: str,
    timeout: float | None,
    atomic: bool,
    pairs: tuple[str, ...],
    as_json: bool,
) -> int:
    """Run a Python program as one turn.

    The program comes from FILE, from -c, or from standard input. It has view, read, write, edit, glob, grep, sh, git
    and state, and `help(sh)` in a program explains one of them. Example: cortex run -c 'grep("TODO")'
    """
    with gc_paused():  # late, to keep `cortex --help` fast
        from cortex.permissions import harness
        from cortex.session.runner import SessionRunner
        from cortex.session.services import TurnRequest

    if timeout is not None and not 0 < timeout < math.inf:
        raise CortexError(f"--timeout must be a positive number of seconds, not {timeout:g}")
    if code is not None and file is not None:
        raise CortexError("give the program either as FILE or with -c, not both")
    inputs = dict(map(_named_input, pairs))
    program = _read_program(file) if code is None else _decoded(os.fsencode(code), "-c")
    with (
        contextlib.closing(SessionRunner(project_root(), session_id, terminal.approve)) as session,
        on_signals(session.cancel) as signals,
        showing_progress(lambda: session.services.history.progress),
    ):
        result = session.run(TurnRequest(program, timeout, atomic, inputs, harness=harness.find(session.root)))
        session.services.pool.hang_up()
        jobs = session.running_jobs
        value = session.services.engine.secrets.mask_data(result.value) if as_json else None
    if as_json:
        images = [image._as_json() for image in result.images]
        print_json(vars(result) | {"value": value, "images": images, "ok": result.ok})
    else:
        text = printable(result.text) if sys.stdout.isatty() else result.text
        print(text.removesuffix("\n"), flush=True)
        if result.images:
            kinds = ", ".join(image.media_type for image in result.images)
            click.echo(f"cortex: images are not printed ({kinds}). With --json they are under `images`.", err=True)
    if jobs:
        lasting = "Jobs last from turn to turn under `cortex mcp` and in a Session."
        click.echo(f"cortex: background jobs end with this command: {printable(', '.join(jobs))}. {lasting}", err=True)
    if signals:
        return 128 + signals[0]
    return 0 if result.ok else 1


def _named_input(pair: str) -> tuple[str, str]:
    name, equals, text = pair.partition("=")
    if not (name and equals):
        raise CortexError(f"--input takes NAME=TEXT, not {pair!r}")
    return name, text


def _read_program(file: str | None) -> str:
    """The program in a file or on standard input. A file is sought in the `-C` directory, then the current one."""
    if file is None and sys.stdin.isatty():
        raise CortexError("give a program: a FILE, -c CODE, or - to type it")
    name = "standard input" if file in (None, "-") else file
    try:
        if file is None or file == "-":
            data = sys.stdin.buffer.read(_MAX_PROGRAM_BYTES + 1)
        else:
            beside = os.path.join(start_directory(), file)
            with open(beside if os.path.exists(beside) else file, "rb") as opened:
                data = opened.read(_MAX_PROGRAM_BYTES + 1)
    except OSError as error:
        raise CortexError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > _MAX_PROGRAM_BYTES:
        raise CortexError(f"{name} is too large for a program: over {_MAX_PROGRAM_BYTES // MIB} MiB")
    if file is None and not data:
        raise CortexError("give a program: a FILE, -c CODE, or standard input")
    return _decoded(data, str(name))


def _decoded(data: bytes, name: str) -> str:
    try:
        return decode(data, name).replace("\r\n", "\n").replace("\r", "\n")
    except ValueError:
        raise CortexError(f"{name} is a binary file, not a program") from None


@contextlib.contextmanager
def on_signals(cancel: Callable[[], object]) -> Iterator[list[int]]:
    """Within the block, SIGINT and SIGTERM call `cancel` instead of raising. Yields a list of the signals received.

    The turn then ends in an orderly way, and its result can still say what it had changed.
    """
    received: list[int] = []
    over = threading.Event()

    def keep_cancelling() -> None:
        # The signal may have come just before the turn began.
        cancel()
        while not over.wait(0.05):
            cancel()

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            threading.Thread(target=keep_cancelling, daemon=True).start()

    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        over.set()
        for number, handler in before.items():
            signal.signal(number, handler)
