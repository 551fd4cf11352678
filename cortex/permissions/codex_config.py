"""Codex's layers of `config.toml`, and which of them sets a key.

From the weakest: the system's file, the user's, the profile's, those of a trusted project from its root down, the
command line, and the administrator's `managed_config.toml`. `requirements.toml` stands apart, with keys of its own.
"""

import os
from typing import Any, Literal, NamedTuple

from cortex.config.zones import git_directories
from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Harness, Unsupported
from cortex.permissions.sources import STRINGS, Sources, mistyped, strings, table

SYSTEM = "/etc/codex"
COMMAND_LINE = "Codex's command line"
_NO_SANDBOX = {"--dangerously-bypass-approvals-and-sandbox", "--yolo"}
_WORKSPACE_WRITE = {"--full-auto", "--approve-for-me"}
_APPROVAL_MODES = Literal["auto", "prompt", "writes", "approve"]
_TYPES = {
    "rules": dict,
    "mcp_servers.*.tools.*.approval_mode": _APPROVAL_MODES,
    "mcp_servers.*.default_tools_approval_mode": _APPROVAL_MODES,
    "features.shell_tool": bool,
    "permissions.*.filesystem": dict,
    "permissions.filesystem.deny_read": STRINGS,
}


class Layer(NamedTuple):
    data: dict[str, Any]
    source: str


class Found(NamedTuple):
    value: Any = None
    source: str = ""
    rank: int = -1  # a higher one overrides


class Config:
    def __init__(self, harness: Harness, sources: Sources, cwd: str) -> None:
        self.harness, self.cwd = harness, cwd
        self.unsupported: list[Unsupported] = []
        self._sources = sources
        codex_home = harness.environ.get("CODEX_HOME") or os.path.join(home(harness.environ), ".codex")
        self.user_file = os.path.join(codex_home, "config.toml")
        self.requirements = self._layer(f"{SYSTEM}/requirements.toml")

        files = [f"{SYSTEM}/config.toml", *([] if "--ignore-user-config" in harness.arguments else [self.user_file])]
        profiles = option_values(harness, "-p", "--profile")[-1:]
        files += (os.path.join(codex_home, f"{name}.config.toml") for name in profiles)
        below = [self._layer(path) for path in files]
        above = [*_command_line(harness), self._layer(f"{SYSTEM}/managed_config.toml")]
        self._layers = [*below, *above]
        for name in profiles or strings(self.get("profile").value):  # older versions keep profiles in the same file
            below += [Layer(table(layer.data, "profiles", name), layer.source) for layer in below]
        project = [path for path in self._project_directories() if path != codex_home]
        self._layers = [*below, *(self._layer(f"{path}/config.toml") for path in project), *above]
        own = [] if "--ignore-rules" in harness.arguments else [codex_home, *project]
        self.rule_files = [file for path in (SYSTEM, *own) for file in sources.files(f"{path}/rules", ".rules")]

    def get(self, *keys: str) -> Found:
        """A key's value in the strongest layer that has it."""
        for rank, layer in reversed(list(enumerate(self._layers))):
            if keys[-1] in (parent := table(layer.data, *keys[:-1])):
                return Found(parent[keys[-1]], layer.source, rank)
        return Found()

    def items(self, *keys: str) -> dict[str, Found]:
        """The entries of a table, which all layers add to."""
        return {name: self.get(*keys, name) for layer in self._layers for name in table(layer.data, *keys)}

    def _layer(self, path: str) -> Layer:
        data = self._sources.toml(path)
        self.unsupported += mistyped(path, data, _TYPES)
        return Layer(data, path)

    def _project_directories(self) -> list[str]:
        """Each `.codex` that Codex trusts, from the project's root down to the working directory."""
        markers = self.get("project_root_markers")
        names = strings(markers.value) if markers.source else [".git"]
        parents = [self.cwd]
        while not any(os.path.exists(os.path.join(parents[0], name)) for name in names):
            if parents[0] == "/":
                parents = [self.cwd]
                break
            parents.insert(0, os.path.dirname(parents[0]))
        # A linked worktree has the trust of its main checkout.
        checkouts = [os.path.dirname(path) for path in git_directories(self.cwd)[-1:]]
        levels = {os.path.realpath(path): self.get("projects", path, "trust_level") for path in self._projects()}

        def is_trusted(directory: str) -> bool:
            found = (levels.get(path, Found()).value for path in (directory, parents[0], *checkouts))
            return "--trust" in self.harness.arguments or next(filter(None, found), "") == "trusted"

        return [os.path.join(directory, ".codex") for directory in parents if is_trusted(directory)]

    def _projects(self) -> list[str]:
        return [path for path in self.items("projects") if "\0" not in path]


def _command_line(harness: Harness) -> list[Layer]:
    settings = [setting.partition("=")[::2] for setting in option_values(harness, "-c", "--config")]
    settings += ((f"features.{name}", "true") for name in option_values(harness, "--enable"))
    settings += ((f"features.{name}", "false") for name in option_values(harness, "--disable"))
    settings += (("approval_policy", name) for name in option_values(harness, "-a", "--ask-for-approval"))
    if _WORKSPACE_WRITE.intersection(harness.arguments):
        settings.append(("sandbox_mode", "workspace-write"))
    settings += (("sandbox_mode", mode) for mode in option_values(harness, "-s", "--sandbox"))
    if _NO_SANDBOX.intersection(harness.arguments):
        settings.append(("sandbox_mode", "danger-full-access"))
    return [Layer(_override(key.strip(), text.strip()), COMMAND_LINE) for key, text in settings]


def _override(key: str, text: str) -> dict[str, Any]:
    """As in Codex, every dot separates two keys, and a value that is not TOML is a string."""
    import tomllib

    try:
        data = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        data = text.strip("\"'")
    first, *others = key.split(".")
    for name in reversed(others):
        data = {name: data}
    return {first: data}
