"""The Linux back end: Landlock and seccomp, which a launcher applies to itself and its commands inherit.

Landlock limits writes and signals, and leaves reading alone. A seccomp filter turns the network off. Read-only mounts
protect directories that lie inside writable ones. On Landlock ABI 1, `rename_broker` makes renames work.
"""

import contextlib
import os

from cortex.sandbox.backends import Backend, Guarantees, Profile
from cortex_sdk import kernel

# Every command may write to these.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts")
# What root needs for work in a directory that another user owns: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID,
# SETUID and NET_BIND_SERVICE.
_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 10)
# Flags of unshare(2) and mount(2).
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev, noexec: a remount must repeat them


class Landlock:
    """Its properties follow the kernel's Landlock version (its ABI), which tests lower while the process runs."""

    name = "landlock"

    @property
    def description(self) -> str:
        return f"Landlock (ABI {kernel.landlock_version()}) and seccomp"

    @property
    def guarantees(self) -> Guarantees:
        abi = kernel.landlock_version()
        return Guarantees(writes=abi >= 1, truncation=abi >= 3, network=abi >= 1, signals=abi >= 6)

    @property
    def unavailable(self) -> str:
        return "" if kernel.landlock_version() else "this system has no Landlock"

    @property
    def renames_may_fail(self) -> bool:
        return kernel.landlock_version() == 1

    def wrap(self, profile: Profile, argv: list[bytes]) -> list[bytes]:
        return argv

    def enter(self, profile: Profile) -> list[str]:
        return _confine(profile)

    def worker_setup(self) -> str:
        return "cortex_sdk.worker.confinement"


BACKEND: Backend = Landlock()


def _confine(profile: Profile) -> list[str]:
    """Apply the profile to this process.

    Returns the protected directories that stay writable, because this system offers no private mounts.
    """
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope
    from landlockpy.flags import fs_for_abi, scope_for_abi

    from cortex_sdk.kernel import seccomp

    abi = kernel.landlock_version()
    exposed = _mount_read_only(
        [directory for directory in profile.protected if _below_any(directory, profile.writable)]
    )
    if not profile.writable:
        # Landlock cannot refuse a change of a file's mode, owner or times. A read-only mount can.
        _mount_read_only(list(filter(os.path.isdir, profile.protected)))
    reading = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX
    writing = AccessFS(sum(right for right in fs_for_abi(abi) if not right & reading))
    if not profile.writable:
        # To check this right, Landlock walks up the path of every opened file, which slows a search by a tenth.
        # The seccomp filter below refuses truncation instead.
        writing &= ~AccessFS.TRUNCATE
    on_files = writing & (AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
    scope = Scope.SIGNAL if profile.network else Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    with Ruleset(handled_fs=writing, handled_net=AccessNet.NONE, scoped=scope & scope_for_abi(abi)) as ruleset:
        for path in (*profile.writable, *_DEVICES):
            is_directory = os.path.isdir(path) and path not in _DEVICES
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                ruleset.allow_path(
                    path, writing & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK) if is_directory else on_files
                )
        kernel.keep_capabilities(_CAPABILITIES)
        if profile.writable and not ruleset.handled_fs & AccessFS.REFER:
            from cortex.sandbox.backends.rename_broker import RenameBroker

            broker = RenameBroker(profile)
            ruleset.restrict()
            broker.take_over()
        else:
            ruleset.restrict()
    if not profile.writable:
        seccomp.install(seccomp.truncation_filter())
    if not profile.network:
        seccomp.install(seccomp.offline_filter())
    return exposed


def _below_any(path: str, directories: tuple[str, ...]) -> bool:
    return os.path.isdir(path) and any(os.path.commonpath((path, directory)) == directory for directory in directories)


def _mount_read_only(directories: list[str]) -> list[str]:
    """Mount the directories read-only in a private mount namespace. Returns them all if that fails.

    Landlock rules can only grant access, so they cannot protect a directory inside a writable one.
    """
    if not directories:
        return []
    try:
        if kernel.libc.unshare(_NEW_MOUNTS) < 0:
            _enter_user_namespace()
        _mount(None, "/", _RECURSIVE | _SLAVE)
        for directory in directories:
            _mount(directory, directory, _BIND | _RECURSIVE)
            _mount(None, directory, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(directory).f_flag & _LOCKED_FLAGS)
    except OSError:
        return directories
    return []


def _enter_user_namespace() -> None:
    """Gain the right to mount without being root.

    Some systems let a process enter a user namespace and then refuse it everything there. There is no way back, so a
    child process tries first.
    """
    if (child := os.fork()) == 0:
        try:
            _unshare_as_same_user()
            _mount(None, "/", _RECURSIVE | _SLAVE)
        except OSError:
            os._exit(1)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        raise PermissionError("no user namespaces")
    _unshare_as_same_user()


def _unshare_as_same_user() -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.checked(kernel.libc.unshare(_NEW_USERS | _NEW_MOUNTS))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _mount(source: str | None, target: str, flags: int) -> None:
    kernel.checked(kernel.libc.mount(source and os.fsencode(source), os.fsencode(target), None, flags, None))
