"""Turn an error of `json` into the place that needs the fix, and its cause.

`json` reports where it could not go on. For a comma too many or too few that is the next token, often a line later.
"""

import json
import re

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_VALUE_START = re.compile(r'["\[{]|-?\d|(?:true|false|null)\b')
_CLOSERS = {"{": "}", "[": "]"}
_TRAILING_COMMA = "remove this comma, since nothing follows it"


def explain(error: json.JSONDecodeError) -> tuple[str, str]:
    """The place, as `line 3, column 7`, and what is wrong there."""
    at, cause = _in_string(error) or _between_tokens(error) or (error.pos, error.msg)
    column = at - error.doc.rfind("\n", 0, at)
    return f"line {_line(error.doc, at)}, column {column}", cause


def _in_string(error: json.JSONDecodeError) -> tuple[int, str] | None:
    is_control = error.msg.startswith("Invalid control")
    if error.msg.startswith("Unterminated") or (is_control and error.doc[error.pos] in "\r\n"):
        return error.pos, r"the closing quote is missing; a line break within text is written as \n"
    if is_control:
        return error.pos, f"write this character as {json.dumps(error.doc[error.pos])[1:-1]}"
    if error.msg.startswith("Invalid \\"):
        return error.pos, r"this backslash starts no escape; a backslash within text is written as \\"
    return None


def _between_tokens(error: json.JSONDecodeError) -> tuple[int, str] | None:
    text, at = error.doc, error.pos
    before, rest = text[:at].rstrip(" \t\r\n"), text[at:]
    end, opened = len(before), _open_brackets(before)
    if error.msg.startswith("Illegal trailing comma") or (rest.strip() == "," and not opened):  # the first from 3.13 on
        return at, _TRAILING_COMMA
    if rest.startswith(("//", "/*", "#")) and not text[:at].endswith('"'):
        return at, "JSON has no comments; a step or an agent can have a description"
    if not opened:
        if error.msg == "Extra data":
            return at, f"the value ends in line {_line(text, end)}, and more follows; is there a bracket too many?"
        return at, "a definition starts with {"
    opener = text[opened[-1]]
    unclosed = f"a {_CLOSERS[opener]} is missing, to close the {opener} in line {_line(text, opened[-1])}"
    if before.endswith(":") and rest[:1] in ("", ",", "]", "}"):
        return end - 1, "a value is missing after this colon"
    if not rest or (rest[0] in "]}" and rest[0] != _CLOSERS[opener]):
        return end, unclosed
    if before.endswith(",") and rest[0] in "]}":
        return end - 1, _TRAILING_COMMA
    if rest[0] == "," and before[-1] in ",[{":
        return at, "remove this comma, since no value comes before it"
    if rest[0] in "'“”\u2018\u2019" and not text[:at].endswith('"'):
        return at, 'text goes in plain double quotes, as in "text"'
    if error.msg.startswith("Expecting ':'"):
        return end, "a colon is missing after this key"
    if error.msg.startswith("Expecting ','"):
        if rest[0] == ":" and opener == "[":
            return at, f"a key cannot stand in a list; a {{ is missing, or {unclosed}"
        is_same_line = "\n" not in text[end:at]
        is_next_value = _VALUE_START.match(rest) and (opener == "[" or re.match(r'"[^"\n]*"\s*:', rest))
        if before.endswith('"') and is_same_line and not is_next_value:
            return end - 1, r"this quote ends the text; a quote within text is written as \""
        if _VALUE_START.match(rest) or not is_same_line:
            return end, "a comma is missing after this value"
        return at, f"a comma or a {_CLOSERS[opener]} must follow the value"
    if error.msg.startswith("Expecting property"):
        if rest[0] == "{" and before.endswith(","):
            return end - 1, unclosed
        return at, "a key in double quotes must come here"
    if error.msg == "Expecting value":
        return at, "a value must come here: text in double quotes, a number, true, false, null, a list or an object"
    return None


def _open_brackets(text: str) -> list[int]:
    """Where the brackets stand that are still open at the end of a text, which is the start of valid JSON."""
    opened = []
    for found in _STRING_OR_BRACKET.finditer(text):
        if found[0] in _CLOSERS:
            opened.append(found.start())
        elif found[0] in _CLOSERS.values():
            opened.pop()
    return opened


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
