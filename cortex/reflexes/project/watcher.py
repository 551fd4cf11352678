"""Hear of a save as it happens. This only gets work done early: events lag, so every use checks the disk itself."""

import atexit
import contextlib
import threading
from collections.abc import Callable


class Watcher:
    def __init__(self, directory: str, on_save: Callable[[], None]) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(directory, on_save), name="cortex-watch", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # a thread that is still in native code at exit aborts the process

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stop.set()
        if self._thread is not threading.current_thread():
            self._thread.join(5)

    def _watch(self, directory: str, on_save: Callable[[], None]) -> None:
        from watchfiles import watch

        # The directory may have gone, or the system may be out of watches.
        with contextlib.suppress(OSError, RuntimeError):
            for _ in watch(directory, stop_event=self._stop, debounce=400, ignore_permission_denied=True):
                on_save()
