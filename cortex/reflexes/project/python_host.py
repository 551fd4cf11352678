"""The process that hosts one Python project rule. It imports nothing of Cortex, so that it starts fast.

It first writes a greeting, `{"events": [...]}`, with the events that the rule handles. Then it answers each line of
JSON with one line. Any reply may be `{"error": "..."}`. `runner` is the other end.
"""

import contextlib
import io
import json
import os
import sys
from collections.abc import Callable, Coroutine
from types import CodeType, ModuleType
from typing import Any

_HANDLERS = {"onToolCall": "on_tool_call", "onToolResult": "on_tool_result"}


class Context(dict[str, Any]):
    """The `ctx` that a handler gets. Both `ctx["tool"]` and `ctx.tool` work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"ctx has no {name!r}; it has {', '.join(self)}")
        return self[name]


def main(path: str) -> None:
    # The protocol moves to other descriptors, so that the rule's own `print` and `input` cannot disturb it.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [path]
    sys.path.append(os.path.dirname(path))

    def reply(work: Callable[..., object], *arguments: object) -> None:
        try:
            line = "null" if (answer := work(*arguments)) is None else json.dumps(answer)
        except BaseException as error:
            import traceback  # slow to import, and seldom needed

            line = json.dumps({"error": _describe_error(error, path), "traceback": traceback.format_exc()[-4000:]})
        answers.write(f"{line}\n".encode())

    handlers: dict[str, Callable[[Context], object]] = {}

    def greet() -> object:
        handlers.update(_load(path))
        return {"events": list(handlers)}

    reply(greet)
    decode = json.JSONDecoder().raw_decode
    for line in questions:
        context = Context(decode(line.decode())[0])
        reply(_call_handler, handlers[context["event"]], context)


def _load(path: str) -> dict[str, Callable[[Context], object]]:
    """The rule's handler for each event. A script that reads its standard input is run again for every event."""
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    has_handlers = not {*_HANDLERS, *_HANDLERS.values()}.isdisjoint(code.co_names)
    if "stdin" in code.co_names or (not has_handlers and _uses_standard_streams(code)):
        return dict.fromkeys(_HANDLERS, lambda context: _run_script(code, context))
    module = sys.modules["__reflex__"] = ModuleType("__reflex__")
    module.__file__ = path
    exec(code, names := vars(module))
    return {event: handler for event, name in _HANDLERS.items() if (handler := names.get(name) or names.get(event))}


def _uses_standard_streams(code: CodeType) -> bool:
    """Whether the code, or any function in it, names a way to read input or to print."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return not {"stdin", "stdout", "input", "print"}.isdisjoint(code.co_names) or any(
        map(_uses_standard_streams, inner)
    )


def _run_script(code: CodeType, context: Context) -> object:
    """Run a script as if it were started with the event on its standard input, without the cost of a process."""
    printed = io.BytesIO()
    sys.stdin = io.TextIOWrapper(io.BytesIO(f"{json.dumps(context)}\n".encode()), "utf-8")
    with contextlib.redirect_stdout(io.TextIOWrapper(printed, "utf-8", write_through=True)):
        try:
            exec(code, {"__name__": "__main__", "__file__": code.co_filename})
        except SystemExit as ending:
            if ending.code:
                raise
        text = printed.getvalue().decode("utf-8", "replace").strip()
    try:
        return json.loads(text or "null")
    except ValueError:
        return text


def _call_handler(handler: Callable[[Context], object], context: Context) -> object:
    if (answer := handler(context)) is not None and isinstance(answer, Coroutine):
        import asyncio

        return asyncio.run(answer)
    return answer


def _describe_error(error: BaseException, path: str) -> str:
    """The exception on one line, with the last line of the rule's own file that it passed through."""
    where, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == path:
            where = f" (line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {str(error)[:200]}{where}"


if __name__ == "__main__":
    main(sys.argv[1])
