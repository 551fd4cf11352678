"""Start the server, and leave nothing behind when it ends."""

import asyncio
import contextlib
import os
import signal

from cortex.server.hook_socket import serving_hooks
from cortex.server.turns import Turns


def serve(root: str, session_id: str | None, is_named: bool) -> None:
    with contextlib.ExitStack() as opened:
        turns = opened.enter_context(contextlib.closing(Turns(root, session_id, is_named)))
        turns.warm_up()  # the workers start while the SDK is imported
        opened.enter_context(serving_hooks(root))
        asyncio.run(_serve(turns, opened))


async def _serve(turns: Turns, opened: contextlib.ExitStack) -> None:
    from cortex.server.protocol import serve_stdio

    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving = asyncio.create_task(serve_stdio(turns))
    await asyncio.wait([serving, asyncio.create_task(signalled.wait())], return_when=asyncio.FIRST_COMPLETED)
    await turns.cancel_all()
    if not serving.done():
        # The SDK reads standard input in a thread that nothing can interrupt, and a normal exit would wait for it.
        opened.close()
        os._exit(0)
    serving.result()
