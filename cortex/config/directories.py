"""Where Cortex keeps its own files.

This is apart from `paths`, and does not use platformdirs, because a hook's client has time for no further import.
"""

import os
import sys


def data_directory() -> str:
    """Where Cortex stores history, trust and saved agents."""
    return _user_directory("XDG_DATA_HOME", "~/.local/share")


def settings_directory() -> str:
    """Where the user's own `cortex.toml` is."""
    return _user_directory("XDG_CONFIG_HOME", "~/.config")


def _user_directory(variable: str, default: str) -> str:
    if not (directory := os.environ.get("CORTEX_HOME")):
        if not os.path.isabs(base := os.environ.get(variable, "")):
            base = "~/Library/Application Support" if sys.platform == "darwin" else default
        directory = f"{base}/cortex"
    return os.path.realpath(os.path.expanduser(directory))
