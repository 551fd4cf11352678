"""What the readers share: cleaning a command's output, and finding lines in it in linear time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from cortex_sdk.checks.results import Tests

_LONGEST_LINE = 2000  # also keeps every number short enough for `int`
_TALLEST_DISPLAY = 50  # the most lines that one move of the cursor may add
# A control sequence, a string such as a link or a title, or a short escape. None of them spans lines.
# The host uses these two as well. They are here since it may import the SDK, and the SDK may not import it.
ESCAPE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])"
TO_FIRST_COLUMN = r"\x1b\[(?:[01]?G|\d{3,4}D)"
# What pnpm and turbo put before each line of a package's script. The look-ahead leaves `git log` lines alone.
_WORKSPACE_PREFIX = r"\n(?![\da-f]{7,40} )[\w@./-]++[ :](?:test|lint|typecheck)(?::[\w-]++)?: "


def plain(output: str) -> str:
    """The output as a terminal would leave it: without colours, cursor codes, and the text that was drawn over."""
    if "\x1b" in output:
        output = _without_redrawn_lines(output)
        output = re.sub(ESCAPE, "", re.sub(TO_FIRST_COLUMN, "\r", output)).replace("\x1b", "")
    if "\r" in output:
        output = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    return output


def _without_redrawn_lines(output: str) -> str:
    """Apply the codes that move the cursor up and down, with which progress displays redraw themselves."""
    first, *moves = re.split(r"\x1b\[(\d{0,3})([ABF])", output)
    if not moves:
        return output
    kept = first.split("\n")
    for distance, direction, drawn in zip(moves[::3], moves[1::3], moves[2::3], strict=True):
        if direction == "B":  # down
            kept += [""] * (min(int(distance or 1), _TALLEST_DISPLAY) - 1)
        else:
            del kept[-1 - int(distance or 1) :]
        kept += drawn.split("\n")
    return "\n".join(kept)


def prepared(output: str, keep_quoted: bool = False) -> str:
    """The output as readers take it: plain text in which every line is short and lies between two line feeds."""
    text = plain(output)
    if len(text) > _LONGEST_LINE:
        text = re.sub(rf"(\n.{{{_LONGEST_LINE}}}).+", r"\1", text)
    first, _, rest = text.partition("\n")
    text = f"\n{first[:_LONGEST_LINE]}\n{rest}\n"
    if mentions(text, "test: ", ":test:", " test:", "lint: ", "typecheck: "):
        text = re.sub(_WORKSPACE_PREFIX, "\n", text)
    if "\n```" in text and not keep_quoted:  # a document that quotes a run is not a run
        parts = text.split("\n```")
        text = "\n".join(parts[::2] if len(parts) % 2 else [*parts[::2], parts[-1]])
    return text


def mentions(text: str, *clues: str) -> bool:
    return any(clue in text for clue in clues)


def lines(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Matches of whole lines. Starting at a line feed is much faster than `^`, which is tried at every character."""
    return re.finditer(rf"\n(?:{pattern})(?=\n)", text)


def captured(pattern: str, text: str) -> list[str]:
    """The first group of each whole line that matches."""
    return [match[1] for match in lines(pattern, text)]


def counts(summaries: Iterable[str]) -> Counter[str]:
    """Adds up phrases like "2 failed" by their word."""
    found: Counter[str] = Counter()
    for summary in summaries:
        for number, word in re.findall(r"(?<!\d)(\d++) ([a-z]+)", summary):
            found[word] += int(number)
    return found


def outcome(
    runner: str, finished: object, passed: int, failed: int, skipped: int, failing: Iterable[str]
) -> list[Tests]:
    """A list with the run's result, or an empty one if it neither finished nor showed a failure.

    The missing part of such a run may hold a failure, so it must not count as passing.
    """
    names = list(dict.fromkeys(failing))
    failed = max(failed, len(names))
    return [Tests(runner, passed, failed, skipped, names)] if finished or failed else []
