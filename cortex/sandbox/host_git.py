"""Run git where no sandbox is at hand: for the scanner in a hook, and for a verdict on a harness's rules.

A confined command may have written the repository's configuration. So callers ask only for `config --list` and
`ls-files`. Those can start a program in two ways: the file system monitor, which the caller turns off, and the fetch of
a missing object in a partial clone, which is turned off here.
"""

import os
from collections.abc import Sequence

from cortex.config.zones import inside
from cortex.sandbox.captured import Captured

_SECONDS = 3  # git waits for ever if its configuration includes a pipe
_NO_PROGRAMS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}


def run_git(root: str, argv: Sequence[str], cwd: str, max_bytes: int) -> Captured:
    """Raises FileNotFoundError if there is no git outside `root`, and InterruptedError if it does not finish."""
    import subprocess  # most scans ask git nothing

    directories = [one for one in os.get_exec_path() if os.path.isabs(one) and not inside(os.path.realpath(one), root)]
    env = os.environ | _NO_PROGRAMS | {"PATH": os.pathsep.join(directories) or os.defpath}
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise InterruptedError("git did not finish") from None
    return Captured(done.stdout[:max_bytes], done.stderr, done.returncode, len(done.stdout) > max_bytes)
