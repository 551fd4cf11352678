"""`cortex agent`: propose, list, enable, run and inspect saved agents.

Each command imports `cortex.agents` itself, so that `--help` is fast and works without the `agents` extra.
"""

import functools
import json
import os
import shlex
import sys
import tempfile
import threading
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import msgspec

from cortex.cli.common import directory_option, json_option, needs_agents, print_json, project_root, start_directory
from cortex.cli.run import on_signals
from cortex.cli.worker import enter_project, report
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.agents.engine.records import Run
    from cortex.agents.event_types import Event

_STARTER = {
    "description": "",
    "triggers": [{"type": "manual"}],
    "steps": [{"id": "greet", "type": "shell", "run": "echo hello {{input}}"}],
}


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Print an invalid definition's problems one to a line. Any other error is left to the usual handler."""
        try:
            return super().invoke(ctx)
        except CortexError as error:
            if not (problems := getattr(error, "problems", None)):
                raise
            heading = str(error).partition("\n")[0]
            for line in (f"cortex: {heading}", *(f"  {problem}" for problem in problems)):
                click.echo(one_line(line), err=True)
            return 2


@click.group(cls=_Group)
@directory_option
def agent() -> None:
    """Create, list and run saved agents.

    A saved agent is a job that runs on a schedule, a webhook or a file change.
    """


@agent.command()
@click.argument("agent_id", metavar="[ID]", required=False)
@click.argument("file", required=False)
@click.option("--file", "named_file", metavar="FILE", help="The same as giving FILE.")
@directory_option
def new(agent_id: str | None, file: str | None, named_file: str | None) -> int:
    """Propose an agent. It stays disabled until its user enables it.

    The definition comes from FILE or standard input; with neither, a small one is written for you to edit.
    Without ID, print the guide to writing one.
    """
    if agent_id is None:
        click.echo(render("agents-guide.guide"))
        return 0
    with needs_agents():
        from cortex.agents import lint, repository, validation

    path = repository.directory(agent_id) / repository.FILE
    if os.path.lexists(path):
        raise CortexError(f"the agent {agent_id} exists already. Choose another id, or have its user edit {path}")
    source = _read_definition(file or named_file, validation.MAX_BYTES + 1)
    validation.parse(source, agent_id)
    found = validation.document(source, agent_id)
    found["cwd"] = found.get("cwd") or project_root()  # the server will have been started somewhere else
    proposal = repository.encoded(found | {"enabled": False})
    for warning in lint.warnings(validation.parse(proposal, agent_id)):
        if not warning.place.endswith(".secret"):  # saving generates the secret
            click.echo(one_line(f"cortex: {agent_id}: warning: {warning}"), err=True)
    try:
        repository.save(agent_id, proposal)
    except validation.DefinitionError:
        raise
    except CortexError as error:
        # A sandboxed command may not write to the data directory, or it could also enable agents. So keep the
        # proposal in a temporary file, and let the user save it.
        with tempfile.NamedTemporaryFile(prefix=f"{agent_id}-", suffix=".agent.json", delete=False) as kept:
            kept.write(proposal)
        command = shlex.join(["cortex", "agent", "new", agent_id, kept.name])
        click.echo(printable(render("proposals.hand-over", cause=str(error), command=command, id=agent_id)))
        return 1
    click.echo(printable(render("proposals.proposed", path=str(path), id=agent_id)))
    return 0


def _read_definition(file: str | None, limit: int) -> bytes:
    """Up to `limit` bytes of a file or of standard input. Given neither, a starter definition."""
    if file in (None, "-"):
        source = b"" if file is None and sys.stdin.isatty() else sys.stdin.buffer.read(limit)
        return source if source or file else json.dumps(_STARTER).encode()
    try:
        with open(os.path.join(start_directory(), str(file)), "rb") as opened:
            return opened.read(limit)
    except OSError as error:
        raise CortexError(f"cannot read {file}: {error.strerror}") from None


@agent.command("list")
@json_option
@directory_option
def list_agents(as_json: bool) -> int:
    """Show each agent with its triggers and its last run."""
    rows = _rows()
    if as_json:
        print_json(rows)
        return 0
    if not rows:
        click.echo("No agent is saved. `cortex agent new` shows how to write one.")
    width = max((len(row["id"]) for row in rows), default=0)
    for row in rows:
        state = "broken" if row["error"] else "enabled" if row["enabled"] else "disabled"
        notes = [f"{one['place']}: {one['message']}" for one in row["problems"]]
        about = ["not valid" if notes else " ".join(row["error"].split()) or ", ".join(row["triggers"]) or "manual"]
        notes += (f"warning: {one['place']}: {one['message']}" for one in row["warnings"])
        if row["nextRun"]:
            about.append(f"next {row['nextRun'][:16].replace('T', ' ')}")
        if row["lastRun"]:
            about.append(f"last run {row['lastRun']['status']}")
        click.echo(one_line(f"{row['id']:{width}}  {state:8}  {'; '.join(about)}"))
        for note in notes:
            click.echo(one_line(f"  {note}"))
    return 0


def _rows() -> list[dict[str, Any]]:
    """One row for each saved agent, with the keys of `cortex agent list --json`."""
    with needs_agents():
        from cortex.agents import cron, lint, repository
        from cortex.agents.engine import records
        from cortex.agents.validation import DefinitionError

    rows = []
    for agent_id in repository.ids():
        last = next(iter(records.latest(agent_id, 1)), None)
        rows.append(row := _empty_row(agent_id) | {"lastRun": msgspec.to_builtins(last)})
        try:
            found = repository.load(agent_id)
            row |= {"name": found.name, "enabled": found.enabled, "triggers": [one.type for one in found.triggers]}
            row["warnings"] = [warning._asdict() for warning in lint.warnings(found)]
            row["nextRun"] = next((time.isoformat() for time in cron.next_times(found, 1)), None)
        except DefinitionError as error:
            row |= {"error": str(error), "problems": [problem._asdict() for problem in error.problems]}
        except CortexError as error:
            row["error"] = str(error)
    misnamed = {"error": repository.MISNAMED.message, "problems": [repository.MISNAMED._asdict()]}
    return rows + [_empty_row(name) | misnamed for name in repository.misnamed()]


def _empty_row(agent_id: str) -> dict[str, Any]:
    state = {"enabled": False, "triggers": [], "nextRun": None, "lastRun": None}
    return {"id": agent_id, "name": agent_id, **state, "error": "", "problems": [], "warnings": []}


@agent.command()
@click.argument("agent_id", metavar="ID")
@directory_option
def diagram(agent_id: str) -> int:
    """Print an agent's workflow as Mermaid."""
    with needs_agents():
        from cortex.agents import repository
        from cortex.agents.diagram import graph, mermaid

    click.echo(mermaid(graph(repository.load(agent_id))), nl=False)
    return 0


@agent.command()
@click.argument("agent_id", metavar="ID")
@directory_option
def enable(agent_id: str) -> int:
    """Let an agent run. Read its definition first: it acts with nobody watching."""
    return _set_enabled(agent_id, on=True)


@agent.command()
@click.argument("agent_id", metavar="ID")
@directory_option
def disable(agent_id: str) -> int:
    """Start no more runs of an agent. Those that have been started go on."""
    return _set_enabled(agent_id, on=False)


def _set_enabled(agent_id: str, *, on: bool) -> int:
    with needs_agents():
        from cortex.agents import repository

    repository.set_enabled(agent_id, on)
    enabled = "enabled. Its triggers fire while `cortex web` or `cortex worker` runs"
    click.echo(f"{agent_id} is {enabled if on else 'disabled'}.")
    return 0


@agent.command()
@click.argument("agent_id", metavar="ID")
@click.option("--input", "text", metavar="TEXT", default="", help="The value of {{input}}.")
@click.option("--anyway", is_flag=True, help="Try an agent that is disabled.")
@json_option
@directory_option
def run(agent_id: str, text: str, anyway: bool, as_json: bool) -> int:
    """Run an agent now, and wait for it and its chain.

    A running `cortex web` or `cortex worker` does the work; without one, this command does. Ctrl-C cancels.
    """
    with needs_agents():
        from cortex.agents import repository
        from cortex.agents.engine import records
        from cortex.agents.engine.engine import DisabledError, Engine
        from cortex.agents.engine.foreground import follow

    if not (repository.load(agent_id).enabled or anyway):
        raise DisabledError(agent_id)

    def show(run_id: str, event: "Event") -> None:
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
    chain_started = all(link.run_id or link.skipped for one in (first, *others) for link in one.chain)
    return 0 if chain_started and all(one.status == "succeeded" for one in (first, *chained)) else 1


@agent.command()
@click.argument("agent_id", metavar="ID")
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="How many runs [20; all with --json].")
@json_option
@directory_option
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
        summary = " ".join(_plain(one.error or one.output).split())[:60]
        when = f"{datetime.fromtimestamp(one.created_at):%Y-%m-%d %H:%M:%S}"
        click.echo(one_line(f"{one.id}  {when}  {one.trigger:7}  {one.status:9}  {summary}").rstrip())
    if not found:
        click.echo(f"{agent_id} has not run yet.")
    return 0


@agent.command()
@click.argument("run_id", metavar="RUN")
@directory_option
def cancel(run_id: str) -> int:
    """Stop a run and its commands."""
    with needs_agents():
        from cortex.agents.engine.engine import Engine

    with Engine() as engine:
        if not engine.cancel(run_id):
            raise CortexError(f"{run_id} had already ended: {engine.run(run_id).status}")
    click.echo(f"{run_id} is cancelled.")
    return 0


def _progress(run_id: str, event: "Event") -> list[str]:
    """The lines that an event prints. Most print none."""
    if event["type"] == "run_started":
        return [f"run {run_id} started"]
    if event["type"] == "step_started":
        return [f"{event['step']} ({event['kind']}) ..."]
    if event["type"] == "retry":
        return [f"{event.get('step')} is {' '.join(_plain(event['text']).split())[:300]}"]
    if event["type"] == "step_finished":
        outcome = "ok" if event["ok"] else "failed"
        cause = "" if event["ok"] else ": " + " ".join(_plain(event["error"]).split())[:300]
        refusals = [" ".join(refusal.split())[:300] for refusal in event.get("refusals", ())]
        lines = [f"{event['step']} was refused: {refusal}" for refusal in refusals if refusal[:100] not in cause]
        return [*lines, f"{event['step']} {outcome} in {event['seconds']:.2f} s{cause}"]
    return []


def _print_run(one: "Run") -> None:
    counts = f"steps: {one.steps}, tool calls: {one.tool_calls}, reflex blocks: {one.reflex_blocks}"
    click.echo(f"\n{one.id} {one.status} ({counts})")
    unstarted = [f"not chained: {link.error}" for link in one.chain if link.error]
    for text in (one.error, one.output if one.output not in one.error else "", *unstarted):
        if shown := _plain(text).rstrip():
            click.echo(printable(shown))


def _plain(output: str) -> str:
    """A step's output without its colours, and without the text that was drawn over."""
    from cortex.util.escapes import without_controls
    from cortex.util.masking import masked_for_drawing

    return without_controls(masked_for_drawing(output))
