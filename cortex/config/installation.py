"""This installation of Cortex: its version, and the command that reinstalls it, for messages that advise that.

The command names the clone or wheel that Cortex came from. The package is not published, so its name in an index may
belong to a stranger. This is a module of its own because `importlib.metadata` is too slow for a hook to import.
"""

import json
import os
import shlex
import sys
from importlib import metadata, util
from urllib.parse import unquote, urlsplit

_DISTRIBUTION = "cortex-mode"


def version() -> str:
    return metadata.version(_DISTRIBUTION)


def source() -> str:
    """The path or URL that Cortex was installed from (PEP 610), or a placeholder if that is unknown or gone."""
    origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin:
        return f"{origin['vcs_info']['vcs']}+{url.geturl()}"
    if url.scheme == "file":
        return path if os.path.exists(path := unquote(url.path)) else "path/to/your/clone/of/cortex"
    return url.geturl() or "path/to/your/clone/of/cortex"


def install_command(*, extra: str = "") -> str:
    """A command for the tool that manages this environment. It adds `extra`, or else reinstalls Cortex."""
    target, extras = source(), [extra] if extra else []
    if sys.platform == "darwin":  # uv and pipx drop the extras that are not named again
        extras = sorted({*extras, "macos", *(["agents"] if util.find_spec("dbos") else [])})
    if listed := ",".join(extras):
        target = f"{_DISTRIBUTION}[{listed}] @ {target}" if "://" in target else f"{target}[{listed}]"
    if os.path.exists(os.path.join(sys.prefix, "uv-receipt.toml")):
        return shlex.join(["uv", "tool", "install", "--reinstall", target])
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return shlex.join(["pipx", "install", "--force", target])
    again = [] if extra else ["--force-reinstall"]
    if util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *again, target])
    if (metadata.distribution(_DISTRIBUTION).read_text("INSTALLER") or "").strip() == "uv":
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *again, target])
    return shlex.join(["pip", "--python", sys.executable, "install", *again, target])
