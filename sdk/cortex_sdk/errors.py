"""`Denied`, and how an exception crosses from the host to a program: as plain data, which the worker raises again."""

import builtins
import errno
from typing import Any


class Denied(PermissionError):
    """A rule, the confinement or the user refused an operation. It is a PermissionError.

    `rule` is the id of the rule, and `reason` says why it refused. The message often names another way.

    Example:
        try:
            read(".env")
        except Denied as refusal:
            print(refusal.rule, refusal.reason)
    """

    def __init__(self, message: str = "", rule: str = "", reason: str = "") -> None:
        super().__init__(errno.EACCES, message)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return self.strerror or ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Denied, (self.strerror, self.rule, self.reason)


Denied.__module__ = "builtins"  # where programs find it, and so that a traceback shows the bare name


def is_clean_exit(error: BaseException) -> bool:
    """Whether it is `sys.exit()` or `sys.exit(0)`, which ends a program successfully."""
    return isinstance(error, SystemExit) and error.code in (0, None)


def flatten(error: Exception) -> tuple[Any, ...]:
    """The exception as a class name and arguments, for `rebuild`. Other classes become their built-in base."""
    try:
        return _flattened(error)
    except Exception:  # its `__str__` failed, and the program still needs a reply
        return "RuntimeError", type(error).__name__


def _flattened(error: Exception) -> tuple[Any, ...]:
    if isinstance(error, Denied):
        return "Denied", error.strerror, error.rule, error.reason
    if isinstance(error, OSError) and error.errno:
        return "OSError", *map(_plain, (error.errno, error.strerror, error.filename))
    plain = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins" and "Unicode" not in kind.__name__)
    name = next(plain).__name__
    if name in ("Exception", "BaseException", "ExceptionGroup"):
        return "RuntimeError", f"{type(error).__name__}: {error}"
    return name, str(error.args[0] if name == "KeyError" and error.args else error)


def _plain(part: object) -> object:
    """An application's own exception may hold any object, and only plain values can be sent."""
    if isinstance(part, int):
        return int(part)
    return part if part is None or type(part) is bytes else str(part)


def rebuild(name: str, *arguments: Any) -> Exception:
    """The exception that `flatten` described."""
    kind: type[Exception] = Denied if name == "Denied" else getattr(builtins, name)
    return kind(*arguments)
