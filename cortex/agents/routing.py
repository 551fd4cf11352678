"""Choose the step that comes next, and evaluate the conditions of routes. There is no I/O here.

After a step comes the target of its first route whose `when` holds, else its `next`, else the step below it. A `when`
is `default`, a path such as `tests.ok`, or `path op literal`. It is parsed here and never run as code.

Most values are a command's output, so comparisons read text loosely: `3` with a newline equals the number 3.
"""

import functools
import json
import math
import operator
import re
from typing import Any, NamedTuple

import regex

from cortex.agents.schema import Agent, CallStep, EndStep, Step, Variables, WorkStep
from cortex.agents.templates import MISSING, PATH, as_text, lookup
from cortex.types import CortexError

MAX_STEPS = 200  # in one run, since routes can loop
MATCH_SECONDS = 1.0
_MAX_REPEATS = 100_000
_ORDER = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(rf"({PATH})(?:\s*(==|!=|>=|<=|>|<|(?<=\s)(?:contains|matches)(?=\s))\s*(.+))?", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_KEYWORDS = {"true": True, "false": False, "null": None}


class RouteError(CortexError):
    """A condition is malformed, or took too long to evaluate."""


def first(agent: Agent) -> Step:
    return agent.steps[0]


def fails_run(step: Step, ok: bool) -> bool:
    """Whether a step's result ends the run as failed."""
    return not ok and (isinstance(step, EndStep) or not step.allow_failure)


def after(agent: Agent, step: Step, variables: Variables) -> Step | None:
    """The step that follows `step`, or None if the run ends. Raises RouteError.

    `variables` must already hold the step's own result.
    """
    if isinstance(step, EndStep):
        return None
    return exits(agent, step)[exit_taken(step, variables)][1]


def exit_taken(step: WorkStep | CallStep, variables: Variables) -> int:
    """The index in `exits` of the way on from a step. Raises RouteError."""
    return next((at for at, route in enumerate(step.route) if parse(route.when).holds(variables)), len(step.route))


def exits(agent: Agent, step: Step) -> list[tuple[str, Step | None]]:
    """Every step that can follow `step`, each with its route's `when`, or with "" if no route leads there."""
    if isinstance(step, EndStep):
        return []
    found = []
    for route in step.route:
        found.append((route.when.strip(), _target(agent, step, route.next)))
        if route.when.strip() == "default":
            return found
    return [*found, ("", _target(agent, step, step.next))]


def _target(agent: Agent, step: Step, id: str | None) -> Step | None:
    """The step that a `next` names. No id means the step below, and a result of None means the end of the run."""
    ids = [one.id for one in agent.steps]
    if id is None:
        following = ids.index(step.id) + 1
        return agent.steps[following] if following < len(ids) else None
    return agent.steps[ids.index(id)] if id in ids else None


class Condition(NamedTuple):
    """A parsed `when`. Without `op`, it tests whether the value at `path` is truthy."""

    path: str  # empty for `default`
    op: str = ""
    literal: Any = None

    def holds(self, variables: Variables) -> bool:
        """Evaluate the condition. A missing value counts as null, for which only `==` and `!=` can hold."""
        if not self.path:
            return True
        value = lookup(self.path, variables)
        value = None if value is MISSING else value
        if not self.op:
            return _is_truthy(value)
        if self.op in ("==", "!="):
            return _equal(value, self.literal) == (self.op == "==")
        if value is None:
            return False
        if self.op in _ORDER:
            return (number := as_number(value)) is not None and bool(_ORDER[self.op](number, self.literal))
        if self.op == "contains":
            if isinstance(value, (list, dict)):
                return any(as_text(item) == self.literal for item in value)
            return self.literal in as_text(value)
        try:
            return self.literal.search(as_text(value), timeout=MATCH_SECONDS, concurrent=True) is not None
        except (TimeoutError, MemoryError):
            pattern = self.literal.pattern[:100]
            raise RouteError(f"`{self.path} matches {pattern}` took too long; write a simpler pattern") from None


@functools.lru_cache(1024)
def parse(when: str) -> Condition:
    """Parse a route's `when`. Raises RouteError."""
    if (when := when.strip()) == "default":
        return Condition("")
    if not (found := _CONDITION.fullmatch(when)):
        raise RouteError("must be `default`, a path, or `path op literal` with one of == != >= <= > < contains matches")
    path, op, text = found.groups("")
    if not op:
        return Condition(path)
    is_quoted = bool(_QUOTED.fullmatch(text))
    if "{{" in text:
        raise RouteError("compares with a literal, which cannot hold a {{value}}")
    if op == "matches":
        return Condition(path, op, _pattern(text, is_quoted))
    if not is_quoted and re.search(r"""^["'=<>!]|&&|\|\||\s(and|or)\s""", text):
        raise RouteError(f"{text[:50]} is not one literal: quote text, and give each condition a route of its own")
    literal: Any = _unquoted(text) if is_quoted else text
    if op in _ORDER:
        if (literal := as_number(literal)) is None:
            raise RouteError(f"{op} needs a number, not {text[:50]}")
    elif op != "contains" and not is_quoted:
        literal = _KEYWORDS.get(text, text) if (number := as_number(text)) is None else number
    return Condition(path, op, literal)


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])


def _pattern(text: str, is_quoted: bool) -> regex.Pattern[str]:
    """Compile the operand of `matches`, which may be bare, quoted, or written as `/pattern/flags`."""
    if is_quoted:
        text = text[1:-1]
    elif slashed := re.fullmatch(r"/(.+)/([ims]*)", text, re.DOTALL):
        text = f"(?{slashed[2]}){slashed[1]}" if slashed[2] else slashed[1]
    # Compiling expands each counted repeat such as `a{9999}`, and has no timeout.
    counts = [max(1, int(count[:12])) for count in re.findall(r"\{\s*([0-9]+)", text)]
    if math.prod(counts) > _MAX_REPEATS and (re.search(r"[)}]\s*\{", text) or sum(counts) > _MAX_REPEATS):
        raise RouteError("the pattern's counted repeats are too large")
    try:
        return regex.compile(text)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise RouteError(f"not a regular expression: {error}") from None


def as_number(value: object) -> float | None:
    """A number, or the number that a text spells. Anything else, including a boolean, gives None."""
    if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip()):
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 100 else float(text)
    return value if isinstance(value, (int, float)) and not isinstance(value, bool) else None


def _is_truthy(value: object) -> bool:
    """Like `bool`, but text that spells a false JSON value is false, since a command can only print text."""
    if not isinstance(value, str):
        return bool(value)
    return value.strip() not in ("", "false", "null", "[]", "{}") and as_number(value) != 0


def _equal(value: object, literal: object) -> bool:
    """Compare loosely, so that a command's output with its final newline still equals `3`, `true` or `ok`."""
    if literal is None or value is None:
        return value is literal
    if as_number(literal) is not None and not isinstance(literal, str):
        return as_number(value) == literal
    return as_text(literal) in (as_text(value), as_text(value).strip())
