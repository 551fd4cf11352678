"""A question for the user, on its way from the session's thread to the MCP client and back."""

import queue
from typing import Any, Literal

from cortex.result import Request
from cortex.types import Dismissed, NobodyToAsk

# A dict is a yes, with the values that the user entered in the form.
Answer = Literal["no", "dismissed", "nobody"] | dict[str, Any]


class Question:
    """A request for approval, or what an outside server asks."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()

    def answer(self, answer: Answer) -> None:
        """Only the first answer counts."""
        self._answers.put(answer)

    def wait(self) -> bool:
        answer = self._answers.get()
        if answer == "no":
            return False
        if isinstance(answer, str):
            raise Dismissed if answer == "dismissed" else NobodyToAsk
        if self.request.form is not None:
            self.request.values = answer
        elif answer.get("remember") is True:
            self.request.remember()
        return True
