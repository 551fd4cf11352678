"""The limits on a data file, and the error that names a place in one."""

from typing import Any

from cortex_prompts import render

MAX_DEPTH = 100
MAX_DIGITS = 4300  # of an integer; Python refuses to print a longer one
MAX_ALIASED = 1_000_000  # values that a YAML file's aliases repeat; 100 characters of text count as one more
MAX_MIB = {"JSON": 32, "JSON Lines": 32, "CSV": 32, "TSV": 32, "YAML": 8, "JSON or YAML": 8, "TOML": 8}


class Malformed(ValueError):
    """A problem at a line of a text, or with the whole if `line` is 0. The caller adds the file's name."""

    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(problem)
        self.line = line


def too_deep(line: int = 0) -> Malformed:
    return Malformed(render("data.too_deep", limit=MAX_DEPTH), line)


def too_long(line: int = 0) -> Malformed:
    return Malformed(render("data.long_integer", limit=f"{MAX_DIGITS:,}"), line)


def check_depth(data: Any, line: int = 0) -> None:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, (dict, list))]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise too_deep(line)


def line_at(text: str, position: int) -> int:
    return (text.count("\n", 0, position) or text.count("\r", 0, position)) + 1
