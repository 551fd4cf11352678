"""Which service a model's name points to."""

import re

from cortex.types import CortexError

URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
NO_MODEL = 'an llm step needs a model: set "model" in the agent, such as anthropic/MODEL'


class UnknownProvider(CortexError):
    pass


def split(name: str) -> tuple[str, str]:
    """The provider, and its own name for the model."""
    provider, model, *_ = *re.split("[/:]", name, maxsplit=1), ""
    if provider not in URLS or not model:
        starts = ", ".join(f"{known}/" for known in URLS)
        raise UnknownProvider(f"the model {name} must start with one of {starts}, or come with a baseUrl")
    return provider, model
