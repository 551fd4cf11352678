"""Tell the hook server when Cortex has been upgraded or edited since it started."""

import contextlib
import os
import sys

from cortex.util.file_events import ATTRIBUTES, ENTRIES, WRITTEN, Inotify, reports_all_changes
from cortex.util.files import all_unchanged, stat_signature


class LoadedCode:
    """The files of the modules that are loaded now. A watch on their directories spares each hook a `stat` of all."""

    def __init__(self) -> None:
        files = [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("cortex")]
        self._queue: Inotify | None = None
        with contextlib.suppress(OSError):
            if reports_all_changes(__file__):
                queue, directories = Inotify(), {os.path.dirname(os.path.realpath(file)) for file in files}
                if all(queue.add_directory(directory, ENTRIES | WRITTEN | ATTRIBUTES) for directory in directories):
                    self._queue = queue
        self._stamps: dict[str, object] = {file: stat_signature(os.stat(file)) for file in files}

    def is_installed(self) -> bool:
        if self._queue and not any(self._queue.events()):
            # No event tells that a directory above has been replaced, but then this file is another one too.
            return all_unchanged({__file__: self._stamps[__file__]})
        return all_unchanged(self._stamps)
