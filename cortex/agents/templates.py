"""Fill `{{path.to.value}}` placeholders in text and in JSON data.

Filling takes one pass, so a value that contains braces is never filled again. Commands need more care, which
`shell_template` takes.
"""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from cortex.agents.schema import NAME_PATTERN, Variables

PATH = rf"{NAME_PATTERN}(?:\.[\w-]+|\[\d+\])*"
# Other braces, such as docker's `{{.Name}}`, are plain text. `{{"{{"}}` writes two braces.
PLACEHOLDER = re.compile(rf'\{{\{{\s*(?:({PATH})|"\{{\{{")\s*\}}\}}')
# Text that starts like a placeholder. Validation looks for it in what PLACEHOLDER does not match.
BROKEN = re.compile(rf"\{{\{{\s*({NAME_PATTERN})[^{{}}\n]*\}}*")
MISSING: Any = object()


def now() -> str:
    """The value of `{{now}}`."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


def parts(path: str) -> list[str]:
    """The keys and indexes of a path: `a.b[0]` gives `a`, `b` and `0`."""
    return re.findall(r"[\w-]+", path)


def paths(template: str) -> list[str]:
    """The path of every placeholder in a template."""
    return [path for path in PLACEHOLDER.findall(template) if path]


def lookup(path: str, variables: Variables) -> Any:
    """The value at a path, or MISSING. A path can continue into text that holds JSON, such as a webhook's body."""
    value: Any = variables
    for part in parts(path):
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return MISSING
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", part) and int(part) < len(value):
            value = value[int(part)]
        else:
            return MISSING
    return value


def as_text(value: object) -> str:
    """A value as it appears in a template: text as it is, null as nothing, and anything else as JSON."""
    if value is MISSING or value is None:
        return ""
    return without_surrogates(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def without_surrogates(text: str) -> str:
    """Put `?` for each lone surrogate, which a file name or a JSON escape can bring and UTF-8 cannot hold."""
    return text.encode("utf-8", "replace").decode()


def render_text(template: str, variables: Variables) -> str:
    """Fill a template. A missing value, such as the result of a step that was skipped, gives empty text."""
    return PLACEHOLDER.sub(lambda found: as_text(lookup(found[1], variables)) if found[1] else "{{", template)


def render_data(data: Any, variables: Variables) -> Any:
    """Fill every string in JSON data. A string that is a single placeholder takes on its value's type."""
    if isinstance(data, dict):
        return {key: render_data(value, variables) for key, value in data.items()}
    if isinstance(data, list):
        return [render_data(value, variables) for value in data]
    if not isinstance(data, str):
        return data
    whole = PLACEHOLDER.fullmatch(data)
    value = lookup(whole[1], variables) if whole and whole[1] else MISSING
    return render_text(data, variables) if value is MISSING or isinstance(value, str) else value


def strings(data: Any, place: str) -> Iterator[tuple[str, str]]:
    """The place and the text of every string in JSON data."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from strings(value, f"{place}.{key}")
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from strings(value, f"{place}[{index}]")
    elif isinstance(data, str):
        yield place, data
