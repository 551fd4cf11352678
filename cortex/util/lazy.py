"""psutil, imported at its first use. It is slow to import, and a turn that makes no call does not need it."""

from typing import TYPE_CHECKING

__all__ = ["psutil"]


class _LazyPsutil:
    """`importlib.util.LazyLoader` is not thread-safe in every Python that we support."""

    def __getattr__(self, name: str) -> object:
        import psutil

        return getattr(psutil, name)


if TYPE_CHECKING:
    import psutil
else:
    psutil = _LazyPsutil()
