"""Looking at other processes, any of which may exit between two calls. Each helper allows for that."""

import contextlib

import psutil


def is_gone(process):
    """Whether a `psutil.Process` or a process id has exited. A zombie has."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if isinstance(process, int):
            process = psutil.Process(process)
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def descendants(word, pid=None):
    """The living descendants of a process, by default this one, that have `word` in their command line."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if word in " ".join(process.cmdline()):
                found.append(process)
    return found
