"""Take the literal tokens out of a server's entry, and put variables in their place.

A value that is wrongly taken for a token still reaches the server, so the tests here lean towards taking too much.
"""

import os
import re
from collections.abc import Collection

from cortex.config.servers import variables
from cortex.config.settings import Server
from cortex.util.masking import MASK, Masker, Span, mask_settings
from cortex.util.secrets import is_secret_name

_NEVER_SECRET = ("command", "cwd", "clientId", "scopes")
_SECRET_LABELS = r"(?i)(?:.*[-_])?(?:keys?|cookie|dsn|jwt|bearer|session|signature|pw|pwd|tokens)"
_NO_VALUE = r"(?i)|true|false|yes|no|on|off|none|\d|(?:\.{0,2}|~)/[\w.-]+(?:/[\w. -]*)*|\$\w+"
_SCHEME = r"(?i)(?:bearer|basic|token) +(?=\S)"
_IN_TEXT = (
    r"://[^\s/:@]*:(\S+)@",
    r"https?://([^\s/:@]+)@",
    r"(?i)(?:[?&;]|\b)(?:key|sig|signature|code|pwd|cookie)(?:=|: *)([^\s&;\"']+)",
    r"(?i)\bbearer +([^\s\"']+)",
)
_WORD = r"(?<![\w@#+-])(?<!sha256:)[\w+-]{16,}=*"  # but not a commit or a digest, which pin a version
_SWITCH = r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z](?![a-z]{2})"


def without_tokens(prefix: str, server: Server, taken: Collection[str] = ()) -> tuple[Server, dict[str, str]]:
    """The server with variables for its tokens, and their values. A name starts with `prefix`, and is not `taken`."""
    tokens: dict[str, str] = {}

    def variable(label: str, value: str) -> str:
        name = base = re.sub(r"[^A-Z0-9]+", "_", f"{prefix}_{label}".upper())
        for number in range(2, len(tokens) + len(taken) + 3):
            if name not in taken and tokens.setdefault(name, value) == value:
                break
            name = f"{base}_{number}"
        return f"${{{name}}}"

    def literal(label: str, text: str, is_named_secret: bool) -> str:
        pieces, done = [], 0
        for start, end in _secret_spans(text, is_named_secret):
            pieces += [text[done:start], variable(label, text[start:end])]
            done = end
        return "".join(pieces) + text[done:]

    def change(label: str, text: str) -> str:
        if label in _NEVER_SECRET and label not in server.args and label not in server.env:
            return text
        is_field = label in ("url", "clientSecret", *server.env, *server.headers)
        is_flag = re.fullmatch(r"--?[\w-]+", label) and not text.startswith("-")
        label = label if is_field or is_flag else "argument"
        is_named_secret = is_secret_name(label) or bool(re.fullmatch(_SECRET_LABELS, label))
        pieces, done = [], 0
        for found in re.finditer(variables.REFERENCE, text):
            pieces += [literal(label, text[done : found.start()], False), found[0]]
            default, name = found["default"] or "", variables.name_of(found)
            if holds_token(default, is_named_secret or is_secret_name(name)):
                tokens[name], pieces[-1] = default, found[0].partition(":-")[0] + "}"
            done = found.end()
        return "".join(pieces) + literal(label, text[done:], is_named_secret and not done)

    return variables.with_texts(server, change), tokens


def holds_token(text: str, is_named_secret: bool = False) -> bool:
    return bool(_secret_spans(text, is_named_secret))


def _secret_spans(text: str, is_named_secret: bool) -> list[Span]:
    """Where the tokens are in a text, in order and without overlaps."""
    # A token in base64 may look like a path.
    if re.fullmatch(_NO_VALUE, text) and not (is_named_secret and "." not in text and _looks_random(text)):
        return []
    if is_named_secret:
        return [(scheme.end() if (scheme := re.match(_SCHEME, text)) else 0, len(text))]
    spans = [found.span(1) for pattern in _IN_TEXT for found in re.finditer(pattern, text) if found[1][0] != "$"]
    spans += [word.span() for word in re.finditer(_WORD, text) if _looks_random(word[0])]
    with_signs = re.sub(r"(--[\w-]+) ", r"\1=", text)  # for a flag and its value inside a shell command
    for given, masked in ((text, Masker(os.environ).mask(text)), (with_signs, mask_settings(with_signs))):
        if found := re.fullmatch("(.+?)".join(map(re.escape, masked.split(MASK))), given, re.DOTALL):
            spans += found.regs[1:]
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _looks_random(word: str) -> bool:
    return len(re.findall(_SWITCH, word)) >= 4
