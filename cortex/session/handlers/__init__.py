"""The host process's answer to each call of the SDK.

A call is a message class in `cortex_sdk.wire`, and its handler is the function here with `@handles(that class)`. The
handler turns the call into an `Operation`, passes it through `turn.gate`, and performs it with `cortex.effects`. A call
that only manages what was already allowed, such as waiting for a process or stopping a job, is not judged again.

Importing a module registers its handlers, so each one must be listed below. They are loaded at a process's first call.
"""

from importlib import import_module

_MODULES = (
    *("commands", "data", "fetching", "files", "learning", "open_files", "patch", "references", "search", "state"),
    *("structural", "symbols", "tools", "view"),
)


def load() -> None:
    for name in _MODULES:
        import_module(f"{__name__}.{name}")
    import_module("psutil")  # now, so that the limits on a first command do not wait for it
    # Cortex may be installed inside the workspace, and the turn that deletes it must still be rolled back.
    for name in ("undo.undo", "review.review"):
        import_module(f"cortex.history.{name}")
