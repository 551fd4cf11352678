"""The processes of a project's rules."""

import atexit
import contextlib
import threading
from collections.abc import Callable

from cortex.config.settings import Settings
from cortex.config.trust.files import Files
from cortex.config.zones import Zones
from cortex.reflexes.project.reflex_set import ReflexSet
from cortex.sandbox import backends
from cortex.sandbox.supervisor import Supervisor


class ReflexProcesses:
    def __init__(self, supervisor: Supervisor | None) -> None:
        self._supervisor = supervisor or Supervisor()
        self._is_ours = supervisor is None
        self._made_from: object = None
        self._reflex_set: ReflexSet | None = None

    def reflex_set(
        self, files: Files, place: str, trusted: dict[str, str], zones: Zones, settings: Settings
    ) -> ReflexSet:
        made_from = (files, place, trusted, zones, settings.confinement)
        if self._reflex_set is None or made_from != self._made_from:
            self.dismiss()
            self._reflex_set = ReflexSet(files, place, trusted, zones, backends.select(settings), self._supervisor)
            self._made_from = made_from
        return self._reflex_set

    def dismiss(self) -> None:
        if self._reflex_set:
            self._reflex_set.close()
        self._reflex_set = None

    def close(self) -> None:
        self.dismiss()
        if self._is_ours:
            self._supervisor.close()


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
