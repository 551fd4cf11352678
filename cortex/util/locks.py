"""Locks between the processes that share a project. The kernel frees one when its holder dies."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator


class FileLock:
    def __init__(self, directory: str, name: str) -> None:
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:24]
        self.path = os.path.join(directory, "locks", digest)

    @contextlib.contextmanager
    def held(self, give_up: Callable[[], bool], *, shared: bool = False) -> Iterator[bool]:
        """Yields whether the lock was taken before `give_up` said so."""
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
def locking(descriptor: int, give_up: Callable[[], bool], *, shared: bool = False) -> Iterator[bool]:
    try:
        while not (taken := _try(descriptor, shared)) and not give_up():
            time.sleep(0.003)
        yield taken
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may share the descriptor


def _try(descriptor: int, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
