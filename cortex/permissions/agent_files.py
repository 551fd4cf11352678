"""Find and read the Markdown files in which OpenCode and Copilot CLI keep their custom agents."""

import os
import re
from typing import Any

from cortex.permissions.sources import Sources, table

_FRONT_MATTER = re.compile(r"---[^\n]*\n(.*?\n)---", re.DOTALL)
_NEEDED_KEY = re.compile(r"^(?:name|permission|tools)[ \t]*:.*\n(?:(?:[ \t#].*|\r?)\n)*", re.MULTILINE)


def up_to_repository(directory: str) -> list[str]:
    """The directory and its parents, as far as the root of its repository or else `/`."""
    found = [os.path.abspath(directory)]
    while found[-1] != "/" and not os.path.exists(os.path.join(found[-1], ".git")):
        found.append(os.path.dirname(found[-1]))
    return found


def front_matter(path: str, sources: Sources) -> dict[str, Any]:
    """The YAML at the top of an agent's Markdown file, if it mentions permissions or tools."""
    found = _FRONT_MATTER.match(sources.text(path))
    if not found or not ("permission" in found[1] or "tools" in found[1]):
        return {}
    from cortex.data import limits, yaml_reading

    # A description often holds a colon that YAML forbids and the clients forgive.
    for text in (found[1], "".join(_NEEDED_KEY.findall(found[1]))):
        try:
            return table(yaml_reading.load(text, []))
        except (limits.Malformed, RecursionError) as error:
            problem = error
    sources.reject(path, f"its front matter is malformed: {problem}")
    return {}
