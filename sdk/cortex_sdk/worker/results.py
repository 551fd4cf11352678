"""Describe a program's value and its error, for the `Finish` call."""

import json
import linecache
import math
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, short_forms, wire
from cortex_sdk.checks.results import Problem, Problems, Tests
from cortex_sdk.search_lines import Match, Matches
from cortex_sdk.shell import Completed
from cortex_sdk.symbols import Symbol, Symbols
from cortex_sdk.worker import javascript
from cortex_sdk.worker.files import is_library

_SDK_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + "/"
_MAX_ERROR = 1 << 20
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_LISTINGS: tuple[tuple[type, type], ...] = ((Match, Matches), (Symbol, Symbols), (Problem, Problems))
_HOLDERS = (list, tuple, dict)


def value(given: object) -> tuple[bytes | None, bytes]:
    """The value as JSON, for the application, and as text, for the model.

    The JSON is None if it is too long. For a value that JSON cannot hold, it is the text as a JSON string.
    """
    if given is None:
        return b"null", b""
    try:
        text = _shown(given)
    except MemoryError:
        raise
    except Exception as error:
        text = f"<{type(given).__name__} whose repr raised {type(error).__name__}: {error}>"
    data = None
    if len(text) <= wire.MAX_VALUE:
        try:
            data = json.dumps(_plain(given)).encode()
        except (TypeError, ValueError, RecursionError):
            data = json.dumps(text).encode()
    shown = _shortened(text or "''", wire.MAX_VALUE).encode("utf-8", "backslashreplace")
    return data if data and len(data) <= wire.MAX_VALUE else None, shown


def _shown(given: object) -> str:
    if isinstance(given, (str, Match, Tests)):
        return str(given)
    if isinstance(given, Completed):
        return short_forms.of_command(given)
    if type(given) is list and given:
        if all(isinstance(item, Completed) for item in given):
            return short_forms.of_commands(given)
        # A list that the program has filtered or sorted prints as the one that it came from.
        for kind, listing in _LISTINGS:
            if all(isinstance(item, kind) for item in given):
                return repr(listing(given))
    return short_forms.of_value(given)


def short_print(real: Callable[..., None]) -> Callable[..., None]:
    """A `print` that shows commands to the model as a program's value does. Printing to a file is left as it is."""

    def print(*values: object, **options: Any) -> None:
        if options.get("file") is None and sys.stdout is sys.__stdout__:
            values = tuple(
                [_shown(one) if isinstance(one, Completed) or type(one) in _HOLDERS else one for one in values]
            )
        real(*values, **options)

    return print


def patch_json() -> None:
    """Make `json.dumps` accept the SDK's results, as dicts."""
    refuse = json.JSONEncoder.default

    def default(self: json.JSONEncoder, o: Any) -> Any:
        return o._asdict() if _is_sdk_result(o) else refuse(self, o)

    json.JSONEncoder.default = default  # type: ignore[method-assign]


def _is_sdk_result(given: object) -> bool:
    return type(given).__module__.startswith("cortex_sdk.") and hasattr(given, "_asdict")


def _plain(given: Any) -> Any:
    """The value as JSON data. Raises TypeError for anything that JSON would change or cannot hold."""
    if given is None or isinstance(given, (str, int)) or (isinstance(given, float) and math.isfinite(given)):
        return given
    if _is_sdk_result(given):
        given = given._asdict()
    if isinstance(given, (list, tuple)):
        return [_plain(item) for item in given]
    if isinstance(given, dict) and all(isinstance(key, str) for key in given):
        return {key: _plain(item) for key, item in given.items()}
    raise TypeError


def error(raised: BaseException, names: dict[str, Any], source: str = "") -> str:
    """A traceback with only the program's and the workspace's frames, and a hint for a common mistake."""
    if isinstance(raised, SyntaxError) and raised.filename == wire.PROGRAM and raised.lineno:
        raised.text = linecache.getline(wire.PROGRAM, raised.lineno) if not raised.text else raised.text
    report = traceback.TracebackException.from_exception(raised, lookup_lines=False, compact=True)
    waiting = [report]
    while waiting:
        part = waiting.pop()
        part.stack[:] = [_shown_frame(frame) for frame in part.stack if _is_user_code(frame.filename)]
        waiting += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    text = _shortened("".join(report.format()).rstrip(), _MAX_ERROR)
    if isinstance(raised, ModuleNotFoundError):
        text += "\n" + render("sdk.no_import_needed" if raised.name in names else "sdk.no_packages", name=raised.name)
    elif advice := javascript.hint(raised, source):
        text += "\n" + advice
    elif isinstance(raised, NameError) and raised.name in _JSON_CONSTANTS:
        text += "\n" + render("sdk.constant", name=_JSON_CONSTANTS[raised.name])
    elif isinstance(raised, NameError) and raised.name:
        text += "\n" + render(
            "sdk.import_it" if raised.name in sys.stdlib_module_names else "sdk.no_name", name=raised.name
        )
    return text.encode("utf-8", "backslashreplace").decode()


def _is_user_code(filename: str) -> bool:
    return not (filename.startswith((_SDK_DIRECTORY, "<frozen ")) or is_library(filename))


def _shown_frame(frame: traceback.FrameSummary) -> traceback.FrameSummary:
    """The frame with a path that is relative to the workspace, and a line of bounded length."""
    line = _shortened(frame.line or "", 400)
    return traceback.FrameSummary(frame.filename.removeprefix(channel.ROOT + "/"), frame.lineno, frame.name, line=line)


def _shortened(text: str, length: int) -> str:
    """The text, without its middle if it is longer than `length`."""
    if len(text) <= length:
        return text
    return text[: length // 2] + render("sdk.dropped", count=f"{len(text) - length:,}") + text[-length // 2 :]
