"""Make what a worker cannot do fail with advice to use `sh`, and not with the kernel's bare "not permitted"."""

import _socket
import importlib.machinery
import os
import socket
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from cortex_prompts import render

_PROCESS_CALLS = ("fork", "forkpty", "execv", "execve", "posix_spawn", "posix_spawnp")
_OTHER_CALLS = ("mknod", "chroot", "openpty")
_LOOKUPS = ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo")
# The standard library does without these where they are missing.
_ABSENT = ("pidfd_open", "listxattr", "getxattr", "setxattr", "removexattr", "chflags", "lchflags", "lchmod")


def refuse(what: str) -> NoReturn:
    """Raise the PermissionError that says "A program cannot <what>"."""
    raise PermissionError(render("sdk.cannot", what=what))


def replacements() -> dict[Any, Callable[..., Any]]:
    """Each blocked function, with the one that raises in its place."""
    return {
        **{getattr(os, name): _refusing(render("sdk.fork")) for name in _PROCESS_CALLS if hasattr(os, name)},
        **{getattr(os, name): _refusing(f"call os.{name}") for name in _OTHER_CALLS if hasattr(os, name)},
        **{getattr(_socket, name): _refusing(render("sdk.network")) for name in _LOOKUPS},
    }


def install() -> None:
    """Block what a swap of functions cannot: new sockets, and parts of modules that are imported later."""
    for name in _ABSENT:
        vars(os).pop(name, None)
    wrap_descriptor = socket.socket.__init__

    def make_socket(self: socket.socket, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None) -> None:
        if fileno is None:
            refuse(render("sdk.network"))
        wrap_descriptor(self, family, type, proto, fileno)

    socket.socket.__init__ = make_socket  # type: ignore[method-assign]
    sys.meta_path.insert(0, OnImport())


def is_in_memory(database: Any) -> bool:
    """Whether this argument of `sqlite3.connect` names no file."""
    name = os.fsdecode(database)
    return name in (":memory:", "") or (name.startswith("file:") and (":memory:" in name or "mode=memory" in name))


def _refusing(what: str) -> Callable[..., Any]:
    return lambda *_, **__: refuse(what)


def _adapt_sqlite(module: Any) -> None:
    real_connect = module.connect

    def connect(database: Any, *arguments: Any, **options: Any) -> Any:
        if not is_in_memory(database):
            refuse(render("sdk.sqlite"))
        connection = real_connect(database, *arguments, **options)
        connection.execute("PRAGMA temp_store = MEMORY")
        # ATTACH and VACUUM INTO would open a file without asking the host.
        connection.set_authorizer(
            lambda action, name, *_: int(action == module.SQLITE_ATTACH and (name is None or not is_in_memory(name)))
        )
        return connection

    module.connect = connect


def _adapt_multiprocessing(module: Any) -> None:
    module.SemLock.__init__ = _refusing(render("sdk.fork"))


def _adapt_interpreters(module: Any) -> None:
    module.create = _refusing(render("sdk.interpreters"))


def _adapt_interpreter_pool(module: Any) -> None:
    module.InterpreterPoolExecutor.__init__ = _refusing(render("sdk.interpreters"))


class OnImport:
    """An import hook that patches modules as they load, because they are too heavy to preload in the zygote."""

    adapters = (
        ("sqlite3.dbapi2", _adapt_sqlite),
        ("multiprocessing.synchronize", _adapt_multiprocessing),
        ("concurrent.interpreters", _adapt_interpreters),
        ("concurrent.futures.interpreter", _adapt_interpreter_pool),
    )

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        adapt = dict(self.adapters).get(name)
        spec: Any = adapt and importlib.machinery.PathFinder.find_spec(name, path)
        if adapt and spec:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                adapt(module)

            spec.loader.exec_module = load_and_adapt
        return spec
