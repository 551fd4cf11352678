"""The texts that a model reads. Each Markdown file holds `## name` sections with `$placeholders`."""

import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from string import Template

_DIRECTORY = os.path.dirname(__file__)


def page(name: str) -> str:
    with open(os.path.join(_DIRECTORY, f"{name}.md"), encoding="utf-8") as file:
        return file.read()


@cache
def sections(name: str) -> dict[str, "Template"]:
    from string import Template  # a hook that has nothing to say need not pay for it

    parts = [part.partition("\n") for part in page(name).split("\n## ")[1:]]
    return {title: Template(body.strip("\n")) for title, _, body in parts}


def render(key: str, /, **values: object) -> str:
    """Fill in the section `page.section`. A missing placeholder is an error."""
    name, _, section = key.partition(".")
    return sections(name)[section].substitute(values)


def abbreviate_list(names: Sequence[str], most: int = 10) -> str:
    """A list that stays short in a sentence."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def load_all() -> None:
    """Read every page now, for a process that is about to lose its access to files."""
    for entry in os.listdir(_DIRECTORY):
        if entry.endswith(".md"):
            sections(entry.removesuffix(".md"))
