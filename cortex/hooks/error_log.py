"""`hook.log`: one line for each thing that went wrong in a hook, which `cortex doctor` reports.

A hook lets a call through when it fails, and nobody reads its standard error, so without this file a failure would go
unseen. It is a plain file, since the store may be what went wrong. Tracebacks go to the `cortex` logger.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from cortex.config.directories import data_directory
from cortex.util.log import exception

_LARGEST = 1 << 20


def log_path(name: str = "hook.log") -> str:
    return os.path.join(data_directory(), name)


@contextlib.contextmanager
def log_errors(agent: str, what: str) -> Iterator[None]:
    """Log any exception of the block, and go on. `what` says what was lost."""
    try:
        yield
    except Exception as error:
        log(agent, what, error)


def log(agent: str, what: str, error: BaseException | None = None) -> None:
    """`error` is the exception that is being handled, if any."""
    from cortex.util.masking import mask_for_any_project

    if error:
        exception("%s: %s", agent, what)
    cause = f": {type(error).__name__}: {error}"[:2000] + _place(error) if error else ""
    line = mask_for_any_project(" ".join(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {agent}: {what}{cause}".split()))
    path = log_path()
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        if os.path.exists(path) and os.path.getsize(path) > _LARGEST:
            os.replace(path, f"{path}.1")
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(line + "\n")
    except OSError:
        with contextlib.suppress(OSError):
            os.write(2, f"cortex: {line}\n".encode("utf-8", "backslashreplace"))


def _place(error: BaseException) -> str:
    """The file and line that raised it."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return f" (at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno})" if trace else ""
