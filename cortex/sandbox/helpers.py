"""Start one of our own helper processes."""

import os
import socket
import subprocess
import sys

from cortex_sdk.kernel import ABI_LIMIT

# Python reads the time zone as it starts, and not every build has `time.tzset` to read it again.
_VARIABLES = ("LD_LIBRARY_PATH", "TZ", "TZDIR", ABI_LIMIT)


def start_helper(
    module: str, channel: socket.socket, *, stdin: int, stderr: int | None = None
) -> subprocess.Popen[bytes]:
    """In a session of its own, away from the workspace and the user's variables. Its argument is the channel."""
    return subprocess.Popen(
        _helper_command(module, str(channel.fileno())),
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        pass_fds=[channel.fileno()],
        cwd="/",
        env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        start_new_session=True,
    )


def _helper_command(module: str, *arguments: str) -> list[str]:
    """Run one of our modules with -I, since a directory of the same name in the user's repository would shadow it."""
    # -I also hides a user-site or PYTHONPATH install, so the places of our own imports are passed on.
    needed = ("cortex", "cortex_sdk", "cortex_prompts", "msgspec")
    places = dict.fromkeys(os.path.dirname(__import__(name).__path__[0]) for name in needed)
    code = f"import sys; sys.path += [p for p in {list(places)!r} if p not in sys.path]; import {module} as m; m.main()"
    return [sys.executable, "-I", "-X", "utf8", "-c", code, *arguments]
