"""The stdio transport to an MCP server, which yields the client's pair of message streams.

The official stdio transport is not used, because the server must run under Cortex's supervisor, which ends it even
if the host process is killed.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from typing import Any, BinaryIO

import anyio
import mcp_types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from cortex.config.settings import Server
from cortex.sandbox.backends import UNCONFINED
from cortex.sandbox.supervisor import Supervisor

MAX_MESSAGE_BYTES = 256 << 20


@contextlib.asynccontextmanager
async def over_stdio(server: Server, supervisor: Supervisor, root: str, stderr: BinaryIO) -> AsyncIterator[Any]:
    """Start the server, unconfined, with one socket as its standard input and output. It is stopped on exit."""
    variables = get_default_environment() | server.env
    env = {os.fsencode(name): os.fsencode(text) for name, text in variables.items()}
    argv = [os.path.expanduser(server.command), *server.args]
    cwd = os.path.join(root, os.path.expanduser(server.cwd))
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            child = supervisor.start(UNCONFINED, argv, cwd, env, [theirs.fileno(), theirs.fileno(), stderr.fileno()])
        try:
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
            arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
            outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](0)
            with contextlib.closing(writer), arrived, incoming, outgoing, to_send:
                async with anyio.create_task_group() as group:
                    group.start_soon(_read_messages, reader, arrived)
                    group.start_soon(_write_messages, writer, to_send)
                    yield incoming, outgoing
                    group.cancel_scope.cancel()
                    with contextlib.suppress(OSError):
                        ours.shutdown(socket.SHUT_WR)
                    child.wait(0.5)  # give the server a moment to exit by itself
        finally:
            child.stop()


async def _read_messages(reader: asyncio.StreamReader, arrived: Any) -> None:
    with arrived, contextlib.suppress(ConnectionError, ValueError, anyio.BrokenResourceError):
        while line := await reader.readline():
            with contextlib.suppress(ValueError):  # skip lines that are not JSON-RPC, such as a banner
                message = mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                await arrived.send(SessionMessage(message))


async def _write_messages(writer: asyncio.StreamWriter, to_send: Any) -> None:
    with contextlib.suppress(ConnectionError):
        async for sent in to_send:
            writer.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
