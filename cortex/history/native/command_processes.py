"""Guess whether a harness's command is still running. Its processes are not Cortex's, and no hook is told their ids."""

import contextlib
import os
import time

import psutil

from cortex.config.zones import inside

_OURS = ("hook --agent", "import cortex")  # in the command line of a hook, or of a helper of Cortex's
_TICK = 0.02  # seconds to which the kernel rounds a start time

caller = os.getpid()  # the hook server sets it to the hook that it is answering


def start_times(root: str, earliest: float) -> list[float]:
    """When the processes in the workspace that are younger than that began, but for Cortex's and the user's own."""
    # On Linux, start times count from a time of boot that is rounded to whole seconds.
    boot_clock = getattr(time, "CLOCK_BOOTTIME", None)
    error = time.time() - time.clock_gettime(boot_clock) - psutil.boot_time() if boot_clock else 0
    ours = {os.getpid(), caller}
    with contextlib.suppress(psutil.Error):
        ours.update(parent.pid for parent in psutil.Process(caller).parents())
    found = []
    for pid in set(psutil.pids()) - ours:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if earliest <= (started := process.create_time() + error + _TICK) and inside(process.cwd(), root):
                line = " ".join(process.cmdline())
                if not any(word in line for word in _OURS) and not _is_typed(process, earliest - error):
                    found.append(started)
    return found


def _is_typed(process: psutil.Process, before: float) -> bool:
    """Whether it runs in another terminal that was open before that time, as the user's editor does."""
    if not process.terminal() or (leader := os.getsid(process.pid)) == os.getsid(caller):
        return False
    return bool(psutil.Process(leader).create_time() < before)
