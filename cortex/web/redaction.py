"""Mask the secrets in definitions, for every place on the pages but the editor's own text.

These functions take a definition's bytes, since one that is broken or half written has secrets too.
"""

import contextlib
import difflib
import functools
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator

from cortex.agents import repository, steps
from cortex.agents.schema import ID_PATTERN, PLACEHOLDER_SECRET, SECRET_PATTERN, Agent
from cortex.agents.validation import DefinitionError, Problem
from cortex.util.masking import MASK
from cortex.web import saving

Mask = Callable[[str], str]

_REUSE_SECONDS = 30
_SHORTEST = 8  # a shorter webhook secret is masked only at its key, since it may be an ordinary word
_HOOK_ADDRESS = re.compile(rf"(/hooks/{ID_PATTERN}/)(?={SECRET_PATTERN})[\w.~+=%-]{{{_SHORTEST},}}")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_SECRET_KEY = re.compile(  # as loosely as a broken file may spell it
    rf"""((?:^\s*secret|(?:^|[{{,])\s*["']secret["'])\s*:\s*+["']?+)(?!{PLACEHOLDER_SECRET})[^"'{{}},]+"""
)


def mask_of(data: bytes) -> Mask:
    """Masks what a run of the definition would, and the secrets of webhooks."""
    found = saving.readable(data)
    cwd, names = found.get("cwd"), found.get("secrets")
    outline = Agent.model_construct(
        id="",
        cwd=cwd if _is_plain(cwd) else "",
        secrets=list(filter(_is_plain, names)) if isinstance(names, list) else [],
    )
    usual, hooks = steps.mask_for(outline), [one for one in saving.secrets_in(data) if len(one) >= _SHORTEST]

    @functools.cache
    def mask(text: str) -> str:
        text = usual(text)
        for secret in hooks:
            text = text.replace(secret, MASK)
        return _HOOK_ADDRESS.sub(rf"\1{MASK}", text)

    return mask


def recent_mask_of(data: bytes) -> Mask:
    """As `mask_of`, but it reuses recent results, so it may notice a new value in a secret file a little late."""
    known = _recent_results(saving.version_of(data), time.monotonic() // _REUSE_SECONDS)
    exact = functools.cache(lambda: mask_of(data))
    return lambda text: known[text] if text in known else known.setdefault(text, exact()(text))


@functools.lru_cache(1024)
def _recent_results(version: str, period: float) -> dict[str, str]:
    return {}


def masked_problems(problems: Iterable[Problem], mask: Mask) -> list[Problem]:
    return [Problem(mask(place), mask(message)) for place, message in problems]


@contextlib.contextmanager
def masking_errors(data: bytes) -> Iterator[None]:
    """Mask a DefinitionError about `data`, since its messages quote the definition."""
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(error.id, masked_problems(error.problems, mask_of(data))) from None


def diff(old: bytes, new: bytes, *related: bytes) -> str:
    """A diff as git writes it, with the secrets of both sides and of the `related` definitions masked.

    The lines are compared before they are masked, so a changed secret still shows as a change.
    """
    masks = [mask_of(data) for data in dict.fromkeys((old, new, *related))]

    def mask(text: str) -> str:
        for one in masks:
            text = one(text)
        return text

    # Enabling an agent rewrites its file, so both sides get the same layout first.
    documents = [saving.readable(data) for data in (old, new)]
    sides = map(repository.encoded, documents) if all(documents) else (old, new)
    before, after = (_lines(side, mask) for side in sides)
    lines = list(difflib.unified_diff(before, after, lineterm=""))
    shown = ["diff --git a/agent.json b/agent.json", *lines[:2]]
    removed: dict[str, str] = {}  # the lines of this change, by how they look when masked
    for line in lines[2:]:
        sign, text = line[0], _masked_line(line[1:], mask)
        look, real = text.strip(" ,"), line[1:].strip(" ,")
        if sign == "-":
            removed[look] = real
        elif sign != "+":
            removed.clear()
        elif removed.get(look, real) != real:
            text += "  ← a different secret"
        shown.append(sign + text)
    return "\n".join(shown) if lines else ""


def _lines(data: bytes, mask: Mask) -> list[str]:
    text = data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n")
    masked = mask(text)  # in broken JSON a secret may span lines, and then no single line gives it away
    return (text if masked.count("\n") == text.count("\n") else masked).split("\n")


def _masked_line(line: str, mask: Mask) -> str:
    """Mask each string without its escapes, and then the line, where a key may tell that its value is a secret."""

    def masked_string(found: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            if (masked := mask(text := json.loads(found[0]))) != text:
                return json.dumps(masked, ensure_ascii=False)
        return found[0]

    return _SECRET_KEY.sub(rf"\1{MASK}", mask(_STRING.sub(masked_string, line)))


def _is_plain(value: object) -> bool:
    """Whether a value is text that the system takes as a path or as a variable's name."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)
