"""Helpers for the tests of the command line and of the MCP server."""

import contextlib
import os
import pty
import select
import subprocess
import sys

import psutil

from support import CORTEX, eventually

# These settings make a harmless command, `touch`, need approval.
ASK_SETTINGS = {"cortex.toml": 'reflexes.ask = ["touch *"]'}
# A program that changes a file and then waits in a command, for tests that interrupt a turn.
SLEEPER = "write('before.txt', 'x'); sh('echo $$ > pid; exec sleep 600')"

# Makes standard error the controlling terminal, and then runs the command in its arguments.
_TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(2, termios.TIOCSCTTY); os.execvp(sys.argv[1], sys.argv[1:])"
)


def sleeper(root):
    """Waits for the command that SLEEPER starts, and returns its process."""
    return psutil.Process(int(eventually(lambda: (root / "pid").exists() and (root / "pid").read_text())))


# `cortex`, with a scan that goes on after 150 files only when the file `seen` exists.
_SLOW_TO_SCAN = """
import os, sys, time
from cortex.cli import dispatch
from cortex.history.scanner import Scanner

def read_entries(self, *arguments, read=Scanner._read_entries):
    found = read(self, *arguments)
    while self.saved >= 150 and not os.path.exists("seen"):
        time.sleep(0.01)
    return found

Scanner._read_entries = read_entries
sys.exit(dispatch(sys.argv[1:]))
"""
SLOW_TO_SCAN = [sys.executable, "-c", _SLOW_TO_SCAN]


class Terminal:
    """A person's view of a command: it runs in the foreground of a real pseudo-terminal."""

    def __init__(self, process, device):
        self.process = process
        self.screen = ""
        self._device = device
        self._seen = 0

    def expect(self, text):
        """Waits until `text` appears, after whatever was last expected."""
        while (found := self.screen.find(text, self._seen)) < 0:
            assert self._read(), f"{text!r} never appeared:\n{self.screen}"
        self._seen = found + len(text)

    def type(self, keys):
        os.write(self._device, keys.encode())

    def finish(self):
        """Reads the rest of the output, and returns the exit code."""
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        assert select.select([self._device], [], [], 60)[0], f"the command hangs:\n{self.screen}"
        try:
            data = os.read(self._device, 1 << 16)
        except OSError:
            return False
        self.screen += data.decode(errors="replace")
        return bool(data)


@contextlib.contextmanager
def at_terminal(directory, *arguments, command=CORTEX, **streams):
    """Starts `cortex` with these arguments at a new pseudo-terminal. `streams` redirects stdin, stdout or stderr."""
    device, far_end = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-I", "-c", _TAKE_TERMINAL, *command, *arguments],
        cwd=directory,
        start_new_session=True,
        **{"stdin": far_end, "stdout": far_end, "stderr": far_end} | streams,
    )
    os.close(far_end)
    with process:
        try:
            yield Terminal(process, device)
        finally:
            process.kill()
            os.close(device)
