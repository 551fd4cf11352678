"""Serve one Python reflex: a greeting, then one line of JSON for each line. Run as a script, so that it starts fast."""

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
    """Both `ctx["tool"]` and `ctx.tool` work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def main(path: str) -> None:
    # The reflex's own printing must not get in among the answers.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [path]
    sys.path.append(os.path.dirname(path))

    def reply(work: Callable[..., object], *arguments: object) -> None:
        try:
            line = json.dumps(work(*arguments))
        except BaseException as error:
            line = json.dumps({"error": _described(error, path)})
        answers.write(f"{line}\n".encode())

    handlers: dict[str, Callable[[Context], object]] = {}

    def greet() -> object:
        handlers.update(_load(path))
        return {"events": list(handlers)}

    reply(greet)
    for line in questions:
        context = Context(json.loads(line))
        reply(_finished, handlers[context.event], context)


def _load(path: str) -> dict[str, Callable[[Context], object]]:
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    has_handlers = not {*_HANDLERS, *_HANDLERS.values()}.isdisjoint(code.co_names)
    if "stdin" in code.co_names or (not has_handlers and _speaks(code)):
        return dict.fromkeys(_HANDLERS, lambda context: _run_script(code, context))
    module = sys.modules["__reflex__"] = ModuleType("__reflex__")
    module.__file__ = path
    exec(code, names := vars(module))
    return {event: handler for event, name in _HANDLERS.items() if (handler := names.get(name) or names.get(event))}


def _speaks(code: CodeType) -> bool:
    """Whether it uses the standard streams."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return not {"stdin", "stdout", "input", "print"}.isdisjoint(code.co_names) or any(map(_speaks, inner))


def _run_script(code: CodeType, context: Context) -> object:
    """As if it were started afresh with the event on its standard input, without the cost of a process."""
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


def _finished(handler: Callable[[Context], object], context: Context) -> object:
    if isinstance(answer := handler(context), Coroutine):
        import asyncio

        return asyncio.run(answer)
    return answer


def _described(error: BaseException, path: str) -> str:
    where, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == path:
            where = f" (line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {str(error)[:200]}{where}"


if __name__ == "__main__":
    main(sys.argv[1])
