"""Escape text that a program wrote, so that it can be stored, and cannot hide or reorder what a person reads."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cortex.result import Request

_HIDDEN = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def storable(text: str) -> str:
    """Escape lone surrogates. File names and programs may hold them, and UTF-8, SQLite and JSON parsers refuse them."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """Control characters become their escapes; tabs and line ends stay."""
    return re.sub(f"[{_HIDDEN}]", _escape, text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Like `printable`, but tabs and line ends are escaped too."""
    return re.sub(f"[\t\n{_HIDDEN}]", _escape, text)


def question(request: "Request") -> str:
    """All that someone needs to approve a request, the whole command included."""
    if request.form is not None or request.url:  # an outside server's question, which names the server
        return printable(f"{request.description}\n{request.reason}")
    lines = [f"A program asks for approval: {printable(str(request))}"]
    if request.command not in request.description:
        lines += ["The whole command:", *(f"  | {line}" for line in printable(request.command).split("\n"))]
    if request.safer:
        lines.append(f"Safer: {one_line(request.safer)}")
    return "\n".join(lines)


def _escape(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]
