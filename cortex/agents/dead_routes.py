"""Find the routes that no run can take.

A route is taken if its condition holds and no earlier one of its step does. To see whether that can happen, each
variable is split into cases (its step succeeded, failed, or has not run), and a case gives each path a `_Domain` of
values. The conditions are then evaluated, by the code that a run uses, on samples of each domain.

A small domain is tried in full. For text and numbers, the samples stand for every class of values that the conditions
can tell apart: each literal, the numbers between the literals, and something else. Where samples cannot settle it, as
with a regular expression on free text, the route counts as possible. So a warning is certain, but not every dead route
gets one.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

from cortex.agents import routing, templates
from cortex.agents.routing import Condition
from cortex.agents.schema import GIVEN, Agent, CallStep, DecideStep, EndStep, Question, Step, WorkStep
from cortex.agents.validation import Problems
from cortex.result import Status

_MAX_ROUTES = 50  # of one step; the work grows with the cube of their number
_OTHER = "\0"  # no definition can hold this character, so it differs from every literal


class _Domain(NamedTuple):
    """The values that a path can have: `values`, and all those of `kind`."""

    words: str  # completes "PATH is ..."
    values: tuple[Any, ...] = ()
    kind: Literal["", "number", "text", "object", "any"] = ""
    most: float = float("inf")  # a number lies between 0 and this


def _one_of(*values: Any) -> _Domain:
    return _Domain(" or ".join(templates.as_text(value) or "empty" for value in values), values)


_ANY = _Domain("any value", (None,), "any")
_TEXT = _Domain("text", kind="text")
_OBJECT = _Domain("an object", kind="object")
_COUNT = _Domain("a count", kind="number")
_SHARE = _Domain("a number from 0 to 1", kind="number", most=1)
_MISSING = _Domain("", (None,))
# A command that prints too much fails with the code 0, and one that is refused has none.
_EXIT_CODES = _Domain("a whole number up to 255", (None, *range(-64, 256)))

_Case = dict[str, _Domain]  # by the path within a variable; `*` stands for every other path
_Branching = WorkStep | CallStep


def find(agent: Agent) -> Problems:
    """A warning for each route that cannot be taken, and for a branch on failure that is written without a route."""
    for index, step in enumerate(agent.steps):
        if isinstance(step, EndStep) or not (routes := routes_of(agent, step)):
            continue
        for at in range(len(step.route)):
            if why := routes.why_not(at):
                yield f"steps[{index}].route[{at}].when", f"this route is never taken: {why}"
        if lost := routes.lost_branch():
            yield f"steps[{index}]{'.next' if step.next else '.route'}", lost


def routes_of(agent: Agent, step: Step) -> "Routes | None":
    """None for a step without routes, or with too many to check."""
    return None if isinstance(step, EndStep) or not 0 < len(step.route) <= _MAX_ROUTES else Routes(agent, step)


class Routes:
    """The routes of one step, with the cases that the variables in them can be in."""

    def __init__(self, agent: Agent, step: _Branching) -> None:
        self._agent, self._step = agent, step
        self._whens = [route.when.strip() for route in step.route]
        names = {_variable(when) for when in self._whens if when != "default"}
        self._real = {name: list(self._cases(name, may_fail=False)) for name in names}
        self._failing = {name: list(self._cases(name, may_fail=True)) for name in names}  # as if all had allowFailure

    def fallible(self) -> list[str]:
        """The variables by which the routes can tell a step's failure from its success."""
        names = (name for name in sorted(self._real) if any(step.allow_failure for step in self._writers(name)))
        return [name for name in names if self.possible_exits(name, ok=True) != self.possible_exits(name, ok=False)]

    def possible_exits(self, name: str = "", ok: bool = True) -> list[int]:
        """The indexes in `routing.exits` that a run may take; with a `name`, after that result of its step."""
        cases = self._real | ({name: [_result(step, ok) for step in self._writers(name)]} if name else {})
        whens = self._whens if "default" in self._whens else [*self._whens, "default"]
        return [at for at, when in enumerate(whens) if _is_possible(cases, when, whens[:at])]

    def why_not(self, at: int) -> str:
        """Why a route is never taken, or an empty string if it may be."""
        when, earlier = self._whens[at], self._whens[:at]
        if _is_possible(self._real, when, earlier):
            return ""
        if not _is_possible(self._real, when, []):
            if _is_possible(self._failing, when, []):
                return self._needs_allow_failure(when)
            path = routing.parse(when).path
            kinds = dict.fromkeys(_domain(case, path).words for case in self._failing[_variable(when)])
            return f"its condition cannot hold, since {path} is {' or '.join(filter(None, kinds))}"
        for before, other in enumerate(earlier):
            if not _is_possible(self._real, "default", [other]):
                if _is_possible(self._failing, when, earlier):
                    return f"route[{before}] always holds, since {self._needs_allow_failure(other)}"
                return f"route[{before}] comes first, and always holds"
            if not _is_possible(self._real, when, [other]):
                return f"route[{before}] comes first, and holds whenever this one does"
        # A `default` after routes that cover every answer is a precaution, not a mistake.
        return "" if when == "default" else "the routes above it cover every case in which it holds"

    def lost_branch(self) -> str:
        """A warning if only a failure could get past the routes, to a step that was evidently meant for it."""
        *routed, (label, target) = routing.exits(self._agent, self._step)
        if label or target is None or any(target is other for _, other in routed):
            return ""
        others = (step for step in self._agent.steps if step is not self._step)
        if not self._step.next and any(to is target for step in others for _, to in routing.exits(self._agent, step)):
            return ""
        certain = next((when for when in self._whens if not _is_possible(self._real, "default", [when])), None)
        if certain and _is_possible(self._failing, "default", self._whens):
            why = self._needs_allow_failure(certain)
            return f"the run never goes on to {target.id}: {certain} always holds, since {why}"
        return ""

    def _needs_allow_failure(self, when: str) -> str:
        ids = [step.id for step in self._writers(_variable(when)) if not step.allow_failure]
        return f'a failure of {" or ".join(ids)} ends the run; give that step "allowFailure": true'

    def _writers(self, name: str) -> list[_Branching]:
        """The steps whose result the variable can hold while the routes are tried."""
        if name == self._step.variable:
            return [self._step]
        return [step for step in self._agent.steps if step.variable == name and not isinstance(step, EndStep)]

    def _cases(self, name: str, may_fail: bool) -> Iterator[_Case]:
        for step in self._writers(name):
            yield _result(step, ok=True)
            if may_fail or step.allow_failure:
                yield _result(step, ok=False)
        if name != self._step.variable and self._is_reached_without(name):
            yield {"": _TEXT} if name in GIVEN else {"*": _MISSING}

    def _is_reached_without(self, name: str) -> bool:
        """Whether the step can run before any step has set the variable. A step that never runs counts too."""
        if not self._writers(name):
            return True
        seen: set[str] = set()
        pending: list[Step] = [routing.first(self._agent)]
        while pending:
            if (step := pending.pop()).id not in seen and step.variable != name:
                seen.add(step.id)
                pending += (to for _, to in routing.exits(self._agent, step) if to)
        return self._step.id in seen


def _result(step: _Branching, ok: bool) -> _Case:
    """What is known of a step's result after a success, or after a failure."""
    if isinstance(step, DecideStep):
        if not ok:
            return {"": _ANY, "*": _MISSING}
        answers = ((name, _answer(question)) for name, question in step.questions.items())
        return {"": _OBJECT} | {f"{name}{path}": domain for name, answer in answers for path, domain in answer.items()}
    case = {"": _OBJECT, "ok": _one_of(ok), "output": _TEXT, "error": _TEXT if not ok else _one_of("")}
    if step.type == "shell":
        return case | {"stdout": _TEXT, "stderr": _TEXT, "exitCode": _Domain("", (0,)) if ok else _EXIT_CODES}
    if step.type == "program":
        return case | {"status": _one_of(*(one for one in get_args(Status) if (one == "ok") == ok))}
    if step.type == "llm":
        status = _one_of("succeeded" if ok else "failed")
        return case | {"status": status, "toolCalls": _COUNT, "reflexBlocks": _COUNT, "replayed": _one_of(True, False)}
    return case | {"status": _one_of("succeeded") if ok else _one_of("failed", "timeout", "cancelled")}


def _answer(question: Question) -> _Case:
    labels, share = question.labels, _SHARE._replace(values=(None,))  # a service may leave these out
    case = {"": _OBJECT, ".type": _one_of(question.type), ".noul": _SHARE, ".confidence": share}
    case |= {f".probabilities.{label}": share for label in labels}
    case[".score"] = _Domain(f"a number from 0 to {len(labels) - 1}", kind="number", most=len(labels) - 1)
    case[".choice"] = _TEXT if any("{{" in label for label in labels) else _one_of(*labels)
    return case


def _variable(when: str) -> str:
    return templates.parts(routing.parse(when).path)[0]


def _domain(case: _Case, path: str) -> _Domain:
    return case.get(".".join(templates.parts(path)[1:]), case.get("*", _ANY))


def _is_possible(cases: dict[str, list[_Case]], when: str, earlier: Sequence[str]) -> bool:
    """Whether `when` can hold while none of `earlier` does. Variables are taken to be independent of each other."""
    tests: dict[str, dict[str, list[tuple[str, bool]]]] = {}  # by variable and path: a condition, and if it must hold
    for text, wanted in ((when, True), *((other, False) for other in earlier)):
        if text != "default":
            path = ".".join(templates.parts(routing.parse(text).path))
            tests.setdefault(_variable(text), {}).setdefault(path, []).append((text, wanted))
    return all(
        any(all(_can_pass(_domain(case, path), tuple(of)) for path, of in paths.items()) for case in cases[name])
        for name, paths in tests.items()
    )


@functools.lru_cache(4096)  # a server checks every agent twice a second
def _can_pass(domain: _Domain, tests: tuple[tuple[str, bool], ...]) -> bool:
    """Whether the domain may have a value for which each condition comes out as wanted."""
    parsed = [(routing.parse(text)._replace(path="value"), wanted) for text, wanted in tests]
    if any(_passes(value, parsed) for value in domain.values):
        return True
    required = next((condition for condition, wanted in parsed if wanted), None)
    if required and any(_is_same(required, condition) for condition, wanted in parsed if not wanted):
        return False
    settled = [(condition, wanted) for condition, wanted in parsed if _samples_settle(domain, condition, required)]
    return any(_passes(value, settled) for value in _samples(domain, [condition for condition, _ in settled]))


def _is_same(one: Condition, other: Condition) -> bool:
    return one == other and type(one.literal) is type(other.literal)  # in Python, True equals 1


def _passes(value: object, tests: list[tuple[Condition, bool]]) -> bool:
    with contextlib.suppress(routing.RouteError):
        return all(condition.holds({"value": value}) == wanted for condition, wanted in tests)
    return True


def _samples_settle(domain: _Domain, condition: Condition, required: Condition | None) -> bool:
    """Whether the samples cover every way in which a condition can come out, given the one that must hold."""
    if condition.op == "matches":  # only a pattern that is found in any text, such as `.*`
        is_anchored = re.search(r"[$^\\(]", condition.literal.pattern)
        return not is_anchored and _passes("", [(condition, True)])
    if condition.op == "contains":
        is_about_words = required and required.op in ("contains", "==") and routing.as_number(required.literal) is None
        return domain.kind in ("text", "any") and bool(is_about_words)
    return domain.kind != "object" or not isinstance(condition.literal, str)


def _samples(domain: _Domain, conditions: list[Condition]) -> Iterator[object]:
    """Values of the domain's kind, at least one for each way in which the conditions can come out together."""
    literals = [condition.literal for condition in conditions if condition.op != "matches"]
    marks = sorted({0, *(number for literal in literals if (number := routing.as_number(literal)) is not None)})
    if domain.kind == "number":
        marks = sorted({*marks, min(domain.most, 1e300)})
    between = (low + (high - low) * part for low, high in itertools.pairwise(marks) for part in (0.5, 0.25))
    numbers = [*marks, *between, marks[0] * 2 - 1, marks[-1] * 2 + 1]
    if domain.kind == "number":
        within = [number for number in numbers if 0 <= number <= domain.most]
        yield from (*within, *map(float, within), *(int(number) for number in within if number < 1e18))
    if domain.kind == "object":
        yield {_OTHER: _OTHER}
    if domain.kind in ("text", "any"):
        spelled = (text.replace("inf", "1e999") for number in numbers for text in (str(number), f"{number:.30e}"))
        for text in (_OTHER, "", "false", "null", "[]", "{}", *map(templates.as_text, literals), *spelled):
            yield from (text, f"\v{text}\f", f"{_OTHER}{text}{_OTHER}")
            if domain.kind == "any":
                yield [text]
