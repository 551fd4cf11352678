"""Send a turn's images to the model of an `llm` step, without letting them fail the step.

This module imports pydantic-ai, which is slow, so import it late.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import BinaryContent, ToolReturn
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserContent, UserPromptPart
from pydantic_ai.models.wrapper import WrapperModel

from cortex.result import Result
from cortex.util import log
from cortex_prompts import render

# Each request repeats all earlier images. Beyond 20, Anthropic's API allows only small ones, and a request is at most
# 32 MB in base64.
MAX_IMAGES = 20
MAX_BYTES = 18_000_000
_REFUSALS = (400, 404, 413, 415, 422)  # what servers answer for a model that takes only text
_SERVER_ERRORS = 4  # some local servers answer 500 instead, so after this many in a row the images are suspected


def tool_return(result: Result) -> ToolReturn:
    """The images follow the tool's result as the user's content, since not every API allows them within it."""
    content = [BinaryContent(image.data, media_type=image.media_type) for image in result.images]
    return ToolReturn(result.text, content=content)


class ImageLimiter(WrapperModel):
    """Leaves the oldest images out of a request that has too many, and all of them once the API has refused one."""

    _was_refused = False
    _server_errors = 0

    async def request(self, messages: list[ModelMessage], *arguments: Any, **options: Any) -> ModelResponse:
        if not self._was_refused:
            try:
                limited = _with_newest(messages, MAX_IMAGES, "view.image-dropped")
                response = await self.wrapped.request(limited, *arguments, **options)
                self._server_errors = 0
                return response
            except ModelHTTPError as error:
                if not (_images_in(messages) and self._may_be_refusal(error)):
                    raise
                log.exception("the model refused a request with images")
        response = await self.wrapped.request(_with_newest(messages, 0, "view.image-refused"), *arguments, **options)
        self._was_refused = True  # only now is it clear that the images were the cause, and not an outage
        return response

    def _may_be_refusal(self, error: ModelHTTPError) -> bool:
        if error.status_code != 500:
            return error.status_code in _REFUSALS
        if re.search(r"image|vision|multimodal", str(error.body), re.I):
            return True
        self._server_errors += 1
        is_hosted = self.system != "openai" or re.match(r"gpt-[0-9]|o[0-9]", self.model_name)
        return not is_hosted and self._server_errors % _SERVER_ERRORS == 0


def _images_in(messages: Sequence[ModelMessage]) -> list[BinaryContent]:
    parts = (part for message in messages for part in message.parts if isinstance(part, UserPromptPart))
    lists = (part.content for part in parts if not isinstance(part.content, str))
    return [item for items in lists for item in items if isinstance(item, BinaryContent)]


def _with_newest(messages: list[ModelMessage], most: int, explanation: str) -> list[ModelMessage]:
    """The messages with a line of text in the place of each image but the newest."""
    images = _images_in(messages)
    dropped: set[int] = set()
    batch = max(most // 4, 1)  # dropping an image invalidates the prompt cache from there on, so it should be rare
    while len(images) > most or sum(len(image.data) for image in images) > MAX_BYTES:
        count = batch if len(images) > most else 1
        dropped.update(map(id, images[:count]))
        del images[:count]

    def reduced(part: Any) -> Any:
        if not isinstance(part, UserPromptPart) or isinstance(part.content, str):
            return part
        content: list[UserContent] = [render(explanation) if id(item) in dropped else item for item in part.content]
        return replace(part, content=content)

    return [
        replace(message, parts=[*map(reduced, message.parts)])
        if dropped and isinstance(message, ModelRequest)
        else message
        for message in messages
    ]
