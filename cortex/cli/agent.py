"""`cortex agent`: propose, list and switch saved agents."""

import json
import os
import shlex
import sys
import tempfile
from typing import Any

import click

from cortex.cli import agent_runs
from cortex.cli.common import folder_option, json_option, project_root, start_folder
from cortex.cli.extras import needs_agents
from cortex.cli.output import print_json
from cortex.types import CortexError
from cortex.util.terminal import one_line, printable
from cortex_prompts import say

_STARTER = {
    "description": "",
    "triggers": [{"type": "manual"}],
    "steps": [{"id": "greet", "type": "shell", "run": "echo hello {{input}}"}],
}


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Other errors take one line. A definition's take one for each problem."""
        try:
            return super().invoke(ctx)
        except CortexError as error:
            if not (problems := getattr(error, "problems", None)):
                raise
            heading = str(error).partition("\n")[0]
            for line in (f"cortex: {heading}", *(f"  {problem}" for problem in problems)):
                click.echo(one_line(line), err=True)
            return 2


@click.group(cls=_Group, commands=[agent_runs.run, agent_runs.runs, agent_runs.cancel])
@folder_option
def agent() -> None:
    """Saved agents: jobs that run on a schedule, a webhook or a file change."""


@agent.command()
@click.argument("agent_id", metavar="[ID]", required=False)
@click.argument("file", required=False)
@click.option("--file", "named_file", metavar="FILE", help="The same as giving FILE.")
@folder_option
def new(agent_id: str | None, file: str | None, named_file: str | None) -> int:
    """Propose an agent. It stays disabled until its user enables it.

    The definition comes from FILE or standard input; with neither, a small one is written for you to edit.
    Without ID, print the guide to writing one.
    """
    if agent_id is None:
        click.echo(say("agents-guide.guide"))
        return 0
    with needs_agents():
        from cortex.agents import definition, doubts, repository

    path = repository.folder(agent_id) / repository.FILE
    if os.path.lexists(path):
        raise CortexError(f"the agent {agent_id} exists already. Choose another id, or have its user edit {path}")
    source = _read(file or named_file, definition.MAX_BYTES + 1)
    definition.parse(source, agent_id)
    found = definition.document(source, agent_id)
    found["cwd"] = found.get("cwd") or project_root()  # the server will have been started somewhere else
    proposal = json.dumps(found | {"enabled": False}, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace")
    for warning in doubts.warnings(definition.parse(proposal, agent_id)):
        if not warning.place.endswith(".secret"):  # saving makes one
            click.echo(one_line(f"cortex: {agent_id}: warning: {warning}"), err=True)
    try:
        repository.save(agent_id, proposal + b"\n")
    except definition.DefinitionError:
        raise
    except CortexError as error:
        # A confined command may not write to the data folder, and a way around that would also serve to enable.
        with tempfile.NamedTemporaryFile(prefix=f"{agent_id}-", suffix=".agent.json", delete=False) as kept:
            kept.write(proposal + b"\n")
        command = shlex.join(["cortex", "agent", "new", agent_id, kept.name])
        click.echo(printable(say("proposals.hand-over", cause=str(error), command=command, id=agent_id)))
        return 1
    click.echo(printable(say("proposals.proposed", path=str(path), id=agent_id)))
    return 0


def _read(file: str | None, most: int) -> bytes:
    if file in (None, "-"):
        source = b"" if file is None and sys.stdin.isatty() else sys.stdin.buffer.read(most)
        return source if source or file else json.dumps(_STARTER).encode()
    try:
        with open(os.path.join(start_folder(), str(file)), "rb") as opened:
            return opened.read(most)
    except OSError as error:
        raise CortexError(f"cannot read {file}: {error.strerror}") from None


@agent.command("list")
@json_option
@folder_option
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
    with needs_agents():
        import msgspec

        from cortex.agents import doubts, repository
        from cortex.agents.definition import DefinitionError
        from cortex.agents.engine import cron, records

    rows = []
    for agent_id in repository.ids():
        last = next(iter(records.latest(agent_id, 1)), None)
        rows.append(row := _bare_row(agent_id) | {"lastRun": msgspec.to_builtins(last)})
        try:
            found = repository.load(agent_id)
            row |= {"name": found.name, "enabled": found.enabled, "triggers": [one.type for one in found.triggers]}
            row["warnings"] = [warning._asdict() for warning in doubts.warnings(found)]
            row["nextRun"] = next((time.isoformat() for time in cron.next_times(found, 1)), None)
        except DefinitionError as error:
            row |= {"error": str(error), "problems": [problem._asdict() for problem in error.problems]}
        except CortexError as error:
            row["error"] = str(error)
    misnamed = {"error": repository.MISNAMED.message, "problems": [repository.MISNAMED._asdict()]}
    return rows + [_bare_row(name) | misnamed for name in repository.misnamed()]


def _bare_row(agent_id: str) -> dict[str, Any]:
    state = {"enabled": False, "triggers": [], "nextRun": None, "lastRun": None}
    return {"id": agent_id, "name": agent_id, **state, "error": "", "problems": [], "warnings": []}


@agent.command()
@click.argument("agent_id", metavar="ID")
@folder_option
def diagram(agent_id: str) -> int:
    """Print an agent's workflow as Mermaid."""
    with needs_agents():
        from cortex.agents import repository
        from cortex.agents.diagram import graph, mermaid

    click.echo(mermaid(graph(repository.load(agent_id))), nl=False)
    return 0


@agent.command()
@click.argument("agent_id", metavar="ID")
@folder_option
def enable(agent_id: str) -> int:
    """Let an agent run. Read its definition first: it acts with nobody watching."""
    return _switch(agent_id, on=True)


@agent.command()
@click.argument("agent_id", metavar="ID")
@folder_option
def disable(agent_id: str) -> int:
    """Start no more runs of an agent. Those that have been started go on."""
    return _switch(agent_id, on=False)


def _switch(agent_id: str, *, on: bool) -> int:
    with needs_agents():
        from cortex.agents import repository

    repository.set_enabled(agent_id, on)
    enabled = "enabled. Its triggers fire while `cortex web` or `cortex worker` runs"
    click.echo(f"{agent_id} is {enabled if on else 'disabled'}.")
    return 0
