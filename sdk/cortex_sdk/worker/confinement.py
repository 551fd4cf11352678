"""Confine a worker with Landlock and seccomp. It may then read the standard library, list directories and `stat` files.

The Landlock back end names this module in `worker_setup`. `unconfined` is its counterpart for other systems.
"""

import contextlib
import os
import sys
from collections.abc import Callable

from cortex_sdk import kernel
from cortex_sdk.kernel import seccomp
from cortex_sdk.worker.files import LIBRARY

# What the standard library reads as it works: shared libraries, time zones, user names and the number of processors.
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/etc/ld.so.cache"),
    # The Pythons of Nix, Guix and Homebrew load libraries such as OpenSSL from other packages.
    *("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew/Cellar"),
    *("/usr/share/zoneinfo", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"),
    "/sys/devices/system/cpu",
)


def prepare() -> Callable[[], None]:
    """Build the rules once, in the zygote. Returns the function with which each worker applies them."""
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
    # Root keeps only CAP_DAC_READ_SEARCH, to list other users' directories. The host would read them for it anyway.
    kernel.keep_capabilities((2,))

    def confine() -> None:
        kernel.restrict_self(ruleset.fileno())  # `ruleset.restrict()` would copy 70 more pages in every worker
        ruleset.close()
        seccomp.install(code)

    return confine
