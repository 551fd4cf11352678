"""Keep one reflex running, put events to it, and bench it when it keeps failing."""

import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

import msgspec

from cortex.reflexes.project.discovery import Event, ProjectReflex
from cortex.reflexes.project.pipes import BrokenReflexError, Pipes, excerpt
from cortex.sandbox.child import Child
from cortex_prompts import render

# In seconds.
_TO_ANSWER = 2
_TO_RUN_ONCE = 3
_TO_START = 4
_TO_PROVE_IT_STAYS = 0.5
_ON_THE_BENCH = 60

_STRIKES = 2  # one odd operation must not switch a reflex off
_RUNS_BEFORE_STAYING = 10
_ACTIONS = {"onToolCall": ("pass", "allow", "ask", "deny", "modify"), "onToolResult": ("none", "inject", "block")}
_SILENT = (b"", b"null", b'{"action":"pass"}', b'{"action": "pass"}')


class Answer(msgspec.Struct, frozen=True):
    action: str = ""
    reason: str | None = None
    args: dict[str, Any] | None = None
    context: str | None = None
    error: str = ""  # from a host: the reflex threw


class _Greeting(msgspec.Struct, frozen=True):
    name: str = ""
    events: tuple[Event, ...] = ()
    error: str = ""


class Runner:
    """Not for several threads at once."""

    def __init__(self, reflex: ProjectReflex, hosted: bool, start: Callable[[list[int]], Child]) -> None:
        self.reflex, self.hosted, self.name = reflex, hosted, reflex.name
        self.problem = ""  # the first, so that a failure on every file of a loop is reported once
        self._start = start
        self._events = reflex.events
        self._pipes: Pipes | None = None
        self._has_greeted = False
        self._may_stay = True
        self._runs = self._strikes = 0
        self._last_strike = 0.0

    def listens(self, event: Event) -> bool:
        if self._strikes and time.monotonic() - self._last_strike > _ON_THE_BENCH:
            self._strikes = 0
        return event in self._events and self._strikes < _STRIKES

    def warm_up(self) -> None:
        """Start a host without waiting for it, so that several load side by side."""
        if self.hosted and self._pipes is None:
            with contextlib.suppress(OSError):  # `ask` tries again, and reports it
                self._pipes = Pipes(self._start)

    def ask(self, event: Event, contexts: list[dict[str, Any]]) -> list[Answer | None]:
        """An answer for each context: None where the reflex has nothing to say, or failed."""
        shared = {"event": event, "options": self.reflex.options}
        questions = [_encoded(context | shared) for context in contexts]
        try:
            lines = self._ask_host(event, questions) if self.hosted else list(map(self._ask_program, questions))
        except (BrokenReflexError, OSError) as error:
            self._strike(error)
            lines = [b""] * len(contexts)
        return [None if line in _SILENT else self._understood(event, line) for line in lines]

    def report(self, why: object) -> None:
        self.problem = self.problem or render("project.skipped", path=self.reflex.path, why=why)

    def close(self) -> None:
        if self._pipes:
            self._pipes.stop()
        self._pipes, self._has_greeted = None, False

    def _ask_host(self, event: Event, questions: list[bytes]) -> list[bytes]:
        pipes = self._pipes = self._pipes or Pipes(self._start)
        if not self._has_greeted:
            try:
                self._greet(pipes)
            except BrokenReflexError:
                self._strikes = _STRIKES  # what cannot load will not load for the next operation either
                raise
        if event not in self._events:
            return [b""] * len(questions)
        return pipes.exchange(b"".join(questions), len(questions), _TO_ANSWER)

    def _greet(self, pipes: Pipes) -> None:
        (line,) = pipes.exchange(b"", 1, _TO_START)
        try:
            greeting = msgspec.json.decode(line, type=_Greeting)
        except (msgspec.DecodeError, ValueError):
            raise BrokenReflexError(render("project.rubbish", text=excerpt(line))) from None
        if greeting.error or not greeting.events:
            raise BrokenReflexError(greeting.error or render("project.no_handler"))
        self.name = greeting.name[:100] or self.name
        self._events = tuple(event for event in self.reflex.events if event in greeting.events)
        self._has_greeted = True

    def _ask_program(self, question: bytes) -> bytes:
        """A program is run for each event. Once it is busy, it may stay, if it answers before its input ends."""
        self._runs += 1
        if self._may_stay and self._runs > _RUNS_BEFORE_STAYING:
            patience = _TO_ANSWER if self._pipes else _TO_PROVE_IT_STAYS
            self._pipes = self._pipes or Pipes(self._start)
            with contextlib.suppress(BrokenReflexError, ValueError, RecursionError):
                (line,) = self._pipes.exchange(question, 1, patience)
                json.loads(line)
                return line
            self._may_stay = False
            self.close()
        pipes = Pipes(self._start)
        try:
            output, failure = pipes.finish(question, _TO_RUN_ONCE)
        finally:
            pipes.stop()
        if failure:
            self.report(failure)
        return b"" if failure else output.strip()

    def _understood(self, event: Event, line: bytes) -> Answer | None:
        try:
            answer = msgspec.convert(given := json.loads(line), Answer)
        except (ValueError, msgspec.ValidationError, RecursionError):
            answer, given = Answer(), line
        if answer.action in _ACTIONS[event]:
            return answer
        # A program that does not look at `event` gives its verdict after the operation too.
        if given not in ({}, None) and answer.action not in ("none", *_ACTIONS["onToolCall"]):
            self.report(answer.error[:300] or render("project.rubbish", text=excerpt(line)))
        return None

    def _strike(self, why: Exception) -> None:
        self.report(why)
        self.close()
        self._strikes, self._last_strike = self._strikes + 1, time.monotonic()


def _encoded(context: dict[str, Any]) -> bytes:
    try:
        line = msgspec.json.encode(context, enc_hook=repr)
    except (UnicodeError, TypeError):
        line = b"\xff"
    # ASCII suits every locale, and holds the names of files that are not UTF-8.
    return (line if line.isascii() else json.dumps(context, default=repr, skipkeys=True).encode()) + b"\n"
