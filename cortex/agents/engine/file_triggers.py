"""File triggers: watch an agent's directory, and start a run when matching files change.

A run often writes to the files that triggered it, which must not start it again. The kernel does not say who wrote a
file, so a change is attributed to the runs that were going on at that moment. If one is the agent's own, or was started
by it, the change is ignored. If it is another agent's triggered run, the new run counts as one level deeper, so that
agents that trigger each other reach the depth limit.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator

import watchfiles

from cortex.agents import patterns, repository
from cortex.agents.engine import records, run_requests
from cortex.agents.engine.records import Run
from cortex.agents.schema import FileTrigger
from cortex.config.directories import data_directory
from cortex.types import CortexError

_MAX_PATHS = 1000
_RECENT_RUNS = 100
_CLOCK_TICK = 0.02  # the kernel stamps files from a coarser clock than ours


class Watch:
    """A thread that watches for one trigger, from construction until `stop`. Raises CortexError if it cannot."""

    def __init__(
        self,
        agent_id: str,
        directory: str,
        trigger: FileTrigger,
        enqueue: Callable[[run_requests.RunRequest], str],
        report: Callable[[str], None],
    ) -> None:
        self._agent_id, self._directory, self._trigger = agent_id, os.path.realpath(directory), trigger
        self._enqueue, self._report = enqueue, report
        self._patterns = patterns.matcher(trigger.paths, self._directory)
        self._data_directory = os.path.join(data_directory(), "")
        self._inode = _inode(self._directory)
        self._stopped, self._ready = threading.Event(), threading.Event()
        self._error = ""
        self._thread = threading.Thread(target=self._watch, name="cortex-watch", daemon=True)
        self._thread.start()
        self._ready.wait(5)
        if self._error:
            raise CortexError(f"cannot watch {self._directory}: {self._error}")

    @property
    def is_alive(self) -> bool:
        """False if the thread has died, or if the directory was replaced by another of the same name."""
        return self._thread.is_alive() and _inode(self._directory) == self._inode

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(5)

    def _watch(self) -> None:
        waiting: dict[str, Run | None] = {}  # each changed path, and the run that may have changed it
        due = 0.0
        try:
            for changes in watchfiles.watch(
                self._directory,
                watch_filter=None,
                debounce=200,
                rust_timeout=100,
                yield_on_timeout=True,
                stop_event=self._stopped,
                ignore_permission_denied=True,
            ):
                self._ready.set()
                if fresh := self._attributed(dict(self._files(changes))):
                    waiting |= fresh
                    due = time.monotonic() + self._trigger.debounce_seconds
                if waiting and time.monotonic() >= due:
                    self._fire(waiting)
                    waiting = {}
        except (OSError, RuntimeError) as error:
            self._error = str(error)
        finally:
            self._ready.set()

    def _files(self, changes: set[tuple[watchfiles.Change, str]]) -> Iterator[tuple[str, float]]:
        """Each changed file that matches, with the time of its change."""
        for change, path in changes:
            if not os.path.isdir(path):
                if self._matches(path):
                    yield path, _changed_at(path)
            elif change == watchfiles.Change.added:
                # What a directory held before it came to be watched has no event of its own.
                inside = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
                yield from ((file, _changed_at(path)) for file in inside if self._matches(file))

    def _attributed(self, changed: dict[str, float]) -> dict[str, Run | None]:
        """Drop the changes of the agent's own runs. Map each other path to the run that may have caused it."""
        if not changed:
            return {}
        runs = [run for agent_id in repository.ids() for run in _recently_started(agent_id)]
        kept: dict[str, Run | None] = {}
        for path, moment in changed.items():
            concurrent = [run for run in runs if _was_running(run, moment)]
            if not any(self._agent_id in (run.agent_id, records.agent_of(run.origin)) for run in concurrent):
                # Remember the deepest cause, so that the depth limit stops agents that trigger each other.
                causes = [run for run in concurrent if run.trigger == "file" or run.depth]
                kept[os.path.relpath(path, self._directory)] = max(causes, key=lambda run: run.depth, default=None)
        return kept

    def _matches(self, path: str) -> bool:
        """Whether a path counts. Files in `.git` and Cortex's own data never do."""
        relative = os.path.relpath(path, self._directory)
        if ".git" in relative.split(os.sep):
            return False
        is_cortex_data = path.startswith(self._data_directory) and not self._directory.startswith(self._data_directory)
        return not is_cortex_data and self._patterns.match_file(relative)

    def _fire(self, changed: dict[str, Run | None]) -> None:
        """Start a run for the changed paths. Its depth follows from the shallowest cause among them."""
        listing = "\n".join(sorted(changed)[:_MAX_PATHS])
        cause = min(changed.values(), key=lambda run: run.depth if run else -1)
        try:
            self._enqueue(
                run_requests.new_request(
                    self._agent_id, listing, "file", by=self._trigger, template=self._trigger.input, after=cause
                )
            )
        except run_requests.DisabledError:
            pass
        except CortexError as error:
            self._report(f"{self._agent_id}: a file trigger did not fire: {error}")


def _recently_started(agent_id: str) -> list[Run]:
    started = (run for run in records.each(records.ids(agent_id)) if run.started_at)
    return [run for _, run in zip(range(_RECENT_RUNS), started, strict=False)]


def _was_running(run: Run, moment: float) -> bool:
    return (run.started_at or math.inf) - _CLOCK_TICK <= moment <= (run.finished_at or math.inf)


def _changed_at(path: str) -> float:
    """When a file last changed. For one that is gone, when its nearest remaining directory did."""
    while True:
        with contextlib.suppress(OSError):
            return os.lstat(path).st_ctime
        path = os.path.dirname(path)


def _inode(directory: str) -> int | None:
    try:
        return os.stat(directory).st_ino
    except OSError:
        return None
