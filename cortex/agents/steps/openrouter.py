"""OpenRouter, or a gateway in front of it."""

from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openrouter import OpenRouterModel


class GatewayModel(OpenRouterModel):
    """pydantic-ai insists on the name of the upstream `provider`, which a gateway may leave out."""

    def validate_completion(self, response: ChatCompletion) -> Any:
        if response.choices and getattr(response, "provider", None) is None:
            response = response.model_copy(update={"provider": ""})
        return super().validate_completion(response)
