"""The `decide` step and `cortex decide`: typed questions about a state, answered with probabilities.

TypeSafe answers if it is set up, and otherwise a model. With neither, the step fails rather than guess. Answers are
recorded in the fabric, which serves them itself once the same state and questions keep getting the same answers.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cortex.agents.schema import Agent, DecideStep, Question, Variables
from cortex.agents.steps import decision_backends
from cortex.agents.steps.basic import Context, StepError, StepResult, digest
from cortex.agents.steps.decision_backends import Answers
from cortex.agents.steps.session_pool import mask_for, workspace
from cortex.agents.templates import as_text, render_data, render_text
from cortex.fabric import Fabric, FabricError, NoAnswer, captions, project_fabric
from cortex.fabric.fabric import table_of
from cortex.util import log
from cortex.util.masking import map_strings

_TOLERANCE = 0.05  # answers whose numbers differ by no more than this count as the same one


class Decision(NamedTuple):
    answers: Answers
    source: str  # typesafe, model or fabric


def perform(agent: Agent, step: DecideStep, variables: Variables, context: Context) -> StepResult:
    questions = {name: _rendered(question, variables) for name, question in step.questions.items()}
    state, model = render_data(step.state, variables), step.model or agent.model
    decision = decide(workspace(agent), state, questions, model, agent.base_url, mask_for(agent), context)
    context.emit({"type": "decision", "answers": decision.answers, "source": decision.source})
    return StepResult(decision.answers, output=as_text(decision.answers))


def has_typesafe() -> bool:
    """Whether the environment sets up TypeSafe's service."""
    return any(os.environ.get(f"TYPESAFE_{name}", "").strip() for name in ("API_KEY", "BASE_URL"))


def decide(
    root: str,
    state: Any,
    questions: Mapping[str, Question],
    model: str | None,
    base_url: str | None,
    mask: Callable[[str], str],
    context: Context,
) -> Decision:
    """Answer questions about a state, using the fabric of the project at `root`. Raises StepError.

    The state and the questions go through `mask` before they are sent.
    """
    source = "typesafe" if has_typesafe() else "model"
    if source == "model" and not model:
        raise StepError("nothing can decide: set TYPESAFE_API_KEY or TYPESAFE_BASE_URL, or name a model")
    state = map_strings(state if isinstance(state, (dict, list)) else as_text(state), mask)
    asked = {name: _as_sent(question, mask) for name, question in questions.items()}

    def ask() -> Answers:
        if model and source == "model":
            return context.wait(decision_backends.ask_model(model, base_url, state, asked, questions, context))
        return context.wait(decision_backends.ask_typesafe(state, asked, questions, context))

    features = {"decide": digest(state, asked), "by": model if source == "model" else source}
    try:
        with project_fabric(root) as fabric:
            decision = _through_fabric(fabric, features, ask, source, questions)
            with log.log_errors("the decision's caption was not stored", FabricError):
                words = " ".join(question["instructions"] for question in asked.values())
                captions.add(table_of(fabric), "R", features, {"questions": words, "state": as_text(state)})
            return decision
    except FabricError:
        log.exception("deciding without the fabric")
        return Decision(ask(), source)


def _through_fabric(
    fabric: Fabric, features: dict[str, Any], ask: Callable[[], Answers], source: str, questions: Mapping[str, Question]
) -> Decision:
    """Take the fabric's learned answers if it has any to serve, and otherwise `ask` and record the result."""
    known = [reflex.response for reflex in fabric.reflexes("R", features)]
    fresh: list[Answers] = []

    def to_record(_: object) -> Answers:
        # The fabric compares responses exactly, so a nearly equal answer is recorded as the earlier one.
        fresh.append(ask())
        return next((earlier for earlier in known if _alike(earlier, fresh[0])), fresh[0])

    try:
        served = fabric.route("R", features, to_record)
    except NoAnswer as error:
        raise error.__cause__ or error from None
    return (
        Decision(fresh[0], source)
        if fresh
        else Decision(decision_backends.checked(served, questions, "the fabric"), "fabric")
    )


def _alike(one: object, other: object) -> bool:
    """Whether two answers are equal, but for small differences in their numbers."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, (int, float)) and isinstance(other, (int, float)):
        return abs(one - other) <= _TOLERANCE
    return one == other


def _rendered(question: Question, variables: Variables) -> Question:
    """A question with its placeholders filled."""
    criteria = map_strings(question.criteria, lambda text: render_text(text, variables))
    return question.model_copy(
        update={"instructions": render_text(question.instructions, variables), "criteria": criteria}
    )


def _as_sent(question: Question, mask: Callable[[str], str]) -> dict[str, Any]:
    """A question in the form that TypeSafe takes, with secrets masked."""
    sent = question.model_dump(exclude_none=True)
    if question.type == "choice" and isinstance(question.criteria, list):
        sent["criteria"] = dict.fromkeys(question.labels)
    return dict(map_strings(sent, mask))
