"""Fill in an outside server's form at the terminal, one field after another."""

import math
from typing import Any

from cortex.util.terminal import one_line

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def prompt(name: str, field: dict[str, Any], is_required: bool) -> str:
    hints = [field.get("description") or ""]
    if choices := _choices(field):
        several = "any of, with commas" if field.get("type") == "array" else "one of"
        labels = (value if title == value else f"{value} ({title})" for value, title in choices.items())
        hints.append(f"{several}: {', '.join(labels)}")
    elif field.get("type") == "boolean":
        hints.append("y or n")
    if field.get("default") is not None:
        hints.append(f"default {field['default']}")
    elif not is_required:
        hints.append("optional")
    details = "; ".join(filter(None, hints))
    return one_line(f"{field.get('title') or name}{f' ({details})' if details else ''}: ")


def parse(field: dict[str, Any], is_required: bool, text: str) -> Any:
    """The value of what was typed, or None to leave the field out. Raises ValueError with what is wrong."""
    if not text:
        if is_required and field.get("default") is None:
            raise ValueError("This field needs a value.")
        return field.get("default")
    kind = field.get("type")
    if kind == "boolean":
        if text.lower() not in _YES_OR_NO:
            raise ValueError("Answer y or n.")
        return _YES_OR_NO[text.lower()]
    if kind in ("integer", "number"):
        return _number(field, text)
    items = [item.strip() for item in text.split(",")] if kind == "array" else [text]
    if (choices := _choices(field)) and not choices.keys() >= set(items):
        raise ValueError(f"Choose from {', '.join(choices)}.")
    return items if kind == "array" else text


def _number(field: dict[str, Any], text: str) -> float:
    is_whole = field["type"] == "integer"
    try:
        number = int(text) if is_whole or text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError("Enter a whole number." if is_whole else "Enter a number.") from None
    low, high = field.get("minimum", -math.inf), field.get("maximum", math.inf)
    if not low <= number <= high or abs(number) == math.inf:
        raise ValueError(f"Enter a number from {low} to {high}.")
    return number


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """The values that a field allows, each with its title."""
    field = field.get("items") or field
    if options := field.get("oneOf") or field.get("anyOf"):
        return {option["const"]: option.get("title", option["const"]) for option in options}
    values = field.get("enum") or ()
    return dict(zip(values, values, strict=True)) | dict(zip(values, field.get("enumNames") or (), strict=False))
