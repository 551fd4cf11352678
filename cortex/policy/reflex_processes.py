"""Keep the processes of a project's rules, replace them when their files change, and watch for such changes.

This is apart from `engine` so that a hook in a project without rules of its own does not import the sandbox.
"""

import atexit
import threading
from collections.abc import Callable

from cortex.config.settings import Settings
from cortex.config.trust.files import Files
from cortex.config.zones import Zones
from cortex.reflexes.project import launch
from cortex.reflexes.project.reflex_set import ReflexSet
from cortex.sandbox import backends
from cortex.sandbox.supervisor import Supervisor
from cortex.util import log


class ReflexProcesses:
    """Holds the current `ReflexSet`, and the supervisor that starts its processes."""

    def __init__(self, supervisor: Supervisor | None) -> None:
        self._supervisor = supervisor or Supervisor()
        self._owns_supervisor = supervisor is None
        self._made_from: object = None
        self._reflex_set: ReflexSet | None = None

    def reflex_set(
        self, files: Files, directory: str, trusted: dict[str, str], zones: Zones, settings: Settings
    ) -> ReflexSet:
        """The same set as last time if the arguments are the same. Otherwise a new set replaces it."""
        made_from = (files, directory, trusted, zones, settings.confinement, launch.variables())
        if self._reflex_set is None or made_from != self._made_from:
            self.stop()
            backend = backends.select(settings, recorded=True)  # hooks come here too
            self._reflex_set = ReflexSet(files, directory, trusted, zones, backend, self._supervisor)
            self._made_from = made_from
            log.debug("using the project rules in %s", directory)
        return self._reflex_set

    def are_sound(self) -> bool:
        """Whether every rule could be started, and has answered."""
        return not (self._reflex_set and self._reflex_set.has_failures())

    def release(self) -> None:
        """Stop the processes, and keep the set with its notices. Each rule starts again when it is next asked."""
        if self._reflex_set:
            self._reflex_set.close()

    def stop(self) -> None:
        """Stop the processes. The next call of `reflex_set` makes a new set."""
        if self._reflex_set:
            self._reflex_set.close()
        self._reflex_set = None

    def close(self) -> None:
        self.stop()
        if self._owns_supervisor:
            self._supervisor.close()


class Watcher:
    """Calls `on_save`, from a thread of its own, when something in a directory changes.

    It only gets work done early. File events arrive late, so the engine still checks the disk before it uses a rule.
    """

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
        with log.log_errors("project rules are no longer watched", OSError, RuntimeError):
            for _ in watch(directory, stop_event=self._stop, debounce=400, ignore_permission_denied=True):
                on_save()
