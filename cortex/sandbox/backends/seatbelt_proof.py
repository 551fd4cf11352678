"""Prove that the Seatbelt back end confines on this machine, by letting real processes try what it must refuse.

A session and the doctor call `renew`, which runs the proof once in each process. A hook has no time for that, so it
takes the outcome that was recorded last, unless the system, Python, nono-py or Cortex has changed since.
`seatbelt_attempts` has the attempts, and is apart because this module is all that a hook should import.
"""

import contextlib
import json
import os
import sys
import threading
from importlib.util import find_spec
from typing import NamedTuple

from cortex.config.directories import data_directory
from cortex.sandbox.backends import Guarantees
from cortex.util import files

_RECORD = "seatbelt-proof.json"


class Outcome(NamedTuple):
    guarantees: Guarantees
    failure: str = ""  # why the back end cannot be used, as part of a sentence


_lock = threading.RLock()
_proven: Outcome | None = None  # by this process


def outcome() -> Outcome:
    """What this process has proven, or else what is on record. Without either, the proof runs."""
    return _proven or _recorded() or renew()


def renew() -> Outcome:
    """Run the proof and record its outcome, unless this process has done so."""
    global _proven
    with _lock:
        if _proven is None:
            _proven = _prove()
            record = {"for": _installation(), "guarantees": _proven.guarantees._asdict(), "failure": _proven.failure}
            with contextlib.suppress(OSError):  # hooks then run the proof themselves
                os.makedirs(data_directory(), mode=0o700, exist_ok=True)
                files.write_atomic(os.path.join(data_directory(), _RECORD), json.dumps(record).encode())
        return _proven


def _prove() -> Outcome:
    if not find_spec("nono_py"):
        from cortex.config.installation import install_command

        command = install_command(extra="macos")
        return Outcome(Guarantees(), f"the sandbox for macOS is not installed; `{command}` installs it")
    from cortex.sandbox.backends import seatbelt_attempts

    try:
        return Outcome(seatbelt_attempts.run())
    except OSError as error:
        return Outcome(Guarantees(), f"the sandbox for macOS failed its test at start: {error}")


def _recorded() -> Outcome | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):  # it is missing or damaged
        record = json.loads(files.peek(os.path.join(data_directory(), _RECORD)))
        if record["for"] == _installation():
            return Outcome(Guarantees(**record["guarantees"]), record["failure"])
    return None


def _installation() -> str:
    """A text that changes with anything that the outcome depends on."""
    nono = find_spec("nono_py")
    paths = (sys.executable, (nono and nono.origin) or "", os.path.join(os.path.dirname(__file__), "seatbelt.py"))
    changed = [os.stat(path).st_ctime_ns if os.path.exists(path) else None for path in paths]
    return repr((os.uname().version, sys.prefix, changed))
