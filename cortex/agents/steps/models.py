"""From a model's name, such as `anthropic/MODEL`, to a pydantic-ai client for it.

pydantic-ai and the providers' SDKs take seconds to import, and `lint` only needs `split`. So they are imported inside
the functions that use them.
"""

import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cortex.agents.steps.basic import StepError
from cortex.types import CortexError
from cortex.util import log

if TYPE_CHECKING:
    from pydantic_ai.models import Model
    from pydantic_ai.models.openrouter import OpenRouterModel

URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
NO_MODEL = 'an llm step needs a model: set "model" in the agent, such as anthropic/MODEL'
LOCAL_KEY = "CORTEX_MODEL_KEY"  # the variable that holds the key for a `baseUrl`
_RETRIES = 3  # the SDKs back off on 429, 5xx and lost connections, and heed Retry-After
_TIMEOUT_SECONDS = 600.0


class UnknownProviderError(CortexError):
    """A model's name does not start with a known provider."""


class _Endpoint(NamedTuple):
    provider: str
    model: str  # the provider's own name for it
    url: str
    key: str


def split(name: str) -> tuple[str, str]:
    """Split `provider/model` or `provider:model` in two. Raises UnknownProviderError."""
    provider, model, *_ = *re.split("[/:]", name, maxsplit=1), ""
    if provider not in URLS or not model:
        starts = ", ".join(f"{known}/" for known in URLS)
        raise UnknownProviderError(f"the model {name} must start with one of {starts}, or come with a baseUrl")
    return provider, model


@contextlib.asynccontextmanager
async def connected(name: str, base_url: str | None) -> AsyncIterator["Model"]:
    """Yields a client. Any error in the block becomes a StepError that names the model."""
    import pydantic_ai
    from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, UserError

    pydantic_ai.BANNER_ENABLED = False
    endpoint = _endpoint(name, base_url)
    try:
        async with _client(endpoint) as client:
            yield client
    except StepError:
        raise
    except ModelHTTPError as error:
        raise StepError(f"the model {name} answered HTTP {error.status_code}: {str(error.body)[:500]}") from error
    except (ModelAPIError, UserError) as error:
        raise StepError(f"the model {name} failed: {error.message[:500]}") from error
    except Exception as error:  # the SDKs check little of what they are sent, and fail in many ways
        log.exception("the model %s gave no usable answer", name)
        why = f"{type(error).__name__}: {str(error)[:500]}"
        raise StepError(f"the model {name} gave no usable answer ({why})") from error


def _endpoint(name: str, base_url: str | None) -> _Endpoint:
    """Where to reach a model, and with which API key. Raises StepError."""
    if base_url:  # a provider's key never goes to an address that a definition names
        return _Endpoint("openai", name, base_url, os.environ.get(LOCAL_KEY, "").strip() or "none")
    try:
        provider, model = split(name)
    except UnknownProviderError as error:
        raise StepError(str(error)) from None
    url, key = (os.environ.get(f"{provider.upper()}_{what}", "").strip() for what in ("BASE_URL", "API_KEY"))
    if not (url or key):
        raise StepError(f"the model {name} needs {provider.upper()}_API_KEY: set it where Cortex runs")
    return _Endpoint(provider, model, url or URLS[provider], key or "none")


@contextlib.asynccontextmanager
async def _client(endpoint: _Endpoint) -> AsyncIterator["Model"]:
    provider, model, url, key = endpoint
    options: dict[str, Any] = {"base_url": url, "api_key": key, "max_retries": _RETRIES, "timeout": _TIMEOUT_SECONDS}
    if provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        async with AsyncAnthropic(**options) as anthropic:
            yield AnthropicModel(model, provider=AnthropicProvider(anthropic_client=anthropic))
        return
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    async with AsyncOpenAI(**options) as openai:
        if provider == "openrouter":
            yield _gateway_model_class()(model, provider=OpenRouterProvider(openai_client=openai))
            return
        # Every compatible server has chat completions, but OpenAI's newest models take no tools there.
        chat = OpenAIChatModel(model, provider=(service := OpenAIProvider(openai_client=openai)))
        needs_responses = chat.profile.get("openai_chat_function_tools_require_reasoning_off")
        yield OpenAIResponsesModel(model, provider=service) if needs_responses else chat


@functools.cache
def _gateway_model_class() -> "type[OpenRouterModel]":
    """The model class for OpenRouter, or for a gateway in front of it."""
    from openai.types.chat import ChatCompletion
    from pydantic_ai.models.openrouter import OpenRouterModel

    class GatewayModel(OpenRouterModel):
        """pydantic-ai insists on the name of the upstream `provider`, which a gateway may leave out."""

        def validate_completion(self, response: ChatCompletion) -> Any:
            if response.choices and getattr(response, "provider", None) is None:
                response = response.model_copy(update={"provider": ""})
            return super().validate_completion(response)

    return GatewayModel
