"""`sh`, `sh.start`, `sh.job`, and the standard library's process calls."""

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator
from functools import partial

from cortex.effects import hints
from cortex.effects.commands import CommandExit, Launch, Spawned
from cortex.effects.jobs import Writes
from cortex.effects.shell import variable_hints
from cortex.feedback.turn_events import decode_output, of_call
from cortex.gate.gate import RunningCommand
from cortex.reflexes.output_filter import StreamFilter, without_hunks, without_secret_files
from cortex.sandbox.child import Sink
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.session import git_watch
from cortex.session.handlers.context import Turn, handles
from cortex.store.journal import started_job
from cortex.types import Operation
from cortex.util.paths import failure, resolve
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_SEARCHED_FOR_HINTS = 32768  # a long stack trace may follow the refused path
_OUTPUT_WHEN_CUT = 1500


@handles(wire.Run, slow=True)
def run(turn: Turn, call: wire.Run, blob: bytes, *, copies: tuple[Sink, Sink] | None = None) -> wire.RunReply:
    """`sh`: judge the command, checkpoint, run it in the sandbox, and record how it ended. `blob` is its input.

    `copies` get its stdout and stderr while it runs.
    """
    asked = operation_of(turn, call.command, blob, call.unconfined)
    deadline_pause = turn.deadline.paused() if call.timeout else contextlib.nullcontext()
    with turn.gate.command(asked) as running, deadline_pause, git_watch.starting(turn, running):
        launch = launch_of(turn, call.command, asked, running.op)
        if copies:
            copies = StreamFilter(partial(_filtered, turn, running), copies[0]).add, copies[1]
        try:
            outcome = turn.commands.run(launch, blob, call.timeout, turn.max_file, copies)
        except (FileNotFoundError, PermissionError) as error:
            # Answer as bash would, so that a list of arguments and a string fail alike.
            missing, name = isinstance(error, FileNotFoundError), os.fsdecode(launch.argv[0])
            message = render("effects.not_found", name=name) if missing else f"{name}: {error.strerror}"
            outcome = CommandExit(b"", os.fsencode(f"{message}\n"), 127 if missing else 126, False, 0)
        outcome = outcome._replace(stdout=_filtered(turn, running, outcome.stdout))
        _record_exit(turn, running, outcome)
        if outcome.overflowed:
            raise ValueError(render("effects.too_much_output", limit=f"{turn.settings.limits.file_mb:g}"))
    stderr = outcome.stderr + f"\n{outcome.stop_reason}\n".encode() if outcome.stop_reason else outcome.stderr
    return wire.RunReply(outcome.stdout, stderr, outcome.exit_code, outcome.timed_out, outcome.duration)


def _filtered(turn: Turn, running: RunningCommand, stdout: bytes) -> bytes:
    """A command's output without the content of files that may not be read."""
    stdout = _without_denied_hunks(turn, running.op, stdout)
    if turn.settings.mode == "enforce" and running.entry.outcome != "approved":
        return without_secret_files(running.op.command, running.op.cwd, stdout)
    return stdout


def _without_denied_hunks(turn: Turn, op: Operation, output: bytes) -> bytes:
    """A harness's rules hold in every mode, and no approval lifts them."""
    if not (judge := turn.gate.harness_rules):
        return output
    denied: set[str] = set()

    def is_denied(path: str) -> bool:
        if found := judge(Operation("read", (path,))).action == "deny":
            denied.add(turn.zones.short(path))
        return found

    output = without_hunks(op.command, op.cwd, output, is_denied)
    if denied:
        turn.note(render("search.git-denied", names=abbreviate_list(sorted(denied), 5)))
    return output


@handles(wire.Spawn, slow=True)
def spawn(turn: Turn, call: wire.Spawn, blob: bytes, *streams: int) -> int:
    """`subprocess`: start a command on the program's own descriptors. Returns its process id."""
    if len(streams) != wire.MAX_DESCRIPTORS:
        raise failure(errno.EMFILE)
    asked = operation_of(turn, call.command, blob, unconfined=False)
    with turn.gate.command(asked) as running, git_watch.starting(turn, running):
        launch = launch_of(turn, call.command, asked, running.op)
        on_exit = partial(_record_exit, turn, running, is_relayed=_is_printed(turn, streams[1]))
        return turn.commands.spawn(launch, list(streams), call.merged, turn.output_pipe, on_exit)


@handles(wire.Wait)
def wait(turn: Turn, call: wire.Wait, blob: bytes) -> int | None:
    child, settled = _spawned(turn, call.pid)
    if child.wait(0) is None and not call.block:
        return None
    if child.wait(0) is None or not settled.is_set():
        retry_in_thread()
    exit_code = child.wait()
    while not settled.wait(0.1) and not turn.over:
        pass
    return exit_code


@handles(wire.PauseDeadline)
def pause_deadline(turn: Turn, call: wire.PauseDeadline, blob: bytes) -> None:
    child = _spawned(turn, call.pid).child

    def wait_paused() -> None:
        with turn.deadline.paused():
            child.wait(call.seconds)

    if call.seconds > 0:
        turn.commands.in_background(wait_paused)


@handles(wire.Signal)
def signal(turn: Turn, call: wire.Signal, blob: bytes) -> None:
    child = _spawned(turn, call.pid).child
    if child.wait(0) is not None and not call.number:
        raise failure(errno.ESRCH)
    child.signal(call.number)


def _is_printed(turn: Turn, stream: int) -> bool:
    return os.path.sameopenfile(stream, turn.output_pipe)


def _spawned(turn: Turn, pid: int) -> Spawned:
    if pid not in turn.commands.spawned:
        raise failure(errno.EPERM, render("effects.not_ours"))
    return turn.commands.spawned[pid]


def operation_of(turn: Turn, command: wire.Command, stdin: bytes, unconfined: bool) -> Operation:
    if not command.argv:
        raise ValueError("the command is empty")
    words = [os.fsdecode(word) for word in command.argv]
    if any("\0" in word for word in words):
        raise ValueError("embedded null byte")
    cwd = resolve(os.path.join(turn.zones.root, os.fsdecode(command.cwd)))
    if not os.path.isdir(cwd):
        code = errno.ENOTDIR if os.path.exists(cwd) else errno.ENOENT
        raise OSError(code, os.strerror(code), turn.zones.short(cwd))
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in command.env.items()}
    source = words[0] if command.shell else shlex.join(words)
    wanted = () if unconfined else [resolve(os.path.expanduser(os.fsdecode(path))) for path in command.reveal]
    revealed = turn.shell.hidden_files.within(wanted)
    return Operation(
        "shell", command=source, cwd=cwd, env=env, stdin=stdin or None, unconfined=unconfined, revealed=revealed
    )


def launch_of(turn: Turn, command: wire.Command, asked: Operation, op: Operation) -> Launch:
    """How to start `op`, which is `asked` unless a rule modified it."""
    needs_no_shell = not command.shell and op.command == asked.command
    argv = command.argv if needs_no_shell else turn.shell.in_bash(op.command)
    umask = turn.umask if command.umask is None else command.umask
    return Launch(argv, op.cwd, command.env, op.unconfined, umask, op.revealed)


def _record_exit(turn: Turn, running: RunningCommand, outcome: CommandExit, is_relayed: bool = False) -> None:
    turn.shell.git_guard.command_ended(running)
    running.end()
    op, entry = running.op, running.entry
    entry.outcome = "timed out" if outcome.timed_out else entry.outcome
    turn.gate.record_exit(op, entry, decode_output(outcome.stdout, outcome.stderr), outcome.exit_code)
    turn.handled += len(outcome.stdout) + len(outcome.stderr)
    output = decode_output(outcome.stdout[-_SEARCHED_FOR_HINTS:], outcome.stderr[-_SEARCHED_FOR_HINTS:])
    if turn.over:
        if output.strip() and outcome.exit_code and not is_relayed:
            turn.note(
                render(
                    "effects.cut_short", command=entry.target[:100], output=entry.output[-_OUTPUT_WHEN_CUT:].rstrip()
                )
            )
        return
    failed = outcome.exit_code != 0
    withheld = [name for name in turn.shell.environment.withheld if name not in (op.env or ())]
    if refusals := list(_sandbox_hints(turn, running, output, failed)):
        turn.gate.events.denied(op)
    notes = [
        *refusals,
        *variable_hints(op.command + (output if failed else ""), withheld),
        outcome.stop_reason,
    ]
    for note in filter(None, notes):
        turn.note(note)


def _sandbox_hints(turn: Turn, running: RunningCommand, output: str, failed: bool) -> Iterator[str]:
    if turn.shell.is_read_only:  # no setting would help
        if failed and running.may_write:
            yield hints.read_only_hint(turn.shell)
    elif running.op.unconfined:
        return
    elif frozen := turn.shell.git_guard.hint(output):  # no directory that the other hints could name would help
        yield frozen
    else:
        yield from hints.sandbox_hints(running.op, output, failed, turn.settings, turn.shell)


@handles(wire.StartJob, slow=True)
def start(turn: Turn, call: wire.StartJob, blob: bytes) -> str:
    turn.jobs.check_can_start(call.name)
    asked = operation_of(turn, call.command, b"", call.unconfined)
    with turn.gate.command(asked) as running, git_watch.starting(turn, running):
        launch = launch_of(turn, call.command, asked, running.op)
        command = " ".join(running.entry.target.split())
        writes = None if turn.shell.is_read_only else turn.gate.expected_writes(running)
        if writes is None and turn.settings.sandbox == "strict" and not turn.shell.is_read_only:
            writes = Writes(turn.zones.root, [], [])  # so that it is measured: its name may be a planted program's
        guard, end = turn.shell.git_guard, running.detach()

        def on_end() -> None:
            try:
                guard.command_ended(running)
            finally:
                end()

        job = turn.jobs.start(turn.shell, launch, call.name, command, turn.number, writes, on_end)
        guard.became_job(running, job.meter)
    turn.gate.events.started(running.op.command, turn.gate.details(running.op, running.entry))
    running.entry.outcome = started_job(job.name)
    turn.gate.recorder.update(running.entry)
    return job.name


@handles(wire.JobOutput, slow=True)
def output(turn: Turn, call: wire.JobOutput, blob: bytes) -> tuple[bytes, int, int | None, float]:
    job = turn.jobs.get(call.name)
    with turn.deadline.paused() if call.pauses_deadline else contextlib.nullcontext():
        # The wait is short and the program polls, so that the end of the turn is not held up.
        data, end, exit_code = job.output(job.seen if call.since is None else call.since, min(call.max_wait, 0.2))
    job.seen = end
    if exit_code is not None and not job.is_end_known:
        job.is_end_known = True
        printed = decode_output(job.output(0, 0)[0])
        turn.gate.events.ran(of_call("", job.command, printed, exit_code))
        for note in hints.job_hints(printed[-_SEARCHED_FOR_HINTS:], turn.shell) if exit_code else ():
            turn.note(note)
    return data, end, exit_code, job.duration


@handles(wire.JobStatus)
def status(turn: Turn, call: wire.JobStatus, blob: bytes) -> tuple[bool, int | None]:
    job = turn.jobs.get(call.name)
    return job.running, job.exit_code


@handles(wire.StopJob, slow=True)
def stop(turn: Turn, call: wire.StopJob, blob: bytes) -> None:
    turn.jobs.get(call.name).stop(grace=2)
