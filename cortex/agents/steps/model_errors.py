"""What a model's failed request means, in words and for the next attempt.

pydantic-ai sorts each provider's errors into categories. This module imports it, which is slow, so import it late.
"""

import re
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from cortex.agents.steps.basic import Context
from cortex.agents.steps.retries import Failure, Retrier, is_transient

_TRANSIENT = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
)
_PERMANENT = (exceptions.ModelQuotaExceededError, exceptions.ModelRequestRejectedError)
# Permanent errors that look like a rate limit or a server's fault. OpenAI's "request too large" is a 429 for a request
# that exceeds a whole minute's allowance.
_PERMANENT_WORDS = re.compile(r"request too large for|insufficient_quota|exceeds the available context size", re.I)


class RetryingModel(WrapperModel):
    """Repeats a request that failed for a reason that may pass, for as long as the step's time allows."""

    def __init__(self, wrapped: Model, name: str, context: Context) -> None:
        super().__init__(wrapped)
        self._retrier = Retrier(context, lambda error: _failure(name, error))

    async def request(self, *arguments: Any, **options: Any) -> ModelResponse:
        async def attempt() -> ModelResponse:
            response = await self.wrapped.request(*arguments, **options)
            if response.state == "incomplete" and response.finish_reason is None:
                # pydantic-ai would act on half an answer, and run half a program.
                raise exceptions.ModelConnectionError(self.model_name, "its stream ended before the answer did")
            return response

        return await self._retrier.send(attempt)


def describe(name: str, error: ModelAPIError) -> str:
    """The failure as a clause, with the status and what the provider said."""
    if isinstance(error, ModelHTTPError):
        return f"the model {name} answered HTTP {error.status_code}: {str(error.body)[:500]}"
    return f"the model {name} failed: {error.message[:500]}"


def may_pass(error: ModelAPIError) -> bool:
    """Whether the same request may succeed later."""
    if isinstance(error, _PERMANENT) or _PERMANENT_WORDS.search(error.message):
        return False
    if not isinstance(error, ModelHTTPError):
        return isinstance(error, _TRANSIENT)
    if error.provider_retry_hint is False and not isinstance(error, exceptions.ModelOverloadedError):
        return False
    return is_transient(error.status_code)


def _failure(name: str, error: BaseException) -> Failure | None:
    if not (isinstance(error, ModelAPIError) and may_pass(error)):
        return None
    asked = error.retry_after
    header = (error.headers or {}).get("retry-after", "") if isinstance(error, ModelHTTPError) else ""
    if asked is None and re.fullmatch(r"[0-9]+\.[0-9]+", header):  # pydantic-ai reads only whole seconds
        asked = float(header)
    return Failure(describe(name, error), asked)
