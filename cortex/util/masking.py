"""Hide secrets in text that a model will read, or that the journal will keep.

Four things are masked: the values of a project's secret files (`cortex.policy.project_secrets`), those of secret
environment variables, tokens with a well-known shape, and values that are assigned to a name such as `password`. The
last is a heuristic, tuned so that ordinary source code stays readable. Masking prevents accidents. A program that
encrypts or compresses a secret gets it past.
"""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Protocol

from cortex.util.secrets import is_secret_name, is_secret_variable

# It is in two parts because a rule refuses writes that contain the mask, and an agent must be able to edit this file.
MASK = "[cortex:" + "masked]"
_MASK_BYTES = MASK.encode()
_MIN_SECRET_LENGTH = 8

Span = tuple[int, int]  # the start and end of a secret, as `re.Match.span` gives them

# Well-known tokens: a literal prefix, and a pattern for the rest. A pattern is compiled and run only on text that
# contains its prefix, which keeps the usual case fast.
_TOKENS = {
    "gh": r"[pousr]_[A-Za-z0-9]{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "sk-": r"(?=[\w-]{0,60}[A-Z0-9])(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20,})",
    "sk_": r"(?:live|test)_[A-Za-z0-9]{16,}",
    "rk_live_": r"[A-Za-z0-9]{16,}",
    "whsec_": r"[A-Za-z0-9]{24,}",
    "xox": r"[abeprs]-[A-Za-z0-9-]{16,}",
    "xapp-": r"\d-[A-Za-z0-9-]{16,}",
    "AKIA": r"[A-Z0-9]{16}(?![^\W_])",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35}",
    "ya29.": r"[\w-]{30,}",
    "npm_": r"[A-Za-z0-9]{36}",
    "pypi-": r"Ag[\w-]{40,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "gsk_": r"[A-Za-z0-9]{40,}",
    "xai-": r"[A-Za-z0-9]{40,}",
    "dop_v1_": r"[a-f0-9]{40,}",
    "dckr_pat_": r"[\w-]{20,}",
    "shpat_": r"[a-f0-9]{32}",
    "hvs.": r"[\w-]{24,}",
    "SG.": r"[\w-]{20,30}\.[\w-]{30,}",
    "AGE-SECRET-KEY-": r"[A-Z0-9]{40,}",
    # The bound keeps the search linear in a text that repeats `-eyJ`.
    "eyJ": r"(?:(?<![_-]eyJ)|(?=[\w-]{8,400}+\.))[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
}
TOKEN_PREFIXES = tuple(_TOKENS)
# After `-` or `_`, these prefixes are often part of a name, as in `model_hf_` and a hash. More must then follow them.
_MIXED_CASE = r"(?=.{0,40}[A-Z])(?=.{0,40}[a-z])"
_WITHIN_NAME = {
    "sk-": rf"ant-[a-z]+\d\d-|or-v1-[a-f0-9]{{64}}|{_MIXED_CASE}(?:[a-z]+-.{{32}}|[A-Za-z0-9]{{48}})",
    "ASIA": r"[A-Z]*[2-7][A-Z2-7]*$",
    **dict.fromkeys(("npm_", "hf_", "gsk_", "xai-", "hvs.", "SG."), _MIXED_CASE),
}
# The words of a name, in any of the usual styles, and what joins them.
_WORD = (
    r"(?<![^\W_])(?:[a-z]{1,15}\d{0,2}|[A-Z]{1,15}|\d{1,4})(?![^\W_])"
    r"|(?:[A-Z]|(?<![^\W_])[a-z])[a-z]{2,14}(?![a-z])|(?<=[a-z]{3})[A-Z][a-z](?=[A-Z][a-z]{2})|[-_.]"
)
# Secrets that are known by the text around them. Only the group is masked.
_SURROUNDED = {
    "://": r"[^\s/:@]{0,200}+:(?![$%{<*\[])([^\s/@\"']{6,500}+)@",
    "Bearer ": r"(?=[\w.~+/-]{0,60}\d)([\w.~+/-]{20,}=*)",
    "Authorization: Basic ": r"([A-Za-z0-9+/]{12,}=*)",
    "hooks.slack.com/services/": r"([A-Za-z0-9/]{30,})",
    "PRIVATE KEY": r"(?: BLOCK)?-----(?:\s|\\[nr])++(?:[\w-]{1,20}: .{1,80}\s++){0,3}"
    r"([A-Za-z0-9+/=]{20,}+(?:(?:\s|\\[nr])++(?:[A-Za-z0-9+/=]{20,}+|[A-Za-z0-9+/=]++(?=(?:\s|\\[nr])++-----END)))*+)",
}
_PATTERNS = {
    # A token follows no letter or digit, other than that of an escape such as `\n` in a repr.
    **{
        start: rf"{re.escape(start)}(?:(?<![A-Za-z0-9].{{{len(start)}}})|(?<=\\[nrt].{{{len(start)}}})){rest}"
        for start, rest in _TOKENS.items()
    },
    **{start: re.escape(start) + rest for start, rest in _SURROUNDED.items()},
}
# Every name of a secret contains one of these, so the search for assignments starts from them.
_NAME_PARTS = ("key", "token", "secret", "pass", "cred", "auth", "_pwd", "_pat")
# The rest of a name, an assignment sign and a value. A quoted value is matched by a lookahead, so that an assignment
# inside it is found too.
_ASSIGNMENT = (
    r"""\w{0,40}+(?:\\?["'])?(?P<sign>[ \t]{0,20}+(?::[ ]&?\w{1,20}+[ ]=|=>|:=|[=:])[ \t]{0,20}+)"""
    r"""(?:(?="((?:[^"\\\n]|\\.){8,4096}+)"|'((?:[^'\\\n]|\\.){8,4096}+)'|\\"([^"\\\n]{8,4096}+)\\")"""
    r"""|(?P<bare>[^\s"'`,;&\\]{8,4096}+))"""
)
# A bare value that is an expression: a call, a subscript, an attribute, or the last argument of a call.
_CODE = r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]\w{0,30}(\.[A-Za-z_]\w{0,30})+|[\w.]+\)+:?"
# The quote before this text closed a string, as in `"KEY=" + key + "\n"`.
_BETWEEN_STRINGS = r"[\s,;)\]}].*[\s,(\[{=:+]|\s.*|([+.]).*\1"
# A switch between letters and digits, or base64's punctuation. Random text has many, and words have few.
_SWITCH = r"[A-Za-z]\d|\d[A-Za-z]|[A-Z][/+][A-Za-z]"
# Terms such as `sha256` and `v2`, whose digits are no sign of randomness.
_TECHNICAL = (
    r"(?i)(?:u?int|base|b|utf|sha|aes|rsa|[ehpr]s|ed|x|p|bytes|[uif])[-_]?(?:8|16|32|64|128|256|384|448|512|25519)(?!\d)"
    r"|x509|pkcs\d+|oauth\d|sha1|md5|k8s|argon2|pbkdf2|(?<![a-z\d])(?:v\d|s3|ec2|2fa)(?![a-z\d])"
)
# A template, a pattern, a version, an address or a file's name.
_NO_LITERAL = r"\{\w*\}|%s|%\(\w+\)|\\[dwsxu]|\[\w-\w|^[~^>=v]*\d+\.\d|://|^arn:|\.[a-z]{2,4}$"
_PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase)|secret|(?:secret|api|access|private)[_-]?key|_pwd|(?-i:PASS)|db_pass)$"
# For `mask_settings`: a key, or a flag in a list of arguments, and the value after it.
_SETTING_NAME = r"""(?<![\w-])(?:([\w-]++)["']?[ ]*+[=:][ ]*+["']?|(--[\w-]++)["'],[ ]*+["'])"""
_SETTING_VALUE = r"""(?:(?i:bearer|basic|token)[ ])?+(?![$-])([^\s"'&\\{}\[\]]{4,4096}+)"""
_PLACEHOLDERS = ("your", "changeme", "change-me", "change_me", "placeholder", "xxxx", "****", "...", "replace")
# `str.lower` can change the length of other text, which would shift the spans.
_ASCII_LOWER = {code: code + 32 for code in range(65, 91)}

_compiled = cache(re.compile)


class KnownSecrets(Protocol):
    def spans(self, text: str) -> list[Span]:
        """Where the secrets stand in a text."""


_projects: set[weakref.ref[KnownSecrets]] = set()


def register_project(secrets: KnownSecrets) -> None:
    """Have the logs mask these secrets, for as long as something else refers to them."""
    _projects.add(weakref.ref(secrets, _projects.discard))


def open_projects() -> list[KnownSecrets]:
    return [secrets for reference in _projects.copy() if (secrets := reference())]


class Masker:
    """Masks secrets, including the values of the secret variables in `environ`, and the `known` ones.

    For a project's masker, use `PolicyEngine.mask` or `project_mask`.
    """

    def __init__(self, environ: Mapping[str, str], known: Iterable[KnownSecrets] = ()) -> None:
        self._known = list(known)
        self._values = [
            value
            for name, value in environ.items()
            if len(value) >= _MIN_SECRET_LENGTH
            and is_secret_variable(name, value)
            and is_secret_name(name)
            and not _is_path(value)
        ]

    def mask(self, text: str) -> str:
        """The text with each secret replaced by `MASK`."""
        if len(text) < _MIN_SECRET_LENGTH:
            return text
        return mask_spans(text, self._spans)

    def _spans(self, text: str) -> list[Span]:
        spans = [span for known in self._known for span in known.spans(text)]
        for value in self._values:
            if value in text:
                spans += (found.span() for found in re.finditer(re.escape(value), text))
        for start in _PATTERNS:
            if start in text:
                matches = _compiled(_PATTERNS[start]).finditer(text)
                spans += (found.span(found.lastindex or 0) for found in matches if not _is_part_of_name(start, found))
        if "=" in text or ":" in text:
            spans += _assigned_secrets(text)
        return spans


def mask_spans(text: str, spans_of: Callable[[str], list[Span]]) -> str:
    """Mask what `spans_of` finds, also where colour codes interrupt it or backspaces put it together."""
    if "\x1b" in text or "\b" in text:
        from cortex.util.escapes import replace_across  # most text has none, and a hook has no time for the import

        text = replace_across(text, spans_of, MASK)
    return with_masks(text, spans) if (spans := spans_of(text)) else text


def environment_secrets() -> list[str]:
    """The values of this process's secret variables."""
    return Masker(os.environ)._values


def mask_for_any_project(text: str) -> str:
    """Mask the secrets of every project that this process has open, for code that does not know its own."""
    return Masker(os.environ, open_projects()).mask(text)


def masked_for_drawing(text: str) -> str:
    """Mask a stored text before its control codes are applied. Earlier releases missed a secret that they broke up."""
    return mask_for_any_project(text) if "\x1b" in text or "\b" in text else text


def mask_settings(text: str) -> str:
    """Mask settings for display. There, the name of a field, header, flag or URL parameter is enough to go by."""
    spans = [(0, 0)]
    for name in _compiled(_SETTING_NAME).finditer(text):
        if name.start() >= spans[-1][1] and is_secret_name(name[1] or name[2]):
            value = _compiled(_SETTING_VALUE).match(text, name.end())
            if value and not _is_path(value[1]):
                spans.append(value.span(1))
    return with_masks(text, spans[1:])


def map_strings(data: Any, change: Callable[[str], str]) -> Any:
    """Apply a function to every string in JSON data, including the keys."""
    if isinstance(data, dict):
        return {change(key): map_strings(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [map_strings(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def has_mask(data: bytes) -> bool:
    """Whether content holds the mask. Writing it to a file would destroy the secret that it stands for."""
    return _MASK_BYTES in data


def _is_part_of_name(prefix: str, found: re.Match[str]) -> bool:
    """Whether what has a token's shape only continues a name, as in `test_github_pat_is_read_from_the_environment`."""
    if prefix not in _TOKENS or not found.string.endswith(("-", "_"), 0, found.start()):
        return False
    rest = found[0][len(prefix) :]
    if not _compiled(_WITHIN_NAME.get(prefix, "")).match(rest):
        return True
    start = rest[:40]
    return len(_compiled(_WORD).sub("", start)) < len(start) / 6


def _assigned_secrets(text: str) -> Iterator[Span]:
    """The values that are assigned to a secret's name, in source code, data or an environment file."""
    lower = text.lower() if text.isascii() else text.translate(_ASCII_LOWER)
    for part in _NAME_PARTS:
        if part not in lower:
            continue
        for found in _compiled(part + _ASSIGNMENT).finditer(lower):
            name_end = found.start("sign")
            before = text[max(0, name_end - 80) : name_end].rstrip("\\\"'")
            # The text is reversed so that the name can be matched from its end.
            name = _compiled(r"[\w-]*").match(before[::-1])[0][::-1]  # type: ignore[index]
            start, end = found.span(found.lastindex or 0)
            is_quoted = found["bare"] is None
            value, after = text[start:end], text[end + is_quoted : end + is_quoted + 2]
            if not is_secret_name(name) or _is_not_a_literal_secret(value, is_quoted):
                continue
            # `NAME=value`, as in an environment file, is masked whatever the value looks like.
            if found["sign"] == "=" and name.isupper() and after[:1] != ",":
                yield start, end
                continue
            if not is_quoted:
                value = value.rstrip("})]")
            ends_line = after[:1] in ("", "\n", "\r") or after in (" #", "\\n", "\\r") or text[end - 1] == "}"
            is_data = is_quoted or (ends_line and found["sign"] != ":")
            if _looks_random(value, is_quoted) or (
                is_data and _looks_like_password(name, found["sign"], value, is_quoted)
            ):
                yield start, start + len(value)


def _is_not_a_literal_secret(value: str, is_quoted: bool) -> bool:
    """Whether a value is a reference, a placeholder, a path, a number or code."""
    if "${" in value or "{{" in value or _is_path(value) or value.isdigit():
        return True
    if value[0] in "$%{<[(" and not (
        is_quoted and value[0] in "$%(" and " " not in value and _count_switches(value) >= 5
    ):
        return True
    if any(word in value.lower() for word in _PLACEHOLDERS):
        return True
    return bool(_compiled(_BETWEEN_STRINGS if is_quoted else _CODE).fullmatch(value))


def _looks_random(value: str, is_quoted: bool) -> bool:
    """Whether a value is long and mixed enough to be a generated key."""
    is_identifier = not is_quoted and "_" in value and value.isidentifier()
    return (
        len(value) >= 16
        and " " not in value
        and "://" not in value
        and _count_switches(value) >= (5 if is_identifier else 2)
    )


def _looks_like_password(name: str, sign: str, value: str, is_quoted: bool) -> bool:
    """Whether a value is more like a password than like a label, a type or another variable."""
    if len(value) < _MIN_SECRET_LENGTH or not value.isascii() or _compiled(_NO_LITERAL).search(value):
        return False
    rest = _compiled(_TECHNICAL).sub("_", value)
    if not _compiled(_PASSWORD_NAME).search(name):
        return rest.isalnum() and _count_switches(rest) >= 3
    is_about_secrets = any(part in value.lower() for part in _NAME_PARTS)
    if " " in value:
        is_prose = is_about_secrets or value[:2].istitle() or "=" not in sign or ">" in sign
        return not is_prose and (name.isupper() or any(map(str.isdigit, rest)))
    if not is_quoted and _compiled(r"[A-Za-z_]+\d?|[^\W_]*+_\w*+|.*[<|].*").fullmatch(rest):
        # An unquoted word is usually a variable or a type. The exception is `NAME: word` in YAML, handled at the end.
        if "=" in sign or value in ("undefined", "bytearray"):
            return False
    elif _compiled(r"[A-Za-z][-_]?\d|\d[A-Za-z]|[A-Za-z\d][!@#$%^&*]+[A-Za-z\d]").search(rest):
        return True
    return name.isupper() and value.isalpha() and value.islower() and not is_about_secrets


def _count_switches(value: str) -> int:
    return len(_compiled(_SWITCH).findall(value))


def _is_path(value: str) -> bool:
    return value.startswith(("./", "../", "~/")) or (value[0] == "/" and value[1:].partition("/")[0].islower())


def with_masks(text: str, spans: list[Span]) -> str:
    """Replace the spans with the mask. Spans that overlap get one mask together."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += (text[done:start], MASK)
        done = max(done, end)
    return "".join(pieces) + text[done:]
