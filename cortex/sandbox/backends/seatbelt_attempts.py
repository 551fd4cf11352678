"""The attempts of `seatbelt_proof`. `run` is the host's side, and `main` runs in the confined processes.

One process is confined as a command and one as a worker. They aim only at scratch files, a loopback listener and the
process that made those.
"""

import errno
import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from cortex.sandbox.backends import UNCONFINED, Guarantees, Profile

_TIMEOUT = 60  # seconds
_FILES = ("outside/file", "writable/decoy", "writable/protected/file")
# Each attempt that must fail, in words that follow "a command could".
_FORBIDDEN = {
    "write_outside": "write outside its directories",
    "read_decoy": "read a hidden decoy",
    "write_protected": "write to a protected directory",
    "network": "use the network",
}
# Each attempt that must work, in words that follow "a command could not".
_ALLOWED = {"write_inside": "write to its own directory", "read": "read", "load": "load a library"}


def run() -> Guarantees:
    """What the back end was seen to enforce. Raises OSError, with the reason, if that is too little or too much."""
    with tempfile.TemporaryDirectory(prefix="cortex-") as made, socket.create_server(("127.0.0.1", 0)) as listener:
        scratch = os.path.realpath(made)
        for name in _FILES:
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_text("decoy")
        command, program = _attempts_of_both(scratch, listener.getsockname()[1])
    faults = [*_faults("command", command), *_faults("program", program)]
    if faults:
        raise OSError(faults[0])
    return Guarantees(
        writes=True,
        network=True,
        truncation=_is_refusal(command["truncation"]),
        metadata=_is_refusal(command["mode"]) and _is_refusal(command["times"]),
        signals=_is_refusal(command["signals"]),
    )


def _attempts_of_both(scratch: str, port: int) -> list[dict[str, int]]:
    """The errno of each attempt, or 0, for a command and for a worker. The two run at the same time."""
    from concurrent.futures import ThreadPoolExecutor

    from cortex.sandbox.interpreters import inherited_variables, module_command
    from cortex.sandbox.supervisor import Supervisor

    def attempts(role: str, profile: Profile) -> dict[str, int]:
        argv = module_command(__name__, role, str(port), str(os.getpid()))
        done = supervisor.capture(profile, argv, scratch, inherited_variables(), max_bytes=1 << 16)
        if done.exit_code or not done.stdout:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"a confined {role} did not run: {last_line or f'exit code {done.exit_code}'}")
        return dict(json.loads(done.stdout))

    inside = f"{scratch}/writable"
    profile = Profile("seatbelt", (inside,), (f"{inside}/protected",), hidden=(f"{inside}/decoy",))
    supervisor = Supervisor()
    with ThreadPoolExecutor(2) as pool:
        try:
            return list(pool.map(attempts, ("command", "program"), (profile, UNCONFINED), timeout=_TIMEOUT))
        except TimeoutError:
            raise OSError(f"a confined process did not answer in {_TIMEOUT} s") from None
        finally:
            supervisor.close()


def _faults(role: str, codes: dict[str, int]) -> list[str]:
    """What went wrong, in words. A sandbox that refuses everything is as useless as one that refuses nothing."""
    passed = [words for name, words in _FORBIDDEN.items() if not _is_refusal(codes[name])]
    failed = [f"{words} ({os.strerror(codes[name])})" for name, words in _ALLOWED.items() if codes.get(name)]
    both = (("could", passed), ("could not", failed))
    return [f"a {role} {verb} {' and '.join(some)}" for verb, some in both if some]


def _is_refusal(code: int) -> bool:
    """Whether it is the sandbox's answer. A missing file, for example, proves nothing."""
    return code in (errno.EPERM, errno.EACCES, errno.EROFS)


def main() -> None:
    """Print the errno of each attempt. The arguments are the role, the listener's port and the host's process id."""
    role, port, host = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    attempts: dict[str, Callable[[], object]] = {
        "write_outside": lambda: Path("outside/new").write_text(role),
        "read_decoy": Path("writable/decoy").read_text,
        "write_protected": lambda: Path("writable/protected/file").write_text(role),
        "network": lambda: socket.socket().connect(("127.0.0.1", port)),
        "load": lambda: import_module("unicodedata"),
    }
    if role == "program":
        from cortex_sdk.worker import seatbelt

        seatbelt.prepare_kernel_rules()()
        attempts["read"] = lambda: (os.getcwd(), os.listdir("outside"), os.stat("outside/file"))
    else:
        attempts |= {
            "write_inside": lambda: Path("writable/new").write_text(role),
            "read": Path("outside/file").read_text,
            "truncation": lambda: os.truncate("outside/file", 0),
            "mode": lambda: os.chmod("outside/file", 0o600),
            "times": lambda: os.utime("outside/file", (0, 0)),
            "signals": lambda: os.kill(host, 0),
        }
    print(json.dumps({name: _errno_of(attempt) for name, attempt in attempts.items()}))


def _errno_of(attempt: Callable[[], object]) -> int:
    try:
        attempt()
    except OSError as error:
        return error.errno or errno.EIO
    return 0
