"""Show a command's output as a terminal would: in colour, and with a progress bar's last state.

rich reads the colour codes. Each colour becomes the class of the nearest of twelve hues, or of grey. `runs.css` gives
those a lightness that is readable in either theme and on any of the backgrounds, so output cannot hide itself.
"""

import colorsys
import functools
import re

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style

from cortex.util.escapes import ESCAPE, STYLE, without_overdrawn
from cortex.util.masking import masked_for_drawing
from cortex.util.terminal import printable

PLAIN = Style.null()
_HUES = ("red", "orange", "yellow", "lime", "green", "mint", "cyan", "azure", "blue", "violet", "magenta", "rose")
_ATTRIBUTES = ("bold", "dim", "italic", "underline", "strike")
_PIECES = re.compile(f"({ESCAPE.pattern})")
_WITH_COLONS = re.compile(r"([34]8:(?:5|2))(?::(?=:))?((?::\d+)+)")  # rich knows only the form with semicolons
_UNDERLINE_COLOUR = re.compile(r"(?<=\[)58;(?:5;\d+|2(?:;\d+){3})")  # rich would take its numbers for other codes


def terminal(text: str) -> Markup:
    """The Jinja filter. It leaves out text that was drawn over, so it is not for a command that is to be reviewed."""
    return render(text, PLAIN)[0]


def render(text: str, style: Style) -> tuple[Markup, Style]:
    """The HTML of a text that begins in `style`, and the style in which it ends."""
    runs: list[tuple[str, list[str]]] = []
    for at, piece in enumerate(_PIECES.split(without_overdrawn(masked_for_drawing(text)).rstrip("\r\b"))):
        if at % 2:
            style = _after(style, piece) if STYLE.fullmatch(piece) else style
        elif piece and runs and runs[-1][0] == _classes(style):
            runs[-1][1].append(piece)
        elif piece:
            runs.append((_classes(style), [piece]))
    shown = ((classes, escape(printable("".join(pieces)))) for classes, pieces in runs)
    return Markup(
        "".join(f'<span class="{classes}">{html}</span>' if classes else html for classes, html in shown)
    ), style


@functools.lru_cache(4096)
def _after(style: Style, code: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = style
    code = _WITH_COLONS.sub(lambda found: (found[1] + found[2]).replace(":", ";"), code)
    decoder.decode_line(_UNDERLINE_COLOUR.sub("59", code))
    return decoder.style


@functools.lru_cache(4096)
def _classes(style: Style) -> str:
    ink, paper = _hue(style.color), _hue(style.bgcolor)
    if style.reverse:
        ink, paper = paper, ink or "grey"
    names = [name for name in _ATTRIBUTES if getattr(style, name)]
    if ink:
        names.append(ink)
    if paper:
        names.append(f"on-{paper}")
    return " ".join(f"ansi-{name}" for name in names)


def _hue(colour: Color | None) -> str:
    if colour is None or colour.is_default:
        return ""
    red, green, blue = colour.get_truecolor().normalized
    if max(red, green, blue) - min(red, green, blue) < 0.12:
        return "grey"
    return _HUES[round(colorsys.rgb_to_hsv(red, green, blue)[0] * 12) % 12]
