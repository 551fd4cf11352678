"""The Linux back end: what this machine can guarantee. `launcher_setup` applies it, and its commands inherit that.

| Mechanism | Limits |
|---|---|
| Landlock | Writes, signals and unix sockets |
| seccomp | The network where it is off. It also hands changes of metadata to the `broker` |
| `mounts` | Hidden and frozen files, and Cortex's own directories inside writable ones |
| `namespaces` | The network of the strict level |
"""

import os
import threading
from functools import cache

from cortex.sandbox.backends import Backend, Entered, Guarantees, Profile
from cortex_sdk import kernel

SOCKETS_ABI = 9  # the first that can tell one unix socket from another
_GET_SECCOMP = 21


class Landlock:
    """Its properties follow the kernel's Landlock version (its ABI), which tests lower while the process runs."""

    name = "landlock"
    updates_mounts = True

    @property
    def description(self) -> str:
        return f"Landlock (ABI {kernel.landlock_version()}) and seccomp"

    @property
    def guarantees(self) -> Guarantees:
        abi = kernel.landlock_version()
        metadata = abi >= 1 and not why_no_broker()
        return Guarantees(writes=abi >= 1, truncation=abi >= 3, metadata=metadata, network=abi >= 1, signals=abi >= 6)

    @property
    def unavailable(self) -> str:
        return "" if kernel.landlock_version() else "this system has no Landlock"

    @property
    def why_no_hiding(self) -> str:
        return _why_no_namespaces("mounts")

    @property
    def why_not_strict(self) -> str:
        if (abi := kernel.landlock_version()) < 3:
            return f"Landlock ABI {abi} lets a command empty any file; Linux 6.2 or later is needed"
        return why_no_broker() or _why_no_namespaces("network")

    @property
    def why_no_socket_list(self) -> str:
        if (abi := kernel.landlock_version()) >= SOCKETS_ABI:
            return ""
        return f"Landlock ABI {abi} can only close all unix sockets; ABI {SOCKETS_ABI} is needed to leave some open"

    @property
    def renames_may_fail(self) -> bool:
        return kernel.landlock_version() == 1

    def wrap(self, profile: Profile, argv: list[bytes]) -> list[bytes]:
        return argv

    def enter(self, profile: Profile) -> Entered:
        from cortex.sandbox.backends import launcher_setup

        return launcher_setup.confine(profile)

    def worker_setup(self) -> str:
        return "cortex_sdk.worker.confinement"


BACKEND: Backend = Landlock()


@cache
def why_no_broker() -> str:
    """Why a launcher could not intercept its commands' system calls and read their arguments, or an empty string."""
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return "/proc is not mounted for this process"
    if os.path.exists(yama := "/proc/sys/kernel/yama/ptrace_scope"):
        with open(yama) as file:
            if (scope := int(file.read())) >= 2:
                return f"kernel.yama.ptrace_scope is {scope}"
    if kernel.libc.prctl(_GET_SECCOMP) and not _can_listen():
        return "a container or an outer sandbox already intercepts system calls"
    return ""


def _can_listen() -> bool:
    """A process can have only one seccomp listener. A thread tries, since its filter ends with it."""
    from cortex_sdk.kernel import seccomp

    worked = []

    def attempt() -> None:
        try:
            kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
            os.close(seccomp.install(seccomp.broker_filter(("fchmod",)), listen=True))
        except OSError:
            return
        worked.append(True)

    (thread := threading.Thread(target=attempt)).start()
    thread.join()
    return bool(worked)


@cache
def _why_no_namespaces(kind: str) -> str:
    """Only trying tells, and that takes a process."""
    import subprocess

    from cortex.sandbox.interpreters import inherited_variables, module_command

    command = module_command("cortex.sandbox.backends.namespaces", kind)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=inherited_variables(), cwd="/")
    return done.stderr.decode(errors="replace").strip() or "namespaces are unavailable" if done.returncode else ""
