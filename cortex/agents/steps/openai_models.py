"""Clients for OpenAI's two APIs, Chat Completions and Responses, and the choice between them.

Every compatible server has Chat Completions, while OpenAI serves some models only through Responses. A model's name
gives the first choice. Names change faster than releases do, so if the server turns that API down, the other is tried.

This module imports the OpenAI SDK and pydantic-ai, which are slow, so import it late.
"""

import re
from typing import Any, Literal, get_args, get_origin

from openai import AsyncOpenAI
from openai.types import ChatModel, ResponsesModel
from openai.types.chat import ChatCompletion
from pydantic_ai import exceptions
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from cortex.agents.steps.model_errors import may_pass
from cortex.util import log

_CHAT_NAMES = frozenset(get_args(ChatModel))
_RESPONSES_NAMES = {
    name for part in get_args(ResponsesModel) if get_origin(part) is Literal for name in get_args(part)
} - _CHAT_NAMES
# The SDK lists some members of these families as chat models, which they are not. `gemini-2.5-pro` must not match.
_RESPONSES_FAMILIES = re.compile(r"(codex|computer-use)(-|$)|(gpt-[0-9]|o[0-9]).*-(codex|pro|deep-research|cyber)(-|$)")
# How OpenAI, Azure and GitHub Copilot say that a model is not served by Chat Completions.
_NOT_FOR_CHAT = re.compile(
    r"/responses|responses (api|endpoint)|not a chat model|unsupported_api_for_model|OperationNotSupported"
    r"|not supported in the v1/chat/completions",
    re.I,
)
# Servers without Responses have no common wording. A model that does not reason refuses "encrypted content".
_NOT_FOR_RESPONSES = re.compile(r"responses|completions|endpoint|route|path|unsupported_api|encrypted content", re.I)
_SAME_ON_BOTH = (exceptions.ModelQuotaExceededError, exceptions.ModelContextWindowExceededError)
_STATUS_OF_WORD = {"rate_limit": 429, "too_many_requests": 429, "overloaded": 503, "unavailable": 503}
_STATUS_OF_WORD |= {"server_error": 500, "api_error": 500, "timeout": 504}


def openai_model(name: str, client: AsyncOpenAI, is_openai: bool, seconds_left: float) -> Model:
    """A client for a model at OpenAI itself, if `is_openai`, or else at a gateway or a compatible server."""
    provider = OpenAIProvider(openai_client=client)
    profile = OpenAIProvider.model_profile(name) or {}
    base = name.split(":")[1] if name.startswith("ft:") else name
    # Chat is the second choice for models that take no tools there. A gateway may translate, so let it answer.
    chat = _ChatModel(
        name, provider=provider, profile=OpenAIModelProfile(openai_chat_function_tools_require_reasoning_off=False)
    )
    only_responses = base in _RESPONSES_NAMES or bool(_RESPONSES_FAMILIES.match(base))
    settings = OpenAIResponsesModelSettings(openai_store=False)  # as with Chat Completions, the answer is not stored
    if base.startswith("computer-use"):
        settings["openai_truncation"] = "auto"  # these models refuse the default
    if only_responses:
        settings["timeout"] = max(seconds_left, 1) + 60  # a pro model may think for longer than the usual limit
    # pydantic-ai would drop the reasoning of a model that it does not know, instead of sending it back.
    may_reason = only_responses or base not in _CHAT_NAMES
    reasoning = OpenAIModelProfile(openai_supports_encrypted_reasoning_content=True) if may_reason else None
    responses = OpenAIResponsesModel(name, provider=provider, settings=settings, profile=reasoning)
    is_new = is_openai and base not in _CHAT_NAMES
    if only_responses or is_new or profile.get("openai_chat_function_tools_require_reasoning_off"):
        return _EitherApi(responses, chat, is_openai)
    return _EitherApi(chat, responses, is_openai)


def openrouter_model(name: str, client: AsyncOpenAI) -> Model:
    """A client for OpenRouter, which serves every model through Chat Completions, or for a gateway in front of it."""
    return _GatewayModel(name, provider=OpenRouterProvider(openai_client=client))


class _EitherApi(WrapperModel):
    """Changes to the other API once, if the server turns down the first one before it has answered anything."""

    def __init__(self, first: Model, second: Model, is_openai: bool) -> None:
        super().__init__(first)
        self._second: Model | None = second
        self._is_openai = is_openai

    @property
    def settings(self) -> None:
        """Each API applies its own settings, and must not get those of the other."""
        return None

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> ModelResponse:
        try:
            response = await self._send(messages, model_settings, model_request_parameters)
        except Exception as refusal:
            if self._second is None or not self._is_wrong_api(refusal):
                raise
            log.exception("trying the other API for the model %s", self.model_name)
            first, self.wrapped, self._second = self.wrapped, self._second, None
            try:
                return await self._send(messages, model_settings, model_request_parameters)
            except ModelHTTPError as error:
                if self._is_wrong_api(error) and (error.status_code in (404, 405, 501) or not may_pass(error)):
                    self.wrapped = first
                    raise refusal from None
                raise
        self._second = None
        return response

    async def _send(self, messages: Any, settings: Any, parameters: Any) -> ModelResponse:
        if not self._is_openai and isinstance(self.wrapped, OpenAIChatModel):
            # Some compatible servers refuse a field that they do not know.
            settings = {key: value for key, value in (settings or {}).items() if key != "openai_prompt_cache_key"}
        return await self.wrapped.request(messages, settings, parameters)

    def _is_wrong_api(self, error: Exception) -> bool:
        if isinstance(self.wrapped, OpenAIChatModel):
            return (
                isinstance(error, ModelHTTPError)
                and error.status_code not in (401, 429)
                and bool(_NOT_FOR_CHAT.search(error.message))
            )
        if not isinstance(error, ModelAPIError):
            return not self._is_openai  # some servers answer an unknown path with 200 and a page or a note
        if may_pass(error) or isinstance(error, _SAME_ON_BOTH) or error.provider_error_code == "model_not_found":
            return False
        if not isinstance(error, ModelHTTPError):
            return not (self._is_openai or error.provider_error_code)
        if error.status_code in (404, 405, 501):
            return True
        return error.status_code in (400, 403, 422) and bool(_NOT_FOR_RESPONSES.search(str(error.body)))


class _ChatModel(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> Any:
        _raise_reported_error(self.model_name, response)
        return super().validate_completion(response)


class _GatewayModel(OpenRouterModel):
    def validate_completion(self, response: ChatCompletion) -> Any:
        _raise_reported_error(self.model_name, response)
        # pydantic-ai insists on the name of the upstream `provider`, which a gateway may leave out.
        if response.choices and getattr(response, "provider", None) is None:
            response = response.model_copy(update={"provider": ""})
        return super().validate_completion(response)


def _raise_reported_error(name: str, response: ChatCompletion) -> None:
    """A gateway sends status 200 before the model has answered, so a later failure is in the body or in a choice."""
    choices = response.choices if isinstance(response.choices, list) else []
    error = next(filter(None, (getattr(part, "error", None) for part in (response, *choices))), None)
    if error is None:
        if any(getattr(choice, "finish_reason", None) == "error" for choice in choices):
            raise exceptions.ModelServerError(name, "its answer broke off with an error")
        return
    fields = error if isinstance(error, dict) else {}
    code, kind = str(fields.get("code")), str(fields.get("type"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        raise ModelHTTPError(int(code), name, error)
    if status := next((status for word, status in _STATUS_OF_WORD.items() if word in f"{code} {kind}"), None):
        raise ModelHTTPError(status, name, error)
    raise ModelAPIError(name, str(error))
