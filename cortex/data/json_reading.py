"""JSON, JSONC and JSON Lines as plain data."""

import json
import re
from collections import Counter
from functools import partial
from typing import Any

from cortex.data import limits
from cortex.data.document import LINE_END
from cortex.data.jsonc import JsonDocument
from cortex_prompts import render

_BRACKET_OR_NUMBER = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\r\n]*|[][{}]|\d+')


def load(text: str, notes: list[str]) -> Any:
    if not text.strip():
        raise limits.Malformed(render("data.empty"))
    try:
        data = _parse(text, notes)
    except json.JSONDecodeError as error:
        hint = f" {render('data.maybe_lines')}" if error.msg == "Extra data" else ""
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}.{hint}"
        raise limits.Malformed(problem, limits.line_at(text, error.pos)) from None
    except (RecursionError, ValueError):
        raise _over_limit(text) from None
    try:
        limits.check_depth(data)
    except limits.Malformed:
        raise _over_limit(text) from None
    return data


def load_lines(text: str, notes: list[str]) -> list[Any]:
    records = []
    for number, line in enumerate(LINE_END.split(text), 1):
        line = line.strip("\ufeff \t")  # files that were joined have a byte order mark each
        if line and not re.fullmatch(r"//.*|/\*(?:(?!\*/).)*\*/", line):
            try:
                records.append(load(line, notes))
            except limits.Malformed as error:
                raise limits.Malformed(str(error).removesuffix(f" {render('data.maybe_lines')}"), number) from None
    return records


def _parse(text: str, notes: list[str]) -> Any:
    try:
        return json.loads(text, object_pairs_hook=partial(_object, notes))
    except json.JSONDecodeError:
        return JsonDocument(text).data  # much slower, so only for a text that needs it


def _object(notes: list[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and not notes:
        notes.append(render("data.duplicate_key", key=repr(Counter(key for key, _ in pairs).most_common(1)[0][0])))
    return members


def _over_limit(text: str) -> limits.Malformed:
    """The error for the first place that is nested too deeply, or has too long a number."""
    depth = 0
    for token in _BRACKET_OR_NUMBER.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth > limits.MAX_DEPTH:
            return limits.too_deep(limits.line_at(text, token.start()))
        if len(token[0]) > limits.MAX_DIGITS and token[0].isdigit():
            return limits.too_long(limits.line_at(text, token.start()))
    return limits.too_deep()
