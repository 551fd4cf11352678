"""Git's wildcards as regular expressions.

These run in the host, on patterns that anyone may have written. Every star but the last takes the first place that
fits and never reconsiders (an atomic group), which finds the same matches without exponential backtracking.
"""

import re

NEVER = "(?!)"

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
    return not any(special in pattern for special in "*?[\\")


def translate(pattern: str, *, forgiving: bool = False) -> str:
    """For `fullmatch` under DOTALL. If `forgiving`, brackets also stand for themselves, as in `app/[id]/*.tsx`."""
    names: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token in ("/", "\\/"):
            names.append([])
        else:
            names[-1].append(token)
    runs = [""]  # what lies between the `**`
    for number, tokens in enumerate(names, 1):
        last = number == len(names)
        if len(tokens) > 1 and set(tokens) == {"*"}:
            runs.append("[^/]+" if last else "")
            continue
        name = _name(tokens, forgiving)
        if forgiving and any(token[0] == "[" for token in tokens):
            spelled = [part for token in tokens for part in (token if token[0] == "[" else [token])]
            name = f"(?>{name}(?![^/])|{_name(spelled, forgiving)}(?![^/]))"
        runs[-1] += name if last else f"{name}/"
    middle = "".join(f"(?>(?:[^/]*+/)*?{run})" for run in runs[1:-1])
    return runs[0] + middle + (f"(?:.*/)?{runs[-1]}" if len(runs) > 1 else "")


def _name(tokens: list[str], forgiving: bool) -> str:
    runs = [""]  # what lies between the stars
    for token in tokens:
        if token == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        elif token in ("[", "\\") and not forgiving:
            return NEVER
        else:
            runs[-1] += _bracket(token[1:-1]) if token[0] == "[" and len(token) > 1 else re.escape(token[-1])
    if len(runs) == 1:
        return runs[0]
    middle = "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
    return f"{runs[0]}{middle}(?>[^/]*{runs[-1]}(?![^/]))"


def _bracket(body: str) -> str:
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
    return f"(?!/)[{'^' * negated}{members}]"
