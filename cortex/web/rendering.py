"""Render the Jinja templates, and define their filters.

Pages show text that agents and webhooks wrote. So every value is escaped, and characters that would hide or reorder
text are spelled out.
"""

import json
import os
import time
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from starlette.responses import HTMLResponse

from cortex.util.masking import mask_for_any_project
from cortex.util.terminal import printable
from cortex.web import diffs
from cortex.web.ansi import terminal

_MAX_SHOWN = 200_000  # characters of one text
_MAX_HIGHLIGHTED = 50_000
_TONES = {
    "good": ("ok", "succeeded", "success", "pass", "on", "approved", "hardened", "served"),
    "bad": ("error", "failed", "denied", "deny", "timeout", "memory", "crashed", "refused", "stop", "invalid"),
    "warn": ("ask", "nudge", "interrupted", "untrusted", "changed", "waiting", "observe"),
    "busy": ("running", "queued"),
}


def page(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    """Render a template as a response."""
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def _visible(value: object) -> object:
    """Spell out control characters. Jinja applies this to every value that a template prints."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _bounded(text: str) -> str:
    """Shorten a long text by leaving out its middle."""
    if (extra := len(text) - _MAX_SHOWN) <= 0:
        return text
    return f"{text[: _MAX_SHOWN // 2]}\n… {extra:,} characters left out …\n{text[-_MAX_SHOWN // 2 :]}"


def _highlighted(code: str, language: str) -> str:
    if len(code) > _MAX_HIGHLIGHTED:
        return _bounded(code)
    return Markup(highlight(printable(code), get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)


def _brief(value: object) -> str:
    """JSON data on one line, without quotes or brackets."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_brief(inner)}" for name, inner in value.items())
    return "; ".join(map(_brief, value)) if isinstance(value, list) else _as_text(value)


def _prose(text: str) -> Markup:
    """Set the text between backticks as code."""
    parts = enumerate(printable(text).split("`") if text.count("`") % 2 == 0 else [printable(text)])
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in parts)


def _tone(word: str) -> str:
    """The CSS class that colours a status."""
    return next((tone for tone, words in _TONES.items() if word in words), "plain")


def _span(seconds: float) -> str:
    """A duration in words."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def _when(at: float) -> Markup:
    """A `<time>` element: relative within a day of now, and otherwise a date."""
    moment, gap = datetime.fromtimestamp(at).astimezone(), time.time() - at
    if abs(gap) >= 86400:
        words = f"{moment:%a} {moment.day} {moment:%b, %H:%M}"
    elif -1 < gap < 60:
        words = "just now"
    else:
        amount = f"{abs(gap) / 3600:.0f} h" if abs(gap) >= 3600 else f"{max(abs(gap) // 60, 1):.0f} min"
        words = f"{amount} ago" if gap > 0 else f"in {amount}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(moment.isoformat(" ", "seconds"), words)


def _from_home(path: str) -> str:
    home = os.path.realpath(os.path.expanduser("~"))
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


_TEMPLATES = Environment(
    loader=PackageLoader("cortex.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(mask_for_any_project=mask_for_any_project)
_TEMPLATES.filters.update(
    bounded=_bounded,
    terminal=terminal,
    highlighted=_highlighted,
    as_text=_as_text,
    brief=_brief,
    prose=_prose,
    files_of=diffs.from_text,
    tone=_tone,
    span=_span,
    when=_when,
    from_home=_from_home,
    counted=_counted,
)
