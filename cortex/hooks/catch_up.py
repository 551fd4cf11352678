"""Finish a snapshot for which a hook had no time, in a process that outlives the hook.

Only the first snapshot of a large tree, or the one after a command that wrote a great deal, takes that long. This one
is never the baseline of a command that has begun. It spares later scans the reading of every file, and it records the
changes of commands that have ended.
"""

import contextlib
import os
import subprocess
import sys

from cortex.hooks import error_log
from cortex.hooks.checkpoints import Checkpoints
from cortex.hooks.resources import ProjectResources
from cortex.policy.engine import PolicyEngine
from cortex.store.database import Database
from cortex.util.locks import FileLock


def start(root: str) -> None:
    from cortex.sandbox.interpreters import module_command

    null = subprocess.DEVNULL  # a harness waits until the hook's pipes are closed
    command = module_command(__name__, root)
    subprocess.Popen(command, cwd="/", stdin=null, stdout=null, stderr=null, start_new_session=True)


def main() -> None:
    with (
        error_log.log_errors("cortex", "the snapshot was not finished"),
        contextlib.closing(PolicyEngine(sys.argv[1])) as engine,
        contextlib.closing(Database(engine.root)) as database,
        FileLock(database.directory, "catch-up process").held(lambda: True) as is_first,
    ):
        if is_first:
            os.nice(5)
            checkpoints = Checkpoints(ProjectResources(engine.root, is_kept=False).history(database, engine))
            with checkpoints.scan_lock.held():
                checkpoints.scan()
            checkpoints.settle()
