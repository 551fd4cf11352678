"""Ask a provider to cache what a step's requests repeat: the tools, the instructions and the conversation so far.

A cache matches a request's start, byte for byte. So steps put what never changes first. pydantic-ai places the
breakpoints, and keeps to each provider's limit on their number. It is slow to import, so import this module late.
"""

import re
from dataclasses import replace
from typing import Any

from pydantic_ai import CachePoint
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from cortex.util import log

_CACHE_FIELDS = re.compile(r"cache_control|prompt_cache|prompt cach|cached ?content", re.I)


class CachingModel(WrapperModel):
    """Adds a provider's cache settings to each request, until a server refuses them by name.

    Requests with the same `key` start alike. The conversation is worth writing to the cache only if it `continues`.
    """

    def __init__(self, wrapped: Model, provider: str, is_official: bool, key: str, continues: bool) -> None:
        super().__init__(wrapped)
        self._cache_settings: dict[str, Any]
        if provider == "anthropic":
            # Breakpoints on blocks, since not every gateway knows the newer field for the whole request.
            self._cache_settings = {
                "anthropic_cache_tool_definitions": True,
                "anthropic_cache_instructions": True,
                "anthropic_cache_messages": continues,
            }
        elif provider == "openrouter":
            self._cache_settings = {"cache": {"messages": continues}}
        else:
            self._cache_settings = {"openai_prompt_cache_key": key} | ({"cache": True} if is_official else {})

    async def request(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        if self._cache_settings:
            try:
                settings: Any = {**(model_settings or {}), **self._cache_settings}
                return await self.wrapped.request(messages, settings, model_request_parameters)
            except ModelHTTPError as error:
                if error.status_code not in (400, 422) or not _CACHE_FIELDS.search(str(error.body)):
                    raise
                log.exception("the server refused prompt caching")
                self._cache_settings = {}
        plain = [*map(_without_breakpoints, messages)]
        return await self.wrapped.request(plain, model_settings, model_request_parameters)


def takes_breakpoints(model: Model) -> bool:
    """Whether a prompt must be split where its cached part ends. Other servers get plain strings."""
    return model.system != "openai" and bool(model.profile.get("supports_cache"))


def _without_breakpoints(message: ModelMessage) -> ModelMessage:
    def reduced(part: Any) -> Any:
        if not isinstance(part, UserPromptPart) or isinstance(part.content, str):
            return part
        return replace(part, content=[item for item in part.content if not isinstance(item, CachePoint)])

    return replace(message, parts=[*map(reduced, message.parts)]) if isinstance(message, ModelRequest) else message
