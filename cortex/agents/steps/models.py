"""From a model's name, such as `anthropic/MODEL`, to a pydantic-ai client for it.

pydantic-ai and the providers' SDKs take seconds to import, and `lint` only needs `split`. So they are imported inside
the functions that use them.
"""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from cortex.agents.steps.basic import Context, StepError
from cortex.types import CortexError
from cortex.util import log

if TYPE_CHECKING:
    from pydantic_ai.models import Model

URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
NO_MODEL = 'an llm step needs a model: set "model" in the agent, such as anthropic/MODEL'
LOCAL_KEY = "CORTEX_MODEL_KEY"  # the variable that holds the key for a `baseUrl`
_TIMEOUT_SECONDS = 600.0  # for one attempt


class UnknownProviderError(CortexError):
    """A model's name does not start with a known provider."""


class _Endpoint(NamedTuple):
    provider: str
    model: str  # the provider's own name for it
    url: str
    key: str

    @property
    def is_official(self) -> bool:
        """Whether the address is the provider's own, or a regional one such as `eu.api.openai.com`."""
        return f".{urlsplit(self.url).netloc}".endswith(f".{urlsplit(URLS[self.provider]).netloc}")


def split(name: str) -> tuple[str, str]:
    """Split `provider/model` or `provider:model` in two. Raises UnknownProviderError."""
    provider, model, *_ = *re.split("[/:]", name, maxsplit=1), ""
    if provider not in URLS or not model:
        starts = ", ".join(f"{known}/" for known in URLS)
        raise UnknownProviderError(f"the model {name} must start with one of {starts}, or come with a baseUrl")
    return provider, model


@contextlib.asynccontextmanager
async def connected(
    name: str, base_url: str | None, context: Context, *, cache_key: str, continues: bool
) -> AsyncIterator["Model"]:
    """Yields a client that retries and caches. Any error in the block becomes a StepError that names the model.

    `cache_key` is the same for requests that start alike, and `continues` says that each request extends the last.
    """
    import pydantic_ai
    from pydantic_ai.exceptions import ModelAPIError, UserError

    from cortex.agents.steps.images import ImageLimiter
    from cortex.agents.steps.model_errors import RetryingModel, describe
    from cortex.agents.steps.prompt_cache import CachingModel

    pydantic_ai.BANNER_ENABLED = False
    endpoint = _endpoint(name, base_url)
    try:
        async with _client(endpoint, context.seconds_left) as client:
            caching = CachingModel(client, endpoint.provider, endpoint.is_official, cache_key, continues)
            yield RetryingModel(ImageLimiter(caching), name, context)
    except StepError:
        raise
    except ModelAPIError as error:
        raise StepError(describe(name, error)) from error
    except UserError as error:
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
async def _client(endpoint: _Endpoint, seconds_left: float) -> AsyncIterator["Model"]:
    provider, model, url, key = endpoint
    options: dict[str, Any] = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": _TIMEOUT_SECONDS}
    if provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        async with AsyncAnthropic(**options) as anthropic:
            yield AnthropicModel(model, provider=AnthropicProvider(anthropic_client=anthropic))
        return
    from openai import AsyncOpenAI

    from cortex.agents.steps.openai_models import openai_model, openrouter_model

    async with AsyncOpenAI(**options) as openai:
        if provider == "openrouter":
            yield openrouter_model(model, openai)
        else:
            yield openai_model(model, openai, endpoint.is_official, seconds_left)
