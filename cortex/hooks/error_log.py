"""The log of what went wrong in hooks. It is a plain file, since the store may be what went wrong."""

import os
import time

_LARGEST = 1 << 20


def log_path() -> str:
    from cortex.config.paths import data_directory

    return os.path.join(data_directory(), "hook.log")


def log(agent: str, what: str, error: BaseException | None = None) -> None:
    from cortex.util.masking import Masker

    cause = f": {type(error).__name__}: {error}"[:2000] + _place(error) if error else ""
    line = Masker(os.environ).mask(" ".join(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {agent}: {what}{cause}".split()))
    path = log_path()
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        if os.path.exists(path) and os.path.getsize(path) > _LARGEST:
            os.replace(path, f"{path}.1")
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(line + "\n")
    except OSError:
        import contextlib

        with contextlib.suppress(OSError):
            os.write(2, f"cortex: {line}\n".encode("utf-8", "backslashreplace"))


def _place(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return f" (at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno})" if trace else ""
