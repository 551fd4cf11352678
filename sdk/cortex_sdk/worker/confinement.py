"""The kernel's hold on a worker: it may load the standard library and look at names, and nothing else."""

import contextlib
import os
import sys
from collections.abc import Callable

from cortex_sdk import kernel
from cortex_sdk.kernel import seccomp
from cortex_sdk.worker.files import LIBRARY

_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/etc/ld.so.cache"),
    # The Pythons of Nix, Guix and Homebrew load libraries such as OpenSSL from other packages.
    *("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew/Cellar"),
    *("/usr/share/zoneinfo", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"),
    "/sys/devices/system/cpu",
)


def prepare() -> Callable[[], None]:
    """Do the slow part once, in the zygote. Each worker then calls what this returns."""
    from landlockpy import AccessFS, Ruleset, Scope
    from landlockpy.flags import fs_for_abi, net_for_abi, scope_for_abi

    abi = kernel.landlock_version()
    scope = (Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) & scope_for_abi(abi)
    ruleset = Ruleset(handled_fs=fs_for_abi(abi), handled_net=net_for_abi(abi), scoped=scope)
    ruleset.allow_path("/", AccessFS.READ_DIR)
    own_libraries = [os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir)]
    for path in (*LIBRARY, *own_libraries, *_SYSTEM):
        with contextlib.suppress(OSError):
            ruleset.allow_path(path, AccessFS.READ_FILE)
    code = seccomp.worker_filter()
    kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
    # Root keeps only the right to see into other users' directories, which the host would open for it anyway.
    kernel.keep_capabilities((2,))

    def confine() -> None:
        kernel.restrict_self(ruleset.fileno())  # the library's own way touches 70 more pages, in every fork
        ruleset.close()
        seccomp.install(code)

    return confine
