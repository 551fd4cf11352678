"""`cortex decide`: ask the questions of a `decide` step from the command line."""

import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cortex.cli.common import (
    directory_option,
    json_option,
    needs_agents,
    print_json,
    project_root,
    start_directory,
    warn,
)
from cortex.policy.project_secrets import project_mask
from cortex.types import CortexError
from cortex.util.terminal import one_line
from cortex_sdk.text import decode

if TYPE_CHECKING:
    from cortex.agents.event_types import StepEvent

_SECONDS = 30 * 60  # as for a saved agent's run
_NAMED = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_-]*):\s+(.+)", re.DOTALL)


@click.command()
@directory_option
@click.option("--state", required=True, metavar="TEXT", help="What the questions are about; @FILE, or - for stdin.")
@click.option("--noul", "nouls", multiple=True, metavar="QUESTION", help="A question with a yes or no answer.")
@click.option("--choice", "choices", multiple=True, nargs=2, metavar="'[NAME: ]A|B' QUESTION", help="Pick one.")
@click.option("--score", "scores", multiple=True, metavar="QUESTION", help="Rate on the --levels.")
@click.option("--levels", multiple=True, metavar="'LOW|...|HIGH'", help="One for each --score.")
@click.option("--model", help="The model that answers when TypeSafe is not set up.")
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible server that has that model.")
@json_option
def decide(
    state: str,
    nouls: tuple[str, ...],
    choices: tuple[tuple[str, str], ...],
    scores: tuple[str, ...],
    levels: tuple[str, ...],
    model: str | None,
    base_url: str | None,
    as_json: bool,
) -> int:
    """Ask typed questions about a state, and print the probabilities."""
    with needs_agents():
        from cortex.agents.schema import Question
        from cortex.agents.steps import decide as deciding
        from cortex.agents.steps.basic import Context, StepError
        from cortex.agents.validation import question_problem
    if len(levels) != len(scores):
        raise click.UsageError("give one --levels for each --score")
    asked: list[tuple[Any, str, str, Any]] = [("noul", *_split_name(text), None) for text in nouls]
    asked += [("choice", _split_name(options)[0], text, _items(_split_name(options)[1])) for options, text in choices]
    asked += [("score", *_split_name(text), _items(scale)) for text, scale in zip(scores, levels, strict=True)]
    if not asked:
        raise click.UsageError("ask something, with --noul, --choice or --score")
    questions: dict[str, Question] = {}
    for kind, name, text, criteria in asked:
        if name in questions or not text.strip():
            raise click.UsageError(f"two questions are named {name}" if text.strip() else f"a --{kind} is empty")
        question = Question(type=kind, instructions=text, criteria=criteria)
        if question_problem(question):
            raise click.UsageError(
                f"--{'levels' if kind == 'score' else kind} needs two different items or more: 'a|b'"
            )
        free = (one for one in (kind, *(f"{kind}{at + 2}" for at in range(len(asked)))) if one not in questions)
        questions[name or next(free)] = question
    if not (model or deciding.has_typesafe()):
        raise CortexError("nothing can decide: set TYPESAFE_API_KEY or TYPESAFE_BASE_URL, or give --model")
    given, mask = _read_state(state), project_mask(project_root())

    def report(event: "StepEvent") -> None:
        if event["type"] == "retry":
            warn(one_line(mask(event["text"])))

    context = Context("", time.time() + _SECONDS, lambda: False, report)
    try:
        found = deciding.decide(project_root(), given, questions, model, base_url, mask, context)
    except StepError as error:
        warn(mask(str(error)))
        return 1
    if as_json:
        print_json(found._asdict())
    else:
        click.echo("\n".join(_answer_line(name, answer) for name, answer in found.answers.items()))
    return 0


jev = click.Command("jev", callback=decide.callback, params=decide.params, help="Another name for `cortex decide`.")


def _split_name(text: str) -> tuple[str, str]:
    """Split `NAME: text` in two. The name is empty if there is none."""
    found = _NAMED.fullmatch(text)
    return (found[1], found[2]) if found else ("", text)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split("|") if item.strip()]


def _read_state(given: str) -> Any:
    """The value of `--state`: a JSON object or list if the text holds one, and otherwise the text."""
    text = given
    if given == "-" or given.startswith("@"):
        path = Path(start_directory(), os.path.expanduser(given[1:]))
        data = sys.stdin.buffer.read() if given in ("-", "@-") else path.read_bytes()
        try:
            text = decode(data, given)
        except ValueError:
            raise CortexError(f"--state {given}: not text") from None
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), (dict, list)):
            return found
    return text


def _answer_line(name: str, answer: dict[str, Any]) -> str:
    if answer["type"] == "noul":
        return f"{name}: {answer['noul']:.2f} yes"
    names = answer.get("legend", {})
    shares = ", ".join(f"{names.get(key, key)} {share:.2f}" for key, share in answer["probabilities"].items())
    value = answer["choice"] if answer["type"] == "choice" else f"{answer['score']:.2f}"
    return one_line(f"{name}: {value}, confidence {answer['confidence']:.2f} ({shares})")
