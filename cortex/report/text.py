"""A turn's result as the text that the model reads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cortex.report.budget import Section, fit
from cortex_prompts import render

_FILES_SHOWN = 40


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
    """`changes` has one short description for each file."""
    if printed.length and value:
        value = render("report.value", value=value)
    silence = ""
    if not (printed.head.strip() or printed.missing or value or error):
        silence = render("report.assigned", name=assigned[:80]) if assigned else render("report.silent")
    whole = [value or silence, error, _changed(changes, failed=bool(error)), "\n".join(notes)]
    passages = [_without_last_line_feed(printed), *(_passage(text, mask) for text in whole)]
    texts = fit(passages, max_chars, lambda count: render("report.gap", count=f"{count:,}", turn=turn))
    is_cut = [text != passage.head for text, passage in zip(texts, passages, strict=True)]
    overflow = [text for text, cut in zip(whole, is_cut[1:], strict=True) if cut]
    if len(changes) > _FILES_SHOWN:
        overflow.append("\n".join(changes))
    output = texts[0] + "\n" * (printed.tail or printed.head).endswith("\n")
    ends_line = not printed.length or output.endswith("\n")
    extra = "" if not overflow else "\n" * (not ends_line) + "\n".join(overflow) + "\n"
    return Report("\n".join(filter(None, texts)), output, texts[2], extra)


def _changed(changes: Sequence[str], failed: bool) -> str:
    if not changes:
        return ""
    files = ", ".join(changes[:_FILES_SHOWN])
    if len(changes) > _FILES_SHOWN:
        files += render("report.more_files", count=f"{len(changes) - _FILES_SHOWN:,}")
    return render("report.changed_before_failure" if failed else "report.changed", files=files)


def _passage(text: str, mask: Callable[[str], str]) -> Section:
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()
    if len(text) <= 1 << 17:
        return Section(mask(text))
    return Section(mask(text[: 1 << 16]), len(text) - (1 << 17), mask(text[-1 << 16 :]))


def _without_last_line_feed(printed: Section) -> Section:
    if printed.missing:
        return printed._replace(tail=printed.tail.removesuffix("\n"))
    return Section(printed.head.removesuffix("\n"))
