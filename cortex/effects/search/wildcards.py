"""Translates git's wildcard patterns to regular expressions.

The expressions run in the host process, and the patterns are untrusted, so matching must not take exponential time.
Every star but the last therefore becomes an atomic group: it takes the first position that fits and never
backtracks. That finds the same matches.
"""

import re

NEVER = "(?!)"  # a regular expression that matches nothing

_BRACKET = r"\[[!^]?+\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+\]"
_TOKEN = re.compile(rf"{_BRACKET}|\\.|.", re.DOTALL)
_MEMBER = re.compile(r"\[:([^\]]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def is_literal(pattern: str) -> bool:
    """Whether a pattern has no wildcard or escape."""
    return not any(special in pattern for special in "*?[\\")


def translate(pattern: str, *, lenient: bool = False) -> str:
    """A regular expression for the pattern, to use with `fullmatch` and `re.DOTALL`.

    As in git, a malformed pattern matches nothing. With `lenient`, a stray `[` or backslash is literal, and brackets
    also match themselves, as in `app/[id]/*.tsx`.
    """
    components: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token in ("/", "\\/"):
            components.append([])
        else:
            components[-1].append(token)
    segments = [""]  # the expressions between one `**` and the next
    for number, tokens in enumerate(components, 1):
        last = number == len(components)
        if len(tokens) > 1 and set(tokens) == {"*"}:
            segments.append("[^/]+" if last else "")
            continue
        name = _translate_component(tokens, lenient)
        if lenient and any(token[0] == "[" for token in tokens):
            literal_tokens = [part for token in tokens for part in (token if token[0] == "[" else [token])]
            name = f"(?>{name}(?![^/])|{_translate_component(literal_tokens, lenient)}(?![^/]))"
        segments[-1] += name if last else f"{name}/"
    middle = "".join(f"(?>(?:[^/]*+/)*?{run})" for run in segments[1:-1])
    return segments[0] + middle + (f"(?:.*/)?{segments[-1]}" if len(segments) > 1 else "")


def _translate_component(tokens: list[str], lenient: bool) -> str:
    """Translate the part of a pattern between two slashes."""
    segments = [""]  # the expressions between one star and the next
    for token in tokens:
        if token == "*":
            segments.append("")
        elif token == "?":
            segments[-1] += "[^/]"
        elif token in ("[", "\\") and not lenient:
            return NEVER
        else:
            segments[-1] += (
                _translate_bracket(token[1:-1]) if token[0] == "[" and len(token) > 1 else re.escape(token[-1])
            )
    if len(segments) == 1:
        return segments[0]
    middle = "".join(f"(?>[^/]*?{run})" for run in segments[1:-1])
    return f"{segments[0]}{middle}(?>[^/]*{segments[-1]}(?![^/]))"


def _translate_bracket(body: str) -> str:
    """Translate the inside of `[...]`. It never matches a slash."""
    negated = body[0] in "!^"
    members = ""
    for found in _MEMBER.finditer(body, negated):
        name, low, high = found.groups()
        if name is None:
            members += re.escape(low[-1]) + (f"-{re.escape(high[-1])}" if high and high[-1] > low[-1] else "")
        elif name in _CLASSES:
            members += _CLASSES[name]
        else:
            return NEVER
    return f"(?!/)[{'^' if negated else ''}{members}]"
