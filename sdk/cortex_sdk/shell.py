"""Commands."""

import functools
import math
import os
import subprocess
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, checks, wire

Word = str | os.PathLike[str]
CommandLine = Word | Sequence[Word | int | float]


class Completed:
    """A finished command. `print` shows all of its output."""

    def __init__(
        self, command: object, stdout_bytes: bytes, stderr: bytes, exit_code: int, timed_out: bool, duration: float
    ) -> None:
        self.command = command
        self.stdout = stdout_bytes.decode("utf-8", "replace")
        self.stderr = stderr.decode("utf-8", "replace")
        self.exit_code = exit_code
        self.timed_out = timed_out
        self.duration = duration
        self._undecodable = stdout_bytes if "\ufffd" in self.stdout else None

    @property
    def stdout_bytes(self) -> bytes:
        return self._undecodable or self.stdout.encode()

    @property
    def returncode(self) -> int:
        return self.exit_code

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @functools.cached_property
    def tests(self) -> checks.Tests | None:
        return checks.read_tests(f"{self.stdout}\n{self.stderr}")

    def check_returncode(self) -> None:
        if not self.ok:
            raise CommandFailed(self.exit_code, self.command, self.stdout, self.stderr)  # type: ignore[arg-type]

    def _asdict(self) -> dict[str, Any]:
        names = "stdout", "stderr", "exit_code", "ok", "timed_out", "duration", "tests"
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        shown = [f"{name}={_tail(text, 200)!r}" for name in ("stdout", "stderr") if (text := getattr(self, name))]
        return f"Completed({', '.join([f'exit_code={self.exit_code}', *['timed_out=True'] * self.timed_out, *shown])})"

    def __str__(self) -> str:
        ending = "[timed out]" if self.timed_out else f"[exit code {self.exit_code}]"
        parts = [text.rstrip("\n") for text in (self.stdout, self.stderr) if text.strip()]
        return "\n".join(parts if parts and self.ok else [*parts, ending])

    def __await__(self) -> Generator[None, None, "Completed"]:
        yield from ()
        return self


class CommandFailed(subprocess.CalledProcessError):
    def __str__(self) -> str:
        output = "\n".join(_tail(text.strip(), 1500) for text in (self.output, self.stderr) if text.strip())
        return f"{_tail(repr(self.cmd), 300)} ended with exit code {self.returncode}\n{output}".rstrip()


CommandFailed.__module__ = "builtins"


def sh(
    command: CommandLine,
    *,
    cwd: Word | None = None,
    env: Mapping[str, object] | None = None,
    input: str | bytes | None = None,
    timeout: float | None = None,
    check: bool = False,
    unconfined: bool = False,
) -> Completed:
    """Run a string in bash, or a list of arguments as it is.

    Returns `stdout`, `stderr`, `exit_code`, `ok`, `timed_out` and `duration`; a failure raises only with `check`.
    `tests` has `passed`, `failed`, `skipped` and the names in `failing`, or is None if no test results were printed.
    `env` adds to the environment, and None removes a variable. With its own `timeout`, the command's time does not
    count against the turn's. `unconfined` asks the user to let the command out of the sandbox.
    """
    if not isinstance(input, (str, bytes, type(None))):
        raise TypeError(render("sdk.content_type", type=type(input).__name__))
    stdin = channel.check_size(os.fsencode(input or b""), "The input")
    call = wire.Run(describe(command, cwd, env), seconds(timeout), bool(unconfined))
    completed = Completed(command, *wire.RunReply(*channel.request(call, stdin)))
    if check:
        completed.check_returncode()
    return completed


def map(commands: Iterable[CommandLine], *, jobs: int | None = None, **options: Any) -> list[Completed]:
    """Run commands side by side, `jobs` at a time, and return their results in order. Takes the options of `sh`."""
    from concurrent.futures import ThreadPoolExecutor

    if isinstance(commands, str):
        raise TypeError(render("sdk.list_of_commands"))
    if jobs is not None and not (isinstance(jobs, int) and jobs > 0):
        raise ValueError(f"jobs must be a positive whole number, not {jobs!r}")
    with ThreadPoolExecutor(jobs or max(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda command: sh(command, **options), commands))


def describe(command: CommandLine, cwd: Word | None, env: Mapping[str, object] | None) -> wire.Command:
    if isinstance(command, (str, os.PathLike)):
        argv = [os.fsencode(command)]
    elif isinstance(command, Sequence) and command and not isinstance(command, bytes):
        argv = [_word(word) for word in command]
    else:
        raise TypeError(render("sdk.command_type", given=_tail(repr(command), 80)))
    variables = dict(os.environb)
    for name, value in (env or {}).items():
        if value is None:
            variables.pop(os.fsencode(name), None)
        else:
            variables[os.fsencode(name)] = _word(value)
    return wire.Command(argv, isinstance(command, str), channel.absolute(cwd or "."), variables)


def seconds(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, (int, float)) or not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return float(timeout)


def _word(value: Any) -> bytes:
    return os.fsencode(str(value) if isinstance(value, (int, float)) else value)


def _tail(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[-length:]
