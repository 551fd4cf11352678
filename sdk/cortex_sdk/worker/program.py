"""Run one program in a worker, and tell the host how it ended."""

import ast
import atexit
import linecache
import marshal
import mmap
import os
import resource
import sys
import threading
from collections.abc import Callable
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from types import ModuleType
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, state, wire
from cortex_sdk.errors import Denied, is_clean_exit
from cortex_sdk.worker import compiler, open_files, results, running_line

_IDLE_PROGRAM = "x = [1]; print(end=''); len(x) + 1"
_THREAD_STACK = 8 << 20
_RESERVE = 64 << 20  # memory that is freed after an error, to describe a MemoryError and save `state`


def run(names: dict[str, Any], source: str, inputs: dict[str, str], memory: int | None) -> None:
    """Run the program with `names` as its globals, save `state`, close its files, and send `Finish`.

    `memory` is the size in bytes to which this process may grow, or None if only the host can limit that.
    """
    main = sys.modules["__main__"] = ModuleType("__main__")
    channel.send(*_outcome(vars(main), names, source, inputs, memory))


def rehearse(names: dict[str, Any]) -> None:
    """Go through the steps of `run` with a program that does nothing, and leave no trace of it.

    The first write to a page that is shared with the zygote copies it, and that is most of what a short program costs.
    A worker that waits for its program can have it done by then.
    """
    start = wire.Start(*marshal.loads(marshal.dumps((_IDLE_PROGRAM, {}, {"memory_mb": 1.0}))))
    channel.frame(0, *_outcome({}, names, start.code, start.inputs, None, is_real=False))
    del linecache.cache[wire.PROGRAM]
    channel.is_program_running = True


def _outcome(
    namespace: dict[str, Any],
    names: dict[str, Any],
    source: str,
    inputs: dict[str, str],
    memory: int | None,
    is_real: bool = True,
) -> tuple[wire.Finish, bytes]:
    """The call that ends the turn, and its blob."""
    namespace.update(names, inputs=inputs, __file__=os.path.join(channel.ROOT, wire.PROGRAM))
    namespace[compiler.AWAITED] = _awaited
    status: wire.Status = "ok"
    error = ""
    value: tuple[bytes | None, bytes] = b"null", b""
    assigned = ""
    reserve = mmap.mmap(-1, _RESERVE, mmap.MAP_PRIVATE)
    if memory is not None:
        _limit_memory(memory + _RESERVE)
    try:
        os.chdir(channel.ROOT if is_real else os.curdir)
        source = compiler.unfenced(source)
        linecache.cache[wire.PROGRAM] = (len(source), None, [f"{line}\n" for line in source.split("\n")], wire.PROGRAM)
        tree = compiler.parse(source)
        if tree.body and isinstance(last := tree.body[-1], ast.Assign) and isinstance(last.targets[0], ast.Name):
            assigned = last.targets[0].id
        running_line.keep_top_frame(tree, namespace)
        code = compiler.build(tree, source)
        if is_real:
            channel.await_go_ahead()
        value = results.value(_evaluate(code, namespace, _run_coroutine))
        channel.catch_up()
    except BaseException as raised:
        reserve.close()  # first, as it needs no memory
        if isinstance(raised, MemoryError):
            raised = running_line.with_line(raised)
        if not is_clean_exit(raised):
            status, error = _status(raised), results.error(raised, names, source)
    if status != "memory":
        running_line.forget_top_frame()
    if status == "ok" and threading.active_count() > 1:
        threading._shutdown()  # type: ignore[attr-defined]
    _grow_memory(memory or 0)  # a pickle is a second copy; the host still watches what is really used
    channel.is_program_running = False
    notes = state.save()
    try:
        if is_real:
            atexit._run_exitfuncs()
        _finalize(namespace)
    except OSError as failure:
        if status == "ok" and isinstance(failure, Denied):
            status, error = "denied", results.error(failure, names)
        else:
            notes.append(render("sdk.not_flushed", why=failure))
    return wire.Finish(status, error, value[0], notes[:20], assigned), value[1]


def warm_up() -> None:
    """Run a tiny program a few times in the zygote.

    Python specialises bytecode during its first runs. In a worker, that would copy some fifty shared pages in every
    turn.
    """
    for _ in range(20):
        source = compiler.unfenced("x = [1]; len(x) + 1")
        tree, namespace = compiler.parse(source), dict[str, Any]()
        running_line.keep_top_frame(tree, namespace)
        results.value(_evaluate(compiler.build(tree, source), namespace, _run_coroutine))
    running_line.forget_top_frame()


def evaluate_within(code: Any, namespace: dict[str, Any]) -> Any:
    """Run a saved program inside the current one, from any thread or coroutine, and return its value."""
    namespace[compiler.AWAITED] = _awaited
    return _evaluate(code, namespace, _run_coroutine_in_thread)


def _run_coroutine_in_thread(coroutine: Any) -> Any:
    """Run it in a new thread, since this one may already have a running event loop."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def _evaluate(code: Any, namespace: dict[str, Any], run_coroutine: Callable[[Any], Any]) -> Any:
    """Run code from `compiler.build`, and return its value. Code with a top-level `await` gives a coroutine."""
    pending = eval(code, namespace)
    if pending is not None:
        run_coroutine(pending)
    value = namespace.pop(compiler.MAIN)() if compiler.MAIN in namespace else namespace.pop(compiler.VALUE, None)
    while iscoroutine(value):
        value = run_coroutine(value)
    return value


def _run_coroutine(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


async def _awaited(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Make an awaited call. An SDK call gets a thread, so that awaited commands overlap; others run as they are."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if iscoroutinefunction(function) or not str(getattr(function, "__module__", "")).startswith("cortex_sdk."):
        value = function(*arguments, **options)
    else:
        pool = ThreadPoolExecutor(1)
        running = pool.submit(function, *arguments, **options)
        pool.shutdown(wait=False)
        value = await asyncio.wrap_future(running)
    return await value if isawaitable(value) else value


def _status(raised: BaseException) -> wire.Status:
    while isinstance(raised, BaseExceptionGroup):
        raised = raised.exceptions[0]
    return "denied" if isinstance(raised, Denied) else "memory" if isinstance(raised, MemoryError) else "error"


def _finalize(namespace: dict[str, Any]) -> None:
    """Do what the interpreter would do after the exit handlers, so that files left open are complete."""
    if open_files.unflushed and threading.active_count() == 1:
        for name in reversed(list(namespace)):
            namespace[name] = None
    for stream in (sys.stdout, sys.stderr):
        if stream is not sys.__stdout__ and stream is not sys.__stderr__ and not getattr(stream, "closed", True):
            channel.when_free(stream.flush, raise_later=True)
    open_files.close_all()
    channel.catch_up()


def _limit_memory(size: int) -> None:
    """Set a soft limit, which gives a MemoryError on the right line. A program can lift it, so the host checks too."""
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (size if hard == resource.RLIM_INFINITY else min(size, hard), hard))


def _grow_memory(extra: int) -> None:
    if (soft := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        _limit_memory(soft + extra)


def exempt_thread_stacks() -> None:
    """Raise the memory limit for each new thread's stack, which is address space that is hardly used."""
    start = threading.Thread.start
    most = 1

    def start_thread(self: threading.Thread) -> None:
        nonlocal most
        while most <= threading.active_count():
            most += 1
            _grow_memory(_THREAD_STACK + (1 << 16))
        start(self)

    threading.stack_size(_THREAD_STACK)
    threading.Thread.start = start_thread  # type: ignore[method-assign]
