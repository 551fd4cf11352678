"""Start the zygote before `cortex run` imports the rest, so that the two load on two cores.

It is a new interpreter all the same. A fork of this process would have the user's secret variables in its memory.
"""

import contextlib
import gc
from collections.abc import Iterator

from cortex.sandbox import zygote

# What `worker_setup` of Linux's back end returns. If a session needs another, it starts its own zygote.
_USUAL_SETUP = "cortex_sdk.worker.confinement"


@contextlib.contextmanager
def zygote_started() -> Iterator[None]:
    """It also turns garbage collection off for the imports. `cortex run` turns it on before the turn."""
    gc.disable()
    early = zygote.join(_USUAL_SETUP)
    try:
        with contextlib.suppress(OSError):  # the turn tries again, and reports it
            early.start()
        yield
    finally:
        gc.enable()
        zygote.leave(early)
