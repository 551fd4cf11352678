"""Run one project rule: start its process, send it events, and suspend it when it keeps failing.

A Python or JavaScript rule is hosted: `python_host` or `node_host` loads it once, and answers every event. Any other
rule is a program that is started for each event. After ten events Cortex tries to keep it running, and goes on doing so
if it answers a line without waiting for the end of its input.

A rule that fails gives no answer and one notice. After two hangs, or two crashes of its host, it is
not asked for a minute. A rule whose process cannot be started at all is different: see `CannotRunError`.
"""

import contextlib
import json
import re
import time
from collections.abc import Callable
from typing import Any

import msgspec

from cortex.reflexes.project.discovery import Event, ProjectReflex
from cortex.reflexes.project.pipes import BrokenReflexError, Pipes, excerpt
from cortex.sandbox.child import Child
from cortex.util import log
from cortex_prompts import render

_ANSWER_SECONDS = 2
_SINGLE_RUN_SECONDS = 3
_LOAD_SECONDS = 4
_PERSISTENCE_TRIAL_SECONDS = 0.5
_SUSPENSION_SECONDS = 60

_FAILURES_BEFORE_SUSPENSION = 2  # one odd operation must not switch a rule off
_RUNS_BEFORE_PERSISTING = 10
# How Python and Node report a package that this machine lacks. Any other error in loading is a bug of the rule.
_MISSING_IMPORT = r"^ModuleNotFoundError|^\w*Error(?: \[\w+\])?: Cannot find (?:module|package)"
_ACTIONS = {"onToolCall": ("pass", "allow", "ask", "deny", "modify"), "onToolResult": ("none", "inject", "block")}
# The usual ways to pass, which are recognised without parsing.
_COMMON_PASSES = (b"", b"null", b'{"action":"pass"}', b'{"action": "pass"}')


class CannotRunError(Exception):
    """A rule cannot be started or lacks a package, so nothing is known of its answer. The message says why."""


class Answer(msgspec.Struct, frozen=True):
    """A rule's reply to one event. The field names are public."""

    action: str = ""
    reason: str | None = None
    args: dict[str, Any] | None = None
    context: str | None = None
    error: str = ""  # set by a host if the rule raised an exception
    traceback: str = ""  # ... and this too, for the debug log


class _Greeting(msgspec.Struct, frozen=True):
    """The first line from a host: the rule's name and the events that it handles, or why it did not load."""

    name: str = ""
    events: tuple[Event, ...] = ()
    error: str = ""
    traceback: str = ""


class Runner:
    """One rule and its process. It is not safe to share between threads."""

    def __init__(self, reflex: ProjectReflex, hosted: bool, start: Callable[[list[int]], Child]) -> None:
        self.reflex, self.hosted, self.name = reflex, hosted, reflex.name
        self.problem = ""  # only the first is kept, so that a failure in a loop is reported once
        self._start_process = start
        self._events = reflex.events
        self._pipes: Pipes | None = None
        self._has_greeted = False
        self._may_persist = True
        self._runs = self._failures = 0
        self._last_failure = 0.0

    def listens(self, event: Event) -> bool:
        """Whether the rule handles this event, and is not suspended."""
        if self._failures and time.monotonic() - self._last_failure > _SUSPENSION_SECONDS:
            self._failures = 0
        return event in self._events and self._failures < _FAILURES_BEFORE_SUSPENSION

    def warm_up(self) -> None:
        """Start a host without waiting for it, so that several rules load in parallel."""
        if self.hosted and self._pipes is None:
            with contextlib.suppress(OSError, CannotRunError):  # `ask` tries again, and reports it
                self._pipes = Pipes(self._start)

    def ask(self, event: Event, contexts: list[dict[str, Any]]) -> list[Answer | None]:
        """An answer for each context, or None where the rule passes or fails. Raises CannotRunError."""
        shared = {"event": event, "options": self.reflex.options}
        questions = [_encode_event(context | shared) for context in contexts]
        try:
            lines = self._ask_host(event, questions) if self.hosted else list(map(self._ask_program, questions))
        except (BrokenReflexError, OSError) as error:
            log.exception("the project rule %s failed", self.reflex.path)
            self._record_failure(error)
            lines = [b""] * len(contexts)
        return [None if line in _COMMON_PASSES else self._parse_answer(event, line) for line in lines]

    def report(self, why: object) -> None:
        """Keep a notice that the rule was skipped."""
        self.problem = self.problem or render("project.skipped", path=self.reflex.path, why=why)

    def close(self) -> None:
        if self._pipes:
            self._pipes.stop()
        self._pipes, self._has_greeted = None, False

    def _start(self, streams: list[int]) -> Child:
        try:
            return self._start_process(streams)
        except OSError as error:
            raise CannotRunError(render("project.not_started", why=error)) from None

    def _ask_host(self, event: Event, questions: list[bytes]) -> list[bytes]:
        pipes = self._pipes = self._pipes or Pipes(self._start)
        if not self._has_greeted:
            try:
                self._read_greeting(pipes)
            except BrokenReflexError:
                self._failures = _FAILURES_BEFORE_SUSPENSION  # it would fail to load again
                raise
        if event not in self._events:
            return [b""] * len(questions)
        return pipes.exchange(b"".join(questions), len(questions), _ANSWER_SECONDS)

    def _read_greeting(self, pipes: Pipes) -> None:
        (line,) = pipes.exchange(b"", 1, _LOAD_SECONDS)
        try:
            greeting = msgspec.json.decode(line, type=_Greeting)
        except (msgspec.DecodeError, ValueError):
            raise BrokenReflexError(render("project.bad_answer", text=excerpt(line))) from None
        self._log_traceback(greeting.traceback)
        if re.search(_MISSING_IMPORT, greeting.error):
            self.close()
            raise CannotRunError(greeting.error)
        if greeting.error or not (greeting.events or self.reflex.may_be_helper):
            raise BrokenReflexError(greeting.error or render("project.no_handler"))
        self.name = greeting.name[:100] or self.name
        self._events = tuple(event for event in self.reflex.events if event in greeting.events)
        self._has_greeted = True
        log.debug("loaded the project rule %s", self.reflex.path)

    def _ask_program(self, question: bytes) -> bytes:
        """Ask a rule that has no host, in a new process unless the last one could be kept."""
        self._runs += 1
        if self._may_persist and self._runs > _RUNS_BEFORE_PERSISTING:
            timeout = _ANSWER_SECONDS if self._pipes else _PERSISTENCE_TRIAL_SECONDS
            self._pipes = self._pipes or Pipes(self._start)
            with contextlib.suppress(BrokenReflexError, ValueError, RecursionError):
                (line,) = self._pipes.exchange(question, 1, timeout)
                json.loads(line)
                return line
            self._may_persist = False
            self.close()
        pipes = Pipes(self._start)
        try:
            output, failure = pipes.finish(question, _SINGLE_RUN_SECONDS)
        finally:
            pipes.stop()
        if failure:
            self.report(failure)
        return b"" if failure else output.strip()

    def _parse_answer(self, event: Event, line: bytes) -> Answer | None:
        try:
            answer = msgspec.convert(given := json.loads(line), Answer)
        except (ValueError, msgspec.ValidationError, RecursionError):
            answer, given = Answer(), line
        if answer.action in _ACTIONS[event]:
            return answer
        self._log_traceback(answer.traceback)
        # A program that ignores `event` also answers a result with a verdict, which is not worth a notice.
        if given not in ({}, None) and answer.action not in ("none", *_ACTIONS["onToolCall"]):
            self.report(answer.error[:300] or render("project.bad_answer", text=excerpt(line)))
        return None

    def _log_traceback(self, text: str) -> None:
        if text:
            log.debug("the project rule %s raised an exception\n%s", self.reflex.path, text.rstrip())

    def _record_failure(self, why: Exception) -> None:
        self.report(why)
        self.close()
        self._failures, self._last_failure = self._failures + 1, time.monotonic()


def _encode_event(context: dict[str, Any]) -> bytes:
    try:
        line = msgspec.json.encode(context, enc_hook=repr)
    except (UnicodeError, TypeError):
        line = None
    # Escaped ASCII can be read in every locale, and can carry file names that are not UTF-8.
    if line is None or not line.isascii():
        line = json.dumps(context, default=repr, skipkeys=True).encode()
    return line + b"\n"
