"""A turn's result as the text that the model reads.

It is made of sections that share one budget. Short ones stay whole, and long ones keep their start and their end.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cortex.util.terminal import storable
from cortex_prompts import render

# The smallest limits among the clients that carry a result.
MAX_BYTES = 20 * 1024
MAX_LINES = 2000
_FILES_SHOWN = 40
_SHORT_LIST = 150  # characters
_NEW_FILES_GROUPED = 3


class Section(NamedTuple):
    """A text, or the two ends of one that was too long to hold."""

    head: str
    missing: int = 0  # characters that were dropped before the tail
    tail: str = ""

    @property
    def length(self) -> int:
        return len(self.head) + self.missing + len(self.tail)


def fit(sections: Sequence[Section], max_chars: int, gap: Callable[[int], str]) -> list[str]:
    """Texts that fit when they are joined by line feeds. `gap(count)` is the line that stands for a cut."""

    def within(share: int) -> list[str] | None:
        texts = [_shortened(section, share, gap) for section in sections]
        whole = "\n".join(filter(None, texts))
        fits = len(whole) <= max_chars and whole.count("\n") < MAX_LINES and len(whole.encode()) <= MAX_BYTES
        return texts if fits else None

    most = min(max_chars, MAX_BYTES)
    if best := within(most):
        return best
    low, high = 0, most
    while high - low > 1:
        if texts := within(middle := (low + high) // 2):
            best, low = texts, middle
        else:
            high = middle
    return best or [_shortened(section, 0, lambda _: "…") for section in sections]


def _shortened(section: Section, share: int, gap: Callable[[int], str]) -> str:
    if section.length <= share and not section.missing:
        return section.head
    head = section.head[: share * 2 // 5]
    tail = (section.tail or section.head)[len(head) - share :] if share else ""
    # Whole lines, where that costs little.
    if (cut := head.rfind("\n")) > max(0, len(head) - 200):
        head = head[:cut]
    if 0 <= (cut := tail.find("\n")) < min(200, len(tail) - 1):
        tail = tail[cut + 1 :]
    shortened = "\n".join(filter(None, (head, gap(section.length - len(head) - len(tail)), tail)))
    return shortened if section.missing or len(shortened) < section.length else section.head


class Report(NamedTuple):
    text: str
    output: str
    error: str
    overflow: str  # the value and the error, where they were cut, for `output(turn)`


def compose(
    turn: int,
    printed: Section,
    value: str,
    error: str,
    changes: Sequence[str],
    notes: Sequence[str],
    assigned: str,
    max_chars: int,
    mask: Callable[[str], str],
) -> Report:
    """`changes` has a short description of each changed file. `assigned` is the name that a last assignment set."""
    if printed.length and value:
        value = render("report.value", value=value)
    silence = ""
    if not (printed.head.strip() or printed.missing or value or error):
        silence = render("report.assigned", name=assigned[:80]) if assigned else render("report.silent")
    listed = _grouped(changes)
    whole = [value or silence, error, _changed(listed, failed=bool(error)), "\n".join(notes)]
    sections = [_without_last_line_feed(printed), *(_section(text, mask) for text in whole)]
    texts = fit(sections, max_chars, lambda count: render("report.gap", count=f"{count:,}", turn=turn))
    is_cut = [text != section.head for text, section in zip(texts, sections, strict=True)]
    overflow = [text for text, cut in zip(whole, is_cut[1:], strict=True) if cut]
    if len(changes) > _FILES_SHOWN or listed != changes:
        overflow.append("\n".join(changes))
    output = f"{texts[0]}\n" if (printed.tail or printed.head).endswith("\n") else texts[0]
    extra = "".join(f"{text}\n" for text in overflow)
    if extra and printed.length and not output.endswith("\n"):
        extra = f"\n{extra}"
    return Report("\n".join(filter(None, texts)), output, texts[2], extra)


def _changed(changes: Sequence[str], failed: bool) -> str:
    if not changes:
        return ""
    files = ", ".join(changes[:_FILES_SHOWN])
    if len(changes) > _FILES_SHOWN:
        files += render("report.more_files", count=f"{len(changes) - _FILES_SHOWN:,}")
    return render("report.changed_before_failure" if failed else "report.changed", files=files)


def _grouped(changes: Sequence[str]) -> Sequence[str]:
    """A long list, with one entry for the many new files of a directory, such as a test run's coverage data."""
    if len(changes) < _NEW_FILES_GROUPED or sum(map(len, changes[:_FILES_SHOWN])) < _SHORT_LIST:
        return changes
    directories = [change.partition("/")[0] if "/" in change and " (new" in change else "" for change in changes]
    counts = Counter(filter(None, directories))
    groups = {
        name: render("report.new_files", directory=name, count=f"{count:,}")
        for name, count in counts.items()
        if count >= _NEW_FILES_GROUPED
    }
    return list(dict.fromkeys(map(groups.get, directories, changes))) if groups else changes


def _section(text: str, mask: Callable[[str], str]) -> Section:
    text = storable(text)
    if len(text) <= 1 << 17:
        return Section(mask(text))
    return Section(mask(text[: 1 << 16]), len(text) - (1 << 17), mask(text[-1 << 16 :]))


def _without_last_line_feed(printed: Section) -> Section:
    if printed.missing:
        return printed._replace(tail=printed.tail.removesuffix("\n"))
    return Section(printed.head.removesuffix("\n"))
