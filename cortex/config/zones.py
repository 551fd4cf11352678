"""The directories that mean something to the gate and to the confinement."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal

from msgspec import Struct

from cortex.config.paths import data_directory, settings_directory
from cortex.config.settings import Settings

Zone = Literal["workspace", "temp", "granted", "cortex", "outside"]


def inside(path: str, directory: str) -> bool:
    """Whether a normalised absolute path is the directory, or lies below it."""
    return path.startswith(directory) and (
        len(path) == len(directory) or path[len(directory)] == "/" or directory == "/"
    )


def inside_any(path: str, directories: Iterable[str]) -> bool:
    return any(inside(path, directory) for directory in directories)


class Zones(Struct, frozen=True):
    """Real, absolute paths."""

    root: str
    home: str
    temp: tuple[str, ...] = ("/tmp", "/var/tmp")
    git: tuple[str, ...] = ()  # the git directory, and the common one of a linked worktree
    granted: tuple[str, ...] = ()  # `shell.writable`, the active Python environment and tool caches
    data: tuple[str, ...] = ()  # Cortex's store, and the user's settings
    install: tuple[str, ...] = ()  # Cortex's own code, where that lies outside the workspace

    def of(self, path: str) -> Zone:
        """The zone of a real path. The deepest directory decides, so a home directory in /tmp is not temp."""
        if inside_any(path, self.data):
            return "cortex"
        ranked: tuple[tuple[Zone, Iterable[str]], ...] = (
            ("workspace", (self.root, *self.git)),
            ("cortex", self.install),
            ("granted", self.granted),
            ("temp", self.temp),
            ("outside", (self.home,)),
        )
        found: Zone = "outside"
        depth = 0
        for zone, directories in ranked:
            for directory in directories:
                if len(directory) > depth and inside(path, directory):
                    found, depth = zone, len(directory)
            if found == "workspace":
                break
        return found

    def short(self, path: str) -> str:
        """A path as people and models read it: relative if it lies in the workspace."""
        return (path[len(self.root) :].lstrip(os.sep) or ".") if inside(path, self.root) else path


# Download and build caches only: a directory of programs or of settings would let a command outlast its confinement.
_CACHES = (
    ".cache",
    ".npm",
    ".bun/install/cache",
    ".yarn/berry/cache",
    ".yarn/berry/metadata",
    ".local/share/pnpm/store",
    ".cargo/registry",
    ".cargo/git",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/.global-cache",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/daemon",
    ".gradle/native",
    ".gradle/wrapper",
    ".nuget/packages",
    ".ccache",
    "Library/Caches",
)
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "npm_config_cache",
    "NPM_CONFIG_CACHE",
    "GOCACHE",
    "GOMODCACHE",
    "CARGO_TARGET_DIR",
)


def compute_zones(root: str, settings: Settings, environ: Mapping[str, str]) -> Zones:
    home = os.path.realpath(os.path.expanduser("~"))
    named = _real(os.path.join(root, os.path.expanduser(directory)) for directory in settings.shell.writable)
    install = tuple(directory for directory in own_install() if not inside_any(directory, (root, *named)))
    usual = _real(
        [
            *(f"{home}/{name}" for name in _CACHES),
            *(environ.get(name, "") for name in _CACHE_VARIABLES),
            *_active_environments(environ),
        ]
    )
    return Zones(
        root=root,
        home=home,
        temp=_narrower_than(home, _real(["/tmp", "/var/tmp", "/dev/shm", environ.get("TMPDIR", "")])),
        git=_git_directories(root),
        granted=(
            *named,
            *(directory for directory in _narrower_than(home, usual) if not inside_any(directory, install)),
        ),
        data=_real([data_directory(), settings_directory()]),
        install=install,
    )


def make_caches(zones: Zones) -> None:
    """A confined tool cannot make its own cache in the home directory, so the commonest are made for it."""
    for name in (".cache", ".npm") if _which("npm", os.environ) else (".cache",):
        directory = os.path.join(zones.home, name)
        if os.access(zones.home, os.W_OK) and not os.path.lexists(directory):
            os.makedirs(directory, mode=0o700, exist_ok=True)


def own_install() -> tuple[str, ...]:
    """The directories whose code runs outside the confinement."""
    import cortex_prompts
    import cortex_sdk

    packages = [*cortex_sdk.__path__, *cortex_prompts.__path__, os.path.dirname(os.path.dirname(__file__))]
    return _real([sys.prefix, os.path.dirname(os.__file__), *packages])


def _active_environments(environ: Mapping[str, str]) -> list[str]:
    found = [environ.get("VIRTUAL_ENV", ""), environ.get("CONDA_PREFIX", "")]
    if python := _which("python", environ):
        prefix = os.path.dirname(os.path.dirname(python))
        if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
            found.append(prefix)
    return found


def _which(program: str, environ: Mapping[str, str]) -> str:
    """Not by shutil, whose import every hook would pay for."""
    paths = (
        os.path.join(directory, program) for directory in environ.get("PATH", os.getenv("PATH", "")).split(os.pathsep)
    )
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), "")


def _git_directories(root: str) -> tuple[str, ...]:
    directory = root
    while not os.path.lexists(mark := os.path.join(directory, ".git")):
        if directory == "/":
            return ()
        directory = os.path.dirname(directory)
    if os.path.isdir(mark) and not os.path.islink(mark):
        return (mark,)
    # A program can rewrite `.git` to point anywhere, so the place must be a git directory that points back.
    target = os.path.realpath(os.path.join(directory, _text(mark).removeprefix("gitdir:").strip()))
    if inside(target, root) or not os.path.isfile(os.path.join(target, "HEAD")):
        return ()
    if os.path.realpath(os.path.join(target, _text(os.path.join(target, "gitdir")))) == mark:
        return (target, os.path.dirname(os.path.dirname(target))) if "/worktrees/" in target else (target,)
    for line in _text(os.path.join(target, "config")).splitlines():
        key, _, place = line.partition("=")
        if key.strip() == "worktree" and os.path.realpath(os.path.join(target, place.strip())) == directory:
            return (target,)
    return ()


def _text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(1 << 16)).replace("\0", "").strip()
    except OSError:
        return ""


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    @cache
    def real(path: str) -> str:
        """Most of them share their directories, which `realpath` would look at again for each."""
        directory, _, name = path.rpartition("/")
        if not directory or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return f"{real(directory).rstrip('/')}/{name}"

    return tuple(dict.fromkeys(real(path) for path in paths if os.path.isabs(path)))


def _narrower_than(home: str, directories: Iterable[str]) -> tuple[str, ...]:
    """A stray `TMPDIR=$HOME` must not open the whole home directory."""
    return tuple(
        directory for directory in directories if directory in ("/tmp", "/var/tmp") or not inside(home, directory)
    )
