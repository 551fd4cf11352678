"""A value is a string with the placeholders of the shell analysis. `BREAK` separates the items of an array."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cortex.reflexes.shell.model import BREAK, FETCHED, UNKNOWN, UNSET, Call, Walker

_MOST_COMBINATIONS = 256


class Argument(NamedTuple):
    value: str
    is_parameter: bool = False  # it starts with a dash that was not quoted
    is_block: bool = False  # a script block, which has been walked; the value is its output


def items(value: str) -> list[str]:
    return [item for item in value.split(BREAK) if item]


def array(values: Iterable[str]) -> str:
    return BREAK.join(filter(None, values))


def as_text(value: str) -> str:
    return value.replace(BREAK, "\n")


def joined(left: str, right: str, between: str = "") -> str:
    """A loop's variable holds all of its values at once, so each item is joined to each."""
    if (left.count(BREAK) + 1) * (right.count(BREAK) + 1) > _MOST_COMBINATIONS:
        return array((left, right))
    return BREAK.join(first + between + second for first in left.split(BREAK) for second in right.split(BREAK))


def derived(*values: str) -> str:
    """An unknown value that is made from these."""
    return FETCHED if any(FETCHED in value for value in values) else UNKNOWN


def paths(value: str, call: Call) -> list[str]:
    """The files that a value names. A Windows drive counts as a directory in `/`, and `Env:` holds no files."""
    found = []
    for item in items(value):
        path = re.sub(r"(?i)^(?:[\w.]+/)?filesystem::", "", item.replace("\\", "/"))
        if path == "~" or path.startswith("~/"):
            path = call.scope.get("HOME") + path[1:]
        elif re.match(r"(?i)(?:[a-z]|hk[a-z]{2}):(?:/|$)", path):
            path = f"/{path}"
        if not re.match(r"(?i)(?:env|variable|alias|function):", path):
            found.append(f"./{path}" if path.startswith("-") else path)
    return found


def run_unknown(walker: Walker, call: Call) -> str:
    """Note that code runs which may change any file."""
    walker.command([UNSET], call.scope, "", call.text, call)
    return UNKNOWN


def decoded(base64: str, encoding: str) -> str:
    import binascii

    try:
        return binascii.a2b_base64(base64).decode(encoding).removeprefix("\ufeff")
    except ValueError:
        return derived(base64)
