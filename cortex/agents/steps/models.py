"""From a model's name to a client."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

import pydantic_ai
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, UserError
from pydantic_ai.models import Model

from cortex.agents import providers
from cortex.agents.steps.context import StepError

LOCAL_KEY = "CORTEX_MODEL_KEY"
_RETRIES = 3  # the SDKs back off on 429, 5xx and lost connections, and heed Retry-After
_SECONDS = 600.0

pydantic_ai.BANNER_ENABLED = False


@contextlib.asynccontextmanager
async def connected(name: str, base_url: str | None) -> AsyncIterator[Model]:
    """Whatever goes wrong with the model in the block becomes a StepError that names it."""
    provider, model, url, key = _located(name, base_url)
    try:
        async with _client(provider, model, url, key) as client:
            yield client
    except StepError:
        raise
    except ModelHTTPError as error:
        raise StepError(f"the model {name} answered HTTP {error.status_code}: {str(error.body)[:500]}") from error
    except (ModelAPIError, UserError) as error:
        raise StepError(f"the model {name} failed: {error.message[:500]}") from error
    except Exception as error:  # the SDKs check little of what they are sent, and fail in many ways
        why = f"{type(error).__name__}: {str(error)[:500]}"
        raise StepError(f"the model {name} gave no usable answer ({why})") from error


def _located(name: str, base_url: str | None) -> tuple[str, str, str, str]:
    if base_url:  # a provider's key never goes to an address that a definition names
        return "openai", name, base_url, os.environ.get(LOCAL_KEY, "").strip() or "none"
    try:
        provider, model = providers.split(name)
    except providers.UnknownProvider as error:
        raise StepError(str(error)) from None
    url, key = (os.environ.get(f"{provider.upper()}_{what}", "").strip() for what in ("BASE_URL", "API_KEY"))
    if not (url or key):
        raise StepError(f"the model {name} needs {provider.upper()}_API_KEY: set it where Cortex runs")
    return provider, model, url or providers.URLS[provider], key or "none"


@contextlib.asynccontextmanager
async def _client(provider: str, model: str, url: str, key: str) -> AsyncIterator[Model]:
    options: dict[str, Any] = {"base_url": url, "api_key": key, "max_retries": _RETRIES, "timeout": _SECONDS}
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
            from cortex.agents.steps.openrouter import GatewayModel

            yield GatewayModel(model, provider=OpenRouterProvider(openai_client=openai))
            return
        # Every compatible server has chat completions, but OpenAI's newest models take no tools there.
        chat = OpenAIChatModel(model, provider=(service := OpenAIProvider(openai_client=openai)))
        needs_responses = chat.profile.get("openai_chat_function_tools_require_reasoning_off")
        yield OpenAIResponsesModel(model, provider=service) if needs_responses else chat
