"""What a session's commands start with: their variables and their sandbox profile."""

import copy
import json
import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

from msgspec.structs import replace

from cortex.config.file_limits import FileLimits
from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones, path_directories, project_bin_directories, which
from cortex.effects.git_guard import GitGuard
from cortex.effects.hidden_files import HiddenFiles
from cortex.effects.limits import CommandLimits
from cortex.effects.profiles import Profiles
from cortex.effects.tool_setup import ToolSetup
from cortex.sandbox.backends import UNCONFINED, Backend, Profile, why_unconfined
from cortex.sandbox.captured import Captured
from cortex.sandbox.child import Child
from cortex.sandbox.interpreters import inherited_variables, module_command
from cortex.sandbox.supervisor import Supervisor
from cortex.util.secrets import is_secret_variable
from cortex_prompts import abbreviate_list, render

# Nobody is there to page, edit or type a password.
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    "AWS_PAGER": "",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}
# Without it, git falls back on GIT_EDITOR.
_REMOVED = ("GIT_SEQUENCE_EDITOR",)


class Environment:
    """The host's variables without the secret ones, unless a pattern in `passed` lets those through."""

    def __init__(self, environ: Mapping[str, str], passed: tuple[str, ...], root: str) -> None:
        self.withheld = sorted(
            name
            for name, value in environ.items()
            if is_secret_variable(name, value) and not any(fnmatchcase(name, pattern) for pattern in passed)
        )
        given = {**environ, **_UNATTENDED, "PWD": root}
        self.variables = {
            os.fsencode(name): os.fsencode(value)
            for name, value in given.items()
            if name not in self.withheld and name not in _REMOVED
        }


def variable_hints(text: str, withheld: list[str]) -> Iterator[str]:
    """A note if the text names variables that commands do not get."""
    if named := [name for name in withheld if name in text and re.search(rf"\b{re.escape(name)}\b", text)]:
        yield render("effects.hint_variables", names=", ".join(named))


class Shell:
    """Knows how to start a command under the session's present settings."""

    def __init__(self, supervisor: Supervisor, settings: Settings, zones: Zones, backend: Backend) -> None:
        self.backend = backend
        self.supervisor = supervisor
        self.environment = Environment(os.environ, settings.shell.pass_env, zones.root)
        self.helpers: set[Child] = set()  # Cortex's own `git` and `rg` that are running now
        self.max_memory = int(settings.limits.command_memory_mb * MIB)
        self.git_guard = GitGuard(zones, settings, self.run_git)
        self.hidden_files = HiddenFiles(zones, settings, lambda arguments: self.run_git(arguments, b"", ""))
        self.tools = ToolSetup(zones, settings, os.environ)
        self.limits = CommandLimits(settings, zones)
        # Called before each command of the strict sandbox. Returns the variables that lead it to the session's proxy.
        self.proxy_variables: Callable[[Mapping[bytes, bytes]], Mapping[bytes, bytes]] = lambda env: {}
        self.zones = zones
        self._settings = settings
        self._activates = settings.shell.activate
        self._bash = os.fsencode(shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh")
        self._read_only = Profile(backend.name)
        self._profiles = Profiles(settings, zones, backend, self.hidden_files)
        self._is_confined = any(backend.guarantees)
        self.is_read_only = False
        self.why_read_only = self.why_offline = ""  # a harness's setting, and where it is
        self.unenforced = ""  # such a setting that the back end cannot enforce
        self.wants_sandbox = settings.confinement == "on"
        self.file_limits: FileLimits | None = None
        self.harness_hidden: HiddenFiles | None = None  # all that is hidden, if the harness adds to it
        self._session = self  # a turn's copy keeps here what outlasts the turn
        self._hiding_for: tuple[FileLimits, HiddenFiles] | None = None
        self._has_commands = False

    def read_only(self, why: str = "") -> Self:
        """The same shell for a turn that may change nothing: its commands can write nowhere, and have no network."""
        shell = copy.copy(self)
        shell.is_read_only, shell.why_read_only = True, why
        return shell

    def within(self, why_offline: str, limits: FileLimits | None) -> Self:
        """The same shell for a turn whose harness has a sandbox of its own: commands get only what both allow."""
        can = self.backend.guarantees
        self.unenforced = ("" if can.network else why_offline) or (limits.setting if limits and not can.writes else "")
        if not (why_offline or limits):
            return self
        shell = copy.copy(self)
        shell.why_offline, shell.file_limits = why_offline, limits
        if why_offline:
            shell._settings = replace(self._settings, shell=replace(self._settings.shell, network=False))
        shell.harness_hidden = self._also_hiding(limits) if limits and limits.hidden else None
        hidden = shell.harness_hidden or self.hidden_files
        shell._profiles = Profiles(shell._settings, self.zones, self.backend, hidden, limits)
        return shell

    def _also_hiding(self, limits: FileLimits) -> HiddenFiles:
        """It is kept for the next turn, since it has to search the workspace first."""
        if self._hiding_for and self._hiding_for[0] == limits:
            return self._hiding_for[1]
        if self._hiding_for:
            self._hiding_for[1].close()
        own = self._settings.shell
        settings = replace(self._settings, shell=replace(own, hide=(*own.hide, *limits.hidden)))
        zones = replace(self.zones, granted=tuple(filter(limits.allows_write, self.zones.granted)))
        self._hiding_for = limits, HiddenFiles(zones, settings, lambda arguments: self.run_git(arguments, b"", ""))
        return self._hiding_for[1]

    def prepare(
        self, argv: Sequence[bytes], cwd: str, env: Mapping[bytes, bytes], unconfined: bool, revealed: tuple[str, ...]
    ) -> tuple[Profile, Mapping[bytes, bytes]]:
        """The profile and the variables with which to start a command."""
        if self._is_confined and not (unconfined or self.is_read_only):
            self._session._has_commands |= not revealed
            env = self.tools.prepare(argv, cwd, env)  # first, since it may create directories that the profile grants
            if self._settings.sandbox == "strict" and self._settings.shell.network:
                env = {**env, **self.proxy_variables(env)}
        return self.profile(unconfined, revealed), self._activated(env, cwd, unconfined)

    def profile(self, unconfined: bool, revealed: tuple[str, ...] = ()) -> Profile:
        """What the sandbox lets the next command do. `unconfined` is for one that the user has let out of it."""
        if not self._is_confined or (unconfined and not self.is_read_only):
            return UNCONFINED
        if self.is_read_only:
            return self._profiles.read_only(revealed)
        return self._profiles.writing(self.git_guard.before_command(), self.tools.programs, revealed)

    def notices(self) -> list[str]:
        """What the model should know about the sandbox, such as what it cannot do on this machine."""
        notices = []
        if not self.backend.guarantees.writes:
            notices.append(render("gate.no_confinement", why=why_unconfined(self._settings)))
        if self.supervisor.exposed:
            notices.append(render("gate.exposed", directories=", ".join(sorted(self.supervisor.exposed))))
        if self._settings.shell.hide and (why := self.backend.why_no_hiding):
            notices.append(render("sandbox.cannot_hide", why=why))
        elif tracked := [self.zones.short(path) for path in self.hidden_files.tracked]:
            notices.append(render("sandbox.hidden_but_tracked", files=abbreviate_list(tracked, 5)))
        if self.unenforced:
            notices.append(render("harness_sandbox.not_in_force", setting=self.unenforced))
        elif self._hiding_for and (why := self.backend.why_no_hiding):
            notices.append(render("harness_sandbox.cannot_hide", setting=self._hiding_for[0].setting, why=why))
        # A program that loads `.env` usually goes on without it, and says nothing.
        if secret := [self.zones.short(path) for path in self.hidden_files.secret if self._has_commands]:
            notices.append(render("sandbox.hidden", files=abbreviate_list(secret, 5), example=json.dumps(secret[0])))
        return notices

    def release(self) -> None:
        """Give back the watches and listings behind the hidden files, until the next command."""
        self.hidden_files.release()
        if self._hiding_for:
            self._hiding_for[1].release()

    def close(self) -> None:
        self.hidden_files.close()
        if self._hiding_for:
            self._hiding_for[1].close()

    def _activated(self, env: Mapping[bytes, bytes], cwd: str, unconfined: bool) -> Mapping[bytes, bytes]:
        """A command's variables, with the project's own tools ahead of the user's on PATH.

        What the program has put in front stays there, and a PATH of its own making is left alone. So is that of a
        command outside the sandbox, since the agent can write any program into those directories.
        """
        users = self.environment.variables.get(b"PATH", b"")
        if unconfined or not (self._activates and users and users in env.get(b"PATH", b"")):
            return env
        directories = [os.fsencode(path) for path in project_bin_directories(self.zones.root, cwd)]
        activated = {**env, b"PATH": env[b"PATH"].replace(users, b":".join([*directories, users]), 1)}
        environments = [os.path.dirname(path) for path in directories if path.endswith(b"/.venv/bin")]
        # Tools such as uv and poetry follow VIRTUAL_ENV, which may name another project's environment.
        if environments and env.get(b"VIRTUAL_ENV") == self.environment.variables.get(b"VIRTUAL_ENV"):
            activated[b"VIRTUAL_ENV"] = environments[0]
        return activated

    def in_bash(self, source: str) -> list[bytes]:
        """The command line that runs a script."""
        script = os.fsencode(source)
        if len(script) < 100_000:
            return [self._bash, b"-c", script, b"bash"]
        # The kernel takes no single argument over 128 KiB.
        parts = [script[start : start + 100_000] for start in range(0, len(script), 100_000)]
        return [self._bash, b"-c", b'printf -v __script %s "$@"; set --; eval "$__script"', b"bash", *parts]

    def run_helper(self, argv: Sequence[str | bytes], cwd: str | bytes, max_bytes: int) -> Captured:
        """Run one of our own helpers, such as ripgrep, with no right to write."""
        variables: Mapping[bytes, bytes] = self.environment.variables
        return self.supervisor.capture(self._read_only, argv, cwd, variables, max_bytes=max_bytes, running=self.helpers)

    @cached_property
    def _git(self) -> str:
        """The sandbox relies on git's answers, so this is not a program that a command has put into a virtualenv."""
        directories = (*path_directories(os.environ), *os.defpath.split(os.pathsep))
        found = (path for directory in directories if (path := which("git", {"PATH": directory})))
        for path in found:
            if {self.zones.of(path), self.zones.of(os.path.realpath(path))}.isdisjoint(("workspace", "granted")):
                return path
        return "git"

    def run_git(self, arguments: Sequence[str], stdin: bytes, index: str, scratch: str = "") -> bytes | None:
        """Run git, and return its output, or None if it fails. It may write only with an `index`, or in `scratch`."""
        variables = {name: value for name, value in self.environment.variables.items() if not name.startswith(b"GIT_")}
        variables |= {b"GIT_NO_LAZY_FETCH": b"1", **({b"GIT_INDEX_FILE": os.fsencode(index)} if index else {})}
        argv = [self._git, "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *arguments]
        profile = self.profile(unconfined=False) if index else self._read_only
        if scratch:
            profile = profile._replace(writable=(scratch,))
        try:
            done = self.supervisor.capture(profile, argv, "/", variables, max_bytes=1 << 30, stdin=stdin)
        except OSError:
            return None
        return None if done.exit_code else done.stdout

    def start_module(self, module: str, connection: socket.socket, profile: Profile | None = None) -> Child:
        """Start one of our own modules, by default with no right to write. The connection is its standard input."""
        env = inherited_variables()
        with open(os.devnull, "wb") as null:
            streams = [connection.fileno(), null.fileno(), null.fileno()]
            return self.supervisor.start(profile or self._read_only, module_command(module), "/", env, streams)
