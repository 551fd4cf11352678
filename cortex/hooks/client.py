"""Have the hook server answer a call. This is all that a hook then runs, so it imports only built-in modules.

`cortex mcp` listens on a socket that has no name, and is reached through that process's `/proc/PID/fd`. Linux opens
that directory only to the same user, and never to a process that Landlock confines more tightly than its owner.

    server  READY      it is free, and its code is what is installed
    client  a request  sent only now, so that a hook that has given up waiting is never also served
    server  WORKING    now and then, while a call takes long
    server  a reply

If the server closes the connection or falls silent at any point, the hook judges the call by itself.
"""

import _socket  # `socket` would import `enum` and more
import marshal
import os
import sys

from cortex.config.directories import data_directory

FORMAT = "1"  # of the addresses and the messages
READY, WORKING, REPLY = b"+", b".", b"="
READY_SECONDS = 0.25
SILENCE_SECONDS = 1.5
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "CURSOR_PROJECT_DIR", "GEMINI_PROJECT_DIR")

Output = tuple[int, bytes, bytes]  # a hook's exit code, standard output and standard error


def address_directory() -> str:
    """It has an empty file for each server, whose name is `FORMAT PROJECT PID DESCRIPTOR SOCKET`."""
    return os.path.join(data_directory(), "hook-servers")


def address(root: str, descriptor: int) -> str:
    """The name that leads the hooks in `root` to the socket's file, which this process has open."""
    return f"{FORMAT} {_directory_id(root)} {os.getpid()} {descriptor} {_socket_id(os.fstat(descriptor))}"


def socket_path(name: str) -> str:
    """Where an address leads, or an empty string if its server has gone. Raises PermissionError or ValueError."""
    _, _, pid, descriptor, socket_id = name.split()
    try:
        return path if _socket_id(os.stat(path := f"/proc/{pid}/fd/{descriptor}")) == socket_id else ""
    except FileNotFoundError:
        return ""


def find_servers() -> list[str]:
    """The addresses of the servers for this directory and those above it, the nearest first."""
    try:
        names = sorted(os.listdir(address_directory()))
        starts = [os.getcwd(), *filter(None, map(os.environ.get, _PROJECT_VARIABLES))] if names else []
        found = []
        for directory in dict.fromkeys(starts):
            while directory.strip("/"):
                prefix = f"{FORMAT} {_directory_id(directory)} "
                found += [name for name in names if name.startswith(prefix) and name not in found]
                directory = os.path.dirname(directory)
    except OSError:
        return []
    return found


def identity() -> list[str | int]:
    """What must be the same in a server for it to answer as this process would: the install, rights and view."""
    return [
        *(os.path.realpath(__file__), sys.prefix, sys.version, sys.getfilesystemencoding()),
        *(os.geteuid(), os.getegid(), *os.getgroups()),
        *(os.readlink(f"/proc/self/{name}") for name in ("ns/mnt", "ns/net", "root")),
    ]


def ask(servers: list[str], agent: str, event: str, payload: bytes) -> Output | None:
    """The answer of the first server that takes the call, or None."""
    for name in servers:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.settimeout(READY_SECONDS)
            connection.connect(socket_path(name))
            os.umask(umask := os.umask(0))
            request = marshal.dumps((identity(), os.getcwd(), dict(os.environb), umask, agent, event, payload))
            if connection.recv(1) == READY and (output := _exchange(connection, request)):
                return output
        except TimeoutError:
            break  # the harness would wait as long again for each further server
        except (OSError, ValueError, EOFError):
            pass
        finally:
            connection.close()
    return None


def receive_all(connection: _socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def _exchange(connection: _socket.socket, request: bytes) -> Output | None:
    connection.settimeout(SILENCE_SECONDS)
    connection.sendall(request)
    connection.shutdown(_socket.SHUT_WR)
    reply = receive_all(connection).partition(REPLY)[2]
    return marshal.loads(reply) if reply else None


def _directory_id(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_dev}:{status.st_ino}"


def _socket_id(status: os.stat_result) -> str:
    """Process ids and inode numbers are reused, but no later socket can be given this change time."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_ctime_ns}"
