"""The two services that can answer a `decide` step: TypeSafe, and any model with structured output.

Both return answers in TypeSafe's shape. Both take the questions twice: `asked` is the masked form that is sent, and
`questions` is what the answers are checked against. Their clients are slow to import, so each is imported on use.
"""

import json
import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from cortex.agents.schema import Question
from cortex.agents.steps.basic import Context, StepError, digest
from cortex.agents.steps.models import connected
from cortex.agents.steps.retries import Failure, Retrier, is_transient
from cortex_prompts import render

Answers = dict[str, dict[str, Any]]
Questions = Mapping[str, Question]

_Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
_ROUNDING = 1e-6


async def ask_typesafe(state: Any, asked: dict[str, Any], questions: Questions, context: Context) -> Answers:
    from typesafe_sdk import AsyncTypeSafeClient, RetryPolicy, TypeSafeError

    key = os.environ.get("TYPESAFE_API_KEY", "").strip() or "none"  # the SDK wants one even for a server that does not
    try:
        async with AsyncTypeSafeClient(api_key=key, retry=RetryPolicy(max_retries=0)) as client:
            response = await Retrier(context, _typesafe_failure).send(lambda: client.system_one(state, asked))
    except TypeSafeError as error:
        raise StepError(f"TypeSafe failed: {str(error)[:500]}") from error
    return checked({name: one.model_dump(mode="json") for name, one in response.answers.items()}, questions, "TypeSafe")


def _typesafe_failure(error: BaseException) -> Failure | None:
    from typesafe_sdk import TypeSafeAPIConnectionError, TypeSafeAPIError, TypeSafeRateLimitError

    cause = f"TypeSafe failed: {str(error)[:500]}"
    if isinstance(error, TypeSafeAPIError) and is_transient(error.status):
        # The SDK reads the headers only for this class, though a 503 may have them too.
        asked = TypeSafeRateLimitError(error.status, error.body, error.headers).retry_after_ms
        return Failure(cause, None if asked is None else asked / 1000)
    return Failure(cause) if isinstance(error, TypeSafeAPIConnectionError) else None


async def ask_model(
    name: str, base_url: str | None, state: Any, asked: dict[str, Any], questions: Questions, context: Context
) -> Answers:
    """Ask a model for probabilities, and derive the choices and scores from them."""
    import pydantic_ai

    from cortex.agents.steps.prompt_cache import takes_breakpoints

    # The questions come first, since they are what repeats from run to run.
    first = render("agents.decide_questions", questions=json.dumps(asked, ensure_ascii=False))
    second = render("agents.decide_state", state=json.dumps(state, ensure_ascii=False))
    output_type = _output_model(
        "Answers", _OutputModel, {key: _answer_type(question) for key, question in questions.items()}
    )
    async with connected(name, base_url, context, cache_key=digest(asked), continues=False) as model:
        prompt: Any = [first, pydantic_ai.CachePoint(), second] if takes_breakpoints(model) else f"{first}\n\n{second}"
        model_agent = pydantic_ai.Agent(model, instructions=render("agents.decide"), output_type=output_type, retries=2)
        given = (await model_agent.run(prompt)).output.model_dump(by_alias=True)
    return {key: _answer(question, given[key]) for key, question in questions.items()}


def checked(answers: Any, questions: Questions, source: str) -> Answers:
    """Raise StepError unless each question has a possible answer, since routes will act on them."""
    for name, question in questions.items():
        answer = answers.get(name) if isinstance(answers, dict) else None
        if not isinstance(answer, dict) or answer.get("type") != question.type:
            raise StepError(f"{source} gave no {question.type} answer to the question {name}")
        value, labels = answer.get(question.type), question.labels
        is_possible = (
            value in labels
            if question.type == "choice"
            else _within(value, len(labels) - 1 if question.type == "score" else 1)
        )
        shares = [answer.get("confidence", 0), *answer.get("probabilities", {}).values()]
        if not (is_possible and all(_within(share, 1) for share in shares)):
            raise StepError(f"{source} gave an impossible answer to the question {name}: {json.dumps(answer)[:300]}")
    return {name: answers[name] for name in questions}


def _within(value: object, most: int) -> bool:
    return isinstance(value, (int, float)) and -_ROUNDING <= value <= most + _ROUNDING


# These two have no docstrings, which pydantic could put into the schema that the model reads.
class _OutputModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Distribution(_OutputModel):
    @model_validator(mode="after")
    def _adds_up(self) -> "_Distribution":
        if not 0.9 <= sum(self.model_dump().values()) <= 1.1:
            raise ValueError(render("agents.decide_sum"))
        return self


def _output_model(title: str, base: type[_OutputModel], kinds: dict[str, Any]) -> type[_OutputModel]:
    """A pydantic model with these fields. Aliases carry the names, which need not be valid in Python."""
    fields: dict[str, Any] = {
        f"field{at}": (kind, Field(alias=key, title=key)) for at, (key, kind) in enumerate(kinds.items())
    }
    return create_model(title, __base__=base, **fields)


def _answer_type(question: Question) -> Any:
    if question.type == "noul":
        return _Probability
    return _output_model("Probabilities", _Distribution, dict.fromkeys(question.labels, _Probability))


def _answer(question: Question, given: Any) -> dict[str, Any]:
    """Turn a model's probabilities into TypeSafe's form of an answer. A score is the expected level."""
    if question.type == "noul":
        return {"type": "noul", "noul": given}
    shares = {label: round(share / sum(given.values()), 6) for label, share in given.items()}
    answer = {"type": question.type, "confidence": max(shares.values()), "probabilities": shares}
    if question.type == "choice":
        return {**answer, "choice": max(shares, key=shares.__getitem__)}
    levels = question.criteria if isinstance(question.criteria, list) else []
    score = round(sum(int(level) * share for level, share in shares.items()), 6)
    return {**answer, "score": score, "legend": dict(zip(question.labels, levels, strict=True))}
