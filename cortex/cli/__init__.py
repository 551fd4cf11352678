"""The command line. A command parses its arguments, calls one function, prints, and returns its exit code.

`group` says which module has each command. `common` has the options and output that they share, `terminal` asks the
user questions, and `progress` shows what takes long. To add a command, write a click command of that name in a module
here, and list it in `group`.
"""

import atexit
import io
import os
import sys


def dispatch(arguments: list[str]) -> int:
    """Run a command and return its exit code."""
    _prepare_streams()
    if (name := _command_name(arguments)) == "run" and sys.platform == "linux":  # Seatbelt must first prove itself
        from cortex.cli.early_start import zygote_started

        with zygote_started():
            return _invoke(arguments, name)
    return _invoke(arguments, name)


def exit_now(code: int) -> None:
    """Exit without taking the interpreter apart. It returns if output is stuck, so that Python reports that."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return
    atexit._run_exitfuncs()
    os._exit(code)


def _invoke(arguments: list[str], name: str) -> int:
    from cortex.cli.group import invoke

    return invoke(arguments, name)


def _command_name(arguments: list[str]) -> str:
    """The first argument that is not an option or its value. Click may fail on an option before it gets that far."""
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "-C":
            next(remaining, None)
        elif not argument.startswith("-"):
            return argument
    return ""


def _prepare_streams() -> None:
    # If a standard stream is closed, the next file or socket would get its number and receive what is printed.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
