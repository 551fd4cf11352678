"""`cortex agent run`, `runs` and `cancel`."""

import functools
import sys
import threading
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import msgspec

from cortex.cli.common import folder_option, json_option
from cortex.cli.extras import needs_agents
from cortex.cli.output import print_json
from cortex.cli.run import on_signals
from cortex.cli.worker import enter_project, report
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable

if TYPE_CHECKING:
    from cortex.agents.engine.records import Run


@click.command()
@click.argument("agent_id", metavar="ID")
@click.option("--input", "text", metavar="TEXT", default="", help="The value of {{input}}.")
@click.option("--anyway", is_flag=True, help="Try an agent that is disabled.")
@json_option
@folder_option
def run(agent_id: str, text: str, anyway: bool, as_json: bool) -> int:
    """Run an agent now, and wait for it and its chain.

    A running `cortex web` or `cortex worker` does the work; without one, this command does. Ctrl-C cancels.
    """
    with needs_agents():
        from cortex.agents import repository
        from cortex.agents.engine import records
        from cortex.agents.engine.engine import Disabled, Engine
        from cortex.agents.engine.foreground import follow

    if not (repository.load(agent_id).enabled or anyway):
        raise Disabled(agent_id)

    def show(run_id: str, event: dict[str, Any]) -> None:
        for line in _progress(run_id, event):
            click.echo(one_line(f"{records.agent_of(run_id)}: {line}"), err=as_json)

    enter_project()
    cancelled = threading.Event()
    with Engine() as engine, on_signals(cancelled.set) as signals:
        start = functools.partial(engine.start, agent_id, text, anyway=anyway)
        first, *others = follow(engine, start, show, cancelled, report)
    chained = [other for other in others if other.trigger == "chain"]
    if as_json:
        print_json(msgspec.to_builtins(first) | {"chained": msgspec.to_builtins(chained)})
    else:
        for one in (first, *chained):
            _print_run(one)
    if signals:
        return 128 + signals[0]
    is_whole = all(link.run_id or link.skipped for one in (first, *others) for link in one.chain)
    return 0 if is_whole and all(one.status == "succeeded" for one in (first, *chained)) else 1


@click.command()
@click.argument("agent_id", metavar="ID")
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="How many runs [20; all with --json].")
@json_option
@folder_option
def runs(agent_id: str, run_id: str | None, limit: int | None, as_json: bool) -> int:
    """List an agent's runs, newest first, or show one with its steps."""
    with needs_agents():
        from cortex.agents import repository
        from cortex.agents.engine import events, records

    repository.source(agent_id)
    if run_id is not None:
        one, log = records.read(run_id), events.read(run_id)
        if as_json:
            print_json(msgspec.to_builtins(one) | {"events": log})
            return 0
        for line in (line for event in log for line in _progress(run_id, event)):
            click.echo(one_line(line))
        _print_run(one)
        return 0
    found = records.latest(agent_id, limit or (sys.maxsize if as_json else 20))
    if as_json:
        print_json(msgspec.to_builtins(found))
        return 0
    for one in found:
        summary = " ".join((one.error or one.output).split())[:60]
        when = f"{datetime.fromtimestamp(one.created_at):%Y-%m-%d %H:%M:%S}"
        click.echo(one_line(f"{one.id}  {when}  {one.trigger:7}  {one.status:9}  {summary}").rstrip())
    if not found:
        click.echo(f"{agent_id} has not run yet.")
    return 0


@click.command()
@click.argument("run_id", metavar="RUN")
@folder_option
def cancel(run_id: str) -> int:
    """Stop a run and its commands."""
    with needs_agents():
        from cortex.agents.engine.engine import Engine

    with Engine() as engine:
        if not engine.cancel(run_id):
            raise CortexError(f"{run_id} had already ended: {engine.run(run_id).status}")
    click.echo(f"{run_id} is cancelled.")
    return 0


def _progress(run_id: str, event: dict[str, Any]) -> list[str]:
    match event["type"]:
        case "run_started":
            return [f"run {run_id} started"]
        case "step_started":
            return [f"{event['step']} ({event['kind']}) ..."]
        case "step_finished":
            outcome = "ok" if event["ok"] else "failed"
            cause = "" if event["ok"] else ": " + " ".join(event["error"].split())[:300]
            refusals = [" ".join(refusal.split())[:300] for refusal in event.get("refusals", ())]
            lines = [f"{event['step']} was refused: {refusal}" for refusal in refusals if refusal[:100] not in cause]
            return [*lines, f"{event['step']} {outcome} in {event['seconds']:.2f} s{cause}"]
    return []


def _print_run(one: "Run") -> None:
    counts = f"steps: {one.steps}, tool calls: {one.tool_calls}, reflex blocks: {one.reflex_blocks}"
    click.echo(f"\n{one.id} {one.status} ({counts})")
    unstarted = [f"not chained: {link.error}" for link in one.chain if link.error]
    for text in (one.error, one.output if one.output not in one.error else "", *unstarted):
        if text.strip():
            click.echo(printable(text.rstrip()))
