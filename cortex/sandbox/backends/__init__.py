"""Sandbox back ends: the ways in which a system can confine workers and commands.

`select` chooses one for a project's settings. The rest of Cortex never asks which one it got. It reads the back end's
`guarantees`, and starts processes with a `Profile` that names it.

To add a back end, write a module in this package whose `BACKEND` implements `Backend`, and list it in `_PREFERRED`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from cortex.config.settings import Settings

_PREFERRED = ("landlock",)  # the first that is available is used


class Profile(NamedTuple):
    """What one command may do. It is plain data, which is sent to the supervisor process."""

    backend: str  # the name of the back end that enforces it
    writable: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()  # read-only even where they lie in a writable directory
    network: bool = False


UNCONFINED = Profile("unconfined")


class Guarantees(NamedTuple):
    """What a back end makes the kernel enforce for a command."""

    writes: bool = False  # it writes only where its profile allows
    network: bool = False  # it reaches no network unless its profile allows
    signals: bool = False  # it cannot signal processes outside the sandbox
    hidden_files: bool = False  # it cannot read files that are meant to be hidden from it
    metadata: bool = False  # it cannot change the mode, owner or times of a file that it cannot write


class Backend(Protocol):
    """Confinement is applied by wrapping a command line, by a process to itself, or both."""

    name: str  # its module in this package
    description: str  # for `cortex doctor`
    guarantees: Guarantees
    unavailable: str  # why this system cannot use it, or empty if it can
    renames_may_fail: bool  # a rename between directories can fail with EXDEV under it

    def wrap(self, profile: Profile, argv: list[bytes]) -> list[bytes]:
        """The command line that runs `argv` under the profile. Called in the host, for each command."""

    def enter(self, profile: Profile) -> list[str]:
        """Confine this process and all that it starts. Called once for each profile, in its launcher process.

        Returns the protected directories that stay writable. Raises OSError if the profile cannot be applied.
        """

    def worker_setup(self) -> str:
        """The module in `cortex_sdk` whose `prepare()` returns the function with which a worker confines itself."""


def select(settings: "Settings") -> Backend:
    """The best back end that the system offers and the settings allow. It may be `unconfined`."""
    candidates = _PREFERRED if settings.confinement == "on" else ()
    return next((backend for backend in map(named, candidates) if not backend.unavailable), named(UNCONFINED.backend))


def named(name: str) -> Backend:
    backend: Backend = import_module(f"{__name__}.{name}").BACKEND
    return backend


def why_unconfined(settings: "Settings") -> str:
    if settings.confinement == "off":
        return "confinement is set to off"
    return " and ".join(named(name).unavailable for name in _PREFERRED)
