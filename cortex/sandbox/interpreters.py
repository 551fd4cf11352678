"""Start one of our own modules in a new interpreter. It imports little, since `cortex run` starts the zygote first."""

import contextlib
import os
import resource
import socket
import subprocess
import sys
from importlib.util import find_spec

from cortex.util import log

# All that the supervisor and the zygote get of the host's environment. The time zone is here because Python reads it
# as it starts, and not every build has `time.tzset` to read it again. The fourth is `kernel.ABI_LIMIT`.
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "TZ", "TZDIR", "CORTEX_LANDLOCK_ABI", log.VARIABLE)
_PACKAGES = ("cortex", "cortex_sdk", "cortex_prompts", "msgspec", "bracex")
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def start_module(
    module: str,
    channel: socket.socket,
    *arguments: str,
    stdin: int = subprocess.DEVNULL,
    stderr: int | None = None,
    with_gc: bool = True,
) -> subprocess.Popen[bytes]:
    """Start the `main()` of one of our modules, with the channel's number as its first argument.

    The process has a session of its own, and neither the workspace as its directory nor the user's variables.
    """
    return subprocess.Popen(
        module_command(module, str(channel.fileno()), *arguments, with_gc=with_gc),
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        pass_fds=[channel.fileno()],
        cwd="/",
        env=inherited_variables(),
        start_new_session=True,
    )


def start_connected(
    module: str, *arguments: str, stderr: int | None = None
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """`start_module` with a new channel, and with garbage collection off. Returns the process and our end."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            return start_module(module, theirs, *arguments, stderr=stderr, with_gc=False), ours
        except BaseException:
            ours.close()
            raise


def inherited_variables() -> dict[bytes, bytes]:
    """What a process that runs one of our own modules gets of the host's environment."""
    return {name: os.environb[name] for name in map(os.fsencode, _INHERITED_VARIABLES) if name in os.environb}


def inheritance() -> object:
    """What a process that is started now gets from this one. While it is equal, an earlier process will do as well."""
    limits = tuple(map(resource.getrlimit, _LIMITS))
    return tuple(inherited_variables().items()), os.geteuid(), os.getegid(), tuple(os.getgroups()), _umask(), limits


def module_command(module: str, *arguments: str, with_gc: bool = True) -> list[str]:
    """The command line that runs a module's `main()`. Without -I, a directory of the user's could shadow ours."""
    # -I also hides a user-site or PYTHONPATH install, so the locations of our own imports are passed on.
    specs = filter(None, map(find_spec, _PACKAGES))
    paths = dict.fromkeys(os.path.dirname(path) for spec in specs for path in spec.submodule_search_locations or ())
    code = f"import sys; sys.path += [p for p in {list(paths)!r} if p not in sys.path]; import {module} as m; m.main()"
    return [
        sys.executable,
        "-I",
        "-X",
        "utf8",
        "-c",
        code if with_gc else f"import gc; gc.disable(); {code}",
        *arguments,
    ]


def _umask() -> int:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/status", "rb") as file:
        return int(file.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    os.umask(mask := os.umask(0o077))  # other threads get the stricter one for a moment
    return mask
