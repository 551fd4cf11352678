"""Change one list under `[reflexes]` in the text of a cortex.toml, and leave the rest of it as it was written."""

import json
import re
import tomllib
from collections.abc import Iterator


def listed(text: str, key: str) -> list[str]:
    return list(tomllib.loads(text).get("reflexes", {}).get(key, []))


def with_list(text: str, key: str, names: list[str]) -> str:
    """Raises ValueError. Each likely edit is tried, and the parser says which one has the meaning wanted."""
    wanted = tomllib.loads(text)
    wanted.setdefault("reflexes", {})[key] = names
    for edited in _edits(text, key, json.dumps(names), "\r\n" if "\r\n" in text else "\n"):
        try:
            if tomllib.loads(edited) == wanted:
                return edited
        except tomllib.TOMLDecodeError:
            continue
    raise ValueError(f"set reflexes.{key} = {json.dumps(names)} by hand")


def _edits(text: str, key: str, value: str, newline: str) -> Iterator[str]:
    for found in re.finditer(rf"\b{key}[\"']?\s*=\s*(?=\[)", text):
        for end in re.finditer(r"\]", text[found.end() :]):
            yield text[: found.end()] + value + text[found.end() + end.end() :]
    for found in re.finditer(r"^[ \t]*\[\s*reflexes\s*\][^\r\n]*", text, re.MULTILINE):
        yield f"{text[: found.end()]}{newline}{key} = {value}{text[found.end() :]}"
    before = text.rstrip() + newline * 2 if text.strip() else ""
    yield f"{before}[reflexes]{newline}{key} = {value}{newline}"
    yield f"reflexes.{key} = {value}{newline}{text}"
    for found in re.finditer(r"\breflexes\s*=\s*\{", text):
        yield f"{text[: found.end()]} {key} = {value},{text[found.end() :]}"
