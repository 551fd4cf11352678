"""What the doctor has to say."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    level: Literal["warning", "problem"]  # a problem means that something does not work, or does not guard
    message: str
    fix: str


def problem(message: str, fix: str) -> Finding:
    return Finding("problem", message, fix)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)
