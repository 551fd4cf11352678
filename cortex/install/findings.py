"""A finding of `cortex doctor`. It has a module of its own because `doctor` imports the checks that make findings."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """Something that is wrong, with advice on how to fix it. `fix` is empty where there is none."""

    level: Literal["warning", "problem"]  # a problem means that something does not work, and the doctor exits with 1
    message: str
    fix: str


def problem(message: str, fix: str) -> Finding:
    return Finding("problem", message, fix)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)
