"""Locks between the processes that share a project. They use `flock`, so the kernel frees one when its holder dies."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator

_POLL_SECONDS = 0.003


class FileLock:
    """A lock with a name, kept as a file in `directory/locks`. Each `held` block excludes other threads too."""

    def __init__(self, directory: str, name: str) -> None:
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:24]
        self.path = os.path.join(directory, "locks", digest)

    @contextlib.contextmanager
    def held(self, give_up: Callable[[], bool] | None = None, *, shared: bool = False) -> Iterator[bool]:
        """Hold the lock for a block. Yields False if `give_up` returned True before the lock was free."""
        try:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with locking(descriptor, give_up, shared=shared) as taken:
                yield taken
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def locking(descriptor: int, give_up: Callable[[], bool] | None = None, *, shared: bool = False) -> Iterator[bool]:
    """Like `FileLock.held`, for an open file or directory. Without `give_up` it waits for as long as it takes."""
    try:
        if give_up is None:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            taken = True
        else:
            while not (taken := try_lock(descriptor, shared=shared)) and not give_up():
                time.sleep(_POLL_SECONDS)
        yield taken
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough, since a forked child may share the descriptor


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Take the lock if it is free, and return whether it was. It is then held until the descriptor is closed."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: str) -> bool:
    """Whether anyone holds an exclusive lock on a file, which shows that its holder is alive. Raises OSError."""
    with open(path, "rb") as file:
        return not try_lock(file.fileno(), shared=True)
