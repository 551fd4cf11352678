"""A line on the terminal that says what a slow command is doing, and is erased afterwards."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

_DELAY, _EVERY = 0.5, 0.1  # seconds


@contextlib.contextmanager
def showing_progress(describe: Callable[[], str]) -> Iterator[None]:
    """Within the block, show what `describe` returns, unless that is empty or standard error is no terminal."""
    if not sys.stderr.isatty():
        yield
        return
    over = threading.Event()

    def show() -> None:
        shown = ""
        over.wait(_DELAY)
        with contextlib.suppress(OSError):
            while not over.wait(_EVERY) or shown:
                line = f"cortex: {text}" if not over.is_set() and (text := describe()) else ""
                if line != shown:
                    print(f"\r{line.ljust(len(shown))}\r", end="", file=sys.stderr, flush=True)
                    shown = line

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
