"""Coarse features of a message, so that messages of one kind share a reflex."""

import re
import unicodedata
from collections import Counter
from typing import Any

_SCRIPTS = {"CJK": "zh", "HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "CYRILLIC": "ru", "ARABIC": "ar"}
_SCRIPTS |= {"HEBREW": "he", "GREEK": "el", "DEVANAGARI": "hi", "THAI": "th", "LATIN": "en"}
_CODE = (
    r"(?m)```|`[^`\n]{1,200}`|\w\(\)|=>|Traceback \(most|[{}][ \t]*$|\);[ \t]*$"
    r"|\b(?:def|function|fn|func) \w+\(|^[ \t]{0,40}(?:class \w+[:(]|import [\w.]+$|from [\w.]+ import |#include\b)"
)
_QUESTION = r"(?i)[?\uff1f\u061f](?!\w+=)|^\s*(?:what|why|how|when|where|which|who)\b|[吗呢]\s*$"
_READ = 4000


def message_features(text: str, source: str = "user") -> dict[str, Any]:
    """`lang`, `has_code`, `is_question`, `length` and `source`. The language goes by script: all Latin is "en"."""
    if not isinstance(text, str):
        raise TypeError(f"a message must be a string, not a {type(text).__name__}")
    read = text if len(text) <= 2 * _READ else f"{text[:_READ]}\n{text[-_READ:]}"
    return {
        "lang": _language(read),
        "has_code": bool(re.search(_CODE, read)),
        "is_question": bool(re.search(_QUESTION, read)),
        "length": "short" if len(text) < 80 else "medium" if len(text) < 400 else "long",
        "source": source,
    }


def _language(text: str) -> str:
    letters: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        language = _SCRIPTS.get(unicodedata.name(letter, "").partition(" ")[0], "other")
        letters[language] += count * (1 if language == "en" else 4)  # names and code are in Latin in any language
    if letters["ja"]:
        letters["ja"] += letters.pop("zh", 0)
    return letters.most_common(1)[0][0] if letters else "other"
