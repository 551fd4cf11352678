"""The `cortex` command's group, and how it reports errors. `_MODULES` says which module has each command."""

import signal
import sys
from importlib import import_module

import click

from cortex import __version__
from cortex.cli.common import directory_option, warn
from cortex.types import CortexError
from cortex.util import log

# Each command's module, in the order of the help text. Some of them are slow to import.
_MODULES = {
    "run": "run",
    "mcp": "mcp",
    "log": "turns",
    "show": "turns",
    "diff": "diff",
    "undo": "history",
    "gc": "gc",
    "check": "check",
    "reflex": "reflex",
    "add": "reflex",
    "tools": "tools",
    "trust": "trust",
    "allow": "trust",
    "hook": "hook",
    "replay": "monitor",
    "stats": "monitor",
    "fabric": "fabric",
    "init": "install",
    "install": "install",
    "uninstall": "install",
    "doctor": "doctor",
    "agent": "agent",
    "worker": "worker",
    "web": "web",
    "bridge": "bridge",
    "decide": "decide",
    "jev": "decide",
}


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"cortex.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@directory_option
@click.version_option(__version__, message="cortex %(version)s")
def _cortex() -> None:
    """Run a coding agent's Python programs on a project, confined and guarded.

    Set CORTEX_LOG=debug for a log on standard error.
    """


def invoke(arguments: list[str], name: str) -> int:
    """Run a command and return its exit code. An expected error is printed as one line, without a traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _cortex.main(arguments, prog_name="cortex", standalone_mode=False) or 0
    except click.UsageError as error:
        error.show()
    except (CortexError, OSError) as error:
        log.exception("the command failed")
        warn(str(error))
    except ModuleNotFoundError as error:
        if error.name not in sys.stdlib_module_names:
            raise
        warn(f"the Python at {sys.base_prefix} was built without {error.name}; install Cortex with a complete one")
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return 1 if name == "hook" else 2  # most harnesses take a hook's exit code 2 for a refusal
