"""What a turn asks the client's user."""

import queue
from typing import Literal

from cortex.result import Request
from cortex.types import NobodyToAsk

Answer = Literal["once", "session", "no", "nobody"]


class Question:
    """A request for approval, on its way from the session's thread to the client and back."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()

    def answer(self, answer: Answer) -> None:
        """Only the first answer counts."""
        self._answers.put(answer)

    def wait(self) -> bool:
        answer = self._answers.get()
        if answer == "nobody":
            raise NobodyToAsk
        if answer == "session":
            self.request.remember()
        return answer != "no"
