"""Ask the user a question at the terminal. Each function raises NobodyToAsk where nobody could answer."""

import os
import termios
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from cortex.cli import forms
from cortex.result import Request
from cortex.types import NobodyToAsk
from cortex.util.terminal import one_line, question

Choice = TypeVar("Choice")

_ONCE_OR_NO = {"y": "once", "yes": "once", "o": "once", "once": "once", "n": "no", "no": "no", "": "no"}
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False, "": False}
_SESSION = {"s": "session", "session": "session"}


def approve(request: Request) -> bool:
    """Ask whether an operation may go ahead. Leaving the confinement can be allowed only once at a time."""
    if request.form is not None or request.url:
        return _answer_server(request)
    if request.unconfined:
        answer = choose(question(request), "Allow it? [y] once, [N] no: ", _ONCE_OR_NO)
    else:
        prompt = "Allow it? [y] once, [s] this rule for the session, [N] no: "
        answer = choose(question(request), prompt, _ONCE_OR_NO | _SESSION)
    if answer == "session":
        request.remember()
    return answer != "no"


def _answer_server(request: Request) -> bool:
    """An outside server's question. The user opens a page themselves, and sees a form's values before they are sent."""
    form = request.form or {}
    if not (fields := form.get("properties")):
        return choose(question(request), "Go on? [y/N] ", _YES_OR_NO)
    if not choose(question(request), "Answer it? [y/N] ", _YES_OR_NO):
        return False
    request.values = {}
    for name, field in fields.items():
        is_required = name in (form.get("required") or ())
        request.values[name] = _read(
            "", forms.prompt(name, field, is_required), partial(forms.parse, field, is_required)
        )
    return confirm("Send these answers?")


def confirm(prompt: str) -> bool:
    """Ask a question whose default answer is no."""
    return choose("", f"{prompt} [y/N] ", _YES_OR_NO)


def choose(introduction: str, prompt: str, choices: Mapping[str, Choice]) -> Choice:
    """Ask until the answer is a key of `choices`, and return its value."""

    def chosen(answer: str) -> Choice:
        if answer.lower() not in choices:
            raise ValueError
        return choices[answer.lower()]

    return _read(introduction, prompt, chosen)


def _read(introduction: str, prompt: str, parse: Callable[[str], Choice]) -> Choice:
    """Ask until `parse` takes the answer. The message of its ValueError is shown."""
    try:
        with open(_open_terminal(), "r+b", buffering=0) as terminal:
            if _in_background(terminal.fileno()):
                raise NobodyToAsk
            # What was typed before the question appeared is no answer to it.
            termios.tcflush(terminal, termios.TCIFLUSH)
            terminal.write(f"{introduction}\n".encode())
            while True:
                terminal.write(prompt.encode())
                if not (line := terminal.readline()):
                    terminal.write(b"\n")
                    raise NobodyToAsk
                try:
                    return parse(line.decode(errors="replace").strip())
                except ValueError as problem:
                    terminal.write(f"{one_line(str(problem))}\n".encode() if problem.args else b"")
    except (OSError, termios.error):
        raise NobodyToAsk from None


def _open_terminal() -> int:
    """Open the terminal that shows this command's output.

    Having a controlling terminal is not enough: if another program captures the output, nobody watches for a question.
    """
    if not (os.isatty(2) or (os.isatty(0) and os.isatty(1))):
        raise NobodyToAsk
    try:
        return os.open(os.ttyname(2 if os.isatty(2) else 0), os.O_RDWR | os.O_NOCTTY)
    except OSError:  # after `su`, the device still belongs to the first user
        return os.open("/dev/tty", os.O_RDWR)


def _in_background(terminal: int) -> bool:
    """Whether this is a background job. One that reads from its terminal is stopped, and would seem to hang."""
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:
        return False
