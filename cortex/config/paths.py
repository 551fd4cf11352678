"""Where the project is, and where Cortex keeps its own files."""

import hashlib
import os
import re
import sys

from cortex.types import CortexError

_PROJECT_MARKS = (".git", "cortex.toml", ".reflex")


def data_directory() -> str:
    """Where Cortex stores history, trust and saved agents."""
    return _user_directory("XDG_DATA_HOME", "~/.local/share")


def settings_directory() -> str:
    """Where the user's own `cortex.toml` is."""
    return _user_directory("XDG_CONFIG_HOME", "~/.config")


def _user_directory(variable: str, default: str) -> str:
    """This does not use platformdirs, because every hook would pay for importing it."""
    if not (directory := os.environ.get("CORTEX_HOME")):
        if not os.path.isabs(base := os.environ.get(variable, "")):
            base = "~/Library/Application Support" if sys.platform == "darwin" else default
        directory = f"{base}/cortex"
    return os.path.realpath(os.path.expanduser(directory))


def project_directory(root: str) -> str:
    """The directory for one project's history and state. It may not exist yet."""
    label = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(root))[:40]
    return os.path.join(data_directory(), "projects", f"{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}")


def real_directory(path: str | os.PathLike[str]) -> str:
    """Expand `~` and resolve links. Raises CortexError unless the result is a directory."""
    expanded = os.path.expanduser(path) or "."
    if not os.path.isdir(expanded):
        raise CortexError(f"{os.fspath(path)} is not a directory")
    try:
        return os.path.realpath(expanded)
    except FileNotFoundError:
        raise CortexError("the current directory no longer exists") from None


def is_project(directory: str) -> bool:
    return any(os.path.lexists(os.path.join(directory, mark)) for mark in _PROJECT_MARKS)


def find_project(start: str) -> str:
    """The nearest directory, from `start` upwards, that looks like a project's root, or `start` if there is none."""
    directory = start = real_directory(start)
    # Dotfiles kept in git must not turn the whole home directory into one workspace.
    too_wide = [os.path.realpath(wide) for wide in (os.path.expanduser("~"), "/tmp", "/var/tmp", "/")]
    while directory not in too_wide:
        if is_project(directory):
            return directory
        directory = os.path.dirname(directory)
    return start
