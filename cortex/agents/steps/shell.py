"""A `shell` step, and an `llm` step's `verify`."""

from cortex.agents import shell_template
from cortex.agents.schema import Agent, ShellStep, Variables
from cortex.agents.steps.context import Context, StepResult
from cortex.agents.steps.session_pool import borrowed
from cortex.agents.templates import render_text
from cortex.session.headless import Headless

MAX_OUTPUT = 32 << 20  # characters; the engine stores every step's value
_LAST_WORDS = 1000


def perform(agent: Agent, step: ShellStep, variables: Variables, context: Context) -> StepResult:
    with borrowed(agent, context) as session:
        return run(session, step.run, render_text(step.stdin, variables), variables, context)


def run(session: Headless, template: str, stdin: str, variables: Variables, context: Context) -> StepResult:
    earlier = len(session.refusals)
    with shell_template.filled(template, variables) as command:
        ran = session.command(command.source, stdin.encode(), command.pieces, context.is_over)
    stdout, stderr, error = ran.stdout, ran.stderr, ran.error
    if len(stdout) + len(stderr) > MAX_OUTPUT:
        stdout, stderr = "", ""
        error = f"the command printed more than {MAX_OUTPUT >> 20} MiB; send that to a file, or keep its `tail`"
    elif ran.exit_code:
        last_words = session.mask((stderr.strip() or stdout.strip())[-8 * _LAST_WORDS :])[-_LAST_WORDS:]
        error = "\n".join(filter(None, (f"exit code {ran.exit_code}", last_words, *ran.notes)))
    elif error:
        stderr = stderr or error
    for note in ran.notes:
        context.emit({"type": "note", "text": note})
    value = {"stdout": stdout, "stderr": stderr, "exitCode": ran.exit_code, "ok": not error}
    return StepResult(value, not error, error, stdout, refusals=session.refusals[earlier:])
