"""`sh.start` and `sh.job`."""

import contextlib

from cortex.feedback.turn_events import as_text
from cortex.session.handlers.commands import launch_of, operation_of
from cortex.session.handlers.context import Turn, handles
from cortex_sdk import wire


@handles(wire.StartJob, slow=True)
def start(turn: Turn, call: wire.StartJob, blob: bytes) -> str:
    turn.jobs.check_room(call.name)
    asked = operation_of(turn, call.command, b"", call.unconfined)
    with turn.gate.starting(asked) as started:
        launch = launch_of(turn, call.command, asked, started.op)
        command = " ".join(started.entry.target.split())
        job = turn.jobs.start(turn.shell, launch, call.name, command, turn.number, started.detach())
    started.entry.outcome = f"started as the job {job.name}"
    turn.gate.record(started.entry)
    return job.name


@handles(wire.JobOutput, slow=True)
def output(turn: Turn, call: wire.JobOutput, blob: bytes) -> tuple[bytes, int, int | None, float]:
    job = turn.jobs.get(call.name)
    with turn.clock.paused() if call.off_the_clock else contextlib.nullcontext():
        # The program asks again and again, so that a turn that ends need not wait for this.
        data, end, exit_code = job.output(job.seen if call.since is None else call.since, min(call.patience, 0.2))
    job.seen = end
    if exit_code is not None and not job.is_end_known:
        job.is_end_known = True
        turn.gate.trail.ran("Bash", job.command, as_text(job.output(0, 0)[0]), exit_code)
    return data, end, exit_code, job.duration


@handles(wire.JobStatus)
def status(turn: Turn, call: wire.JobStatus, blob: bytes) -> tuple[bool, int | None]:
    job = turn.jobs.get(call.name)
    return job.running, job.exit_code


@handles(wire.StopJob, slow=True)
def stop(turn: Turn, call: wire.StopJob, blob: bytes) -> None:
    turn.jobs.get(call.name).stop(grace=2)
