"""Sort paths into zones. The rules and the sandbox both use them to decide where a write may go.

- `workspace` is the project, with its git directories.
- `temp` is the system's temporary directories.
- `granted` is the other directories that commands may write to, such as tool caches.
- `cortex` is Cortex's own data, settings and code.
- `outside` is everything else.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal

from msgspec import Struct

from cortex.config.directories import data_directory, settings_directory
from cortex.config.settings import Settings
from cortex.config.tool_directories import writable_paths

Zone = Literal["workspace", "temp", "granted", "cortex", "outside"]


def inside(path: str, directory: str) -> bool:
    """Whether a normalised path is the directory, or lies below it. Both are absolute, or both relative."""
    return path.startswith(directory) and (
        len(path) == len(directory) or path[len(directory)] == "/" or directory == "/"
    )


def inside_any(path: str, directories: Iterable[str]) -> bool:
    return any(inside(path, directory) for directory in directories)


class Zones(Struct, frozen=True):
    """The directories of each zone, as absolute paths with links resolved."""

    root: str
    home: str
    temp: tuple[str, ...] = ("/tmp", "/var/tmp")
    git: tuple[str, ...] = ()  # the git directory, and the common one of a linked worktree
    granted: tuple[str, ...] = ()  # `shell.writable`, the active Python environment and tool caches
    data: tuple[str, ...] = ()  # Cortex's store, and the user's settings
    install: tuple[str, ...] = ()  # Cortex's own code, where that lies outside the workspace
    programs: tuple[str, ...] = ()  # directories on PATH that lie in a tool's cache, and count as outside

    def of(self, path: str) -> Zone:
        """The zone of a real path. The deepest directory decides, so a home directory in /tmp is not temp."""
        if inside_any(path, self.data):
            return "cortex"
        ranked: tuple[tuple[Zone, Iterable[str]], ...] = (
            ("workspace", (self.root, *self.git)),
            ("cortex", self.install),
            ("granted", self.granted),
            ("temp", self.temp),
            ("outside", (self.home, *self.programs)),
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

    @property
    def writable(self) -> tuple[str, ...]:
        """What the sandbox grants to commands, where it exists."""
        return (self.root, *self.git, *self.temp, *self.granted)

    def real(self, entry: str) -> str:
        """The real path of an entry in the settings, which is absolute, under `~` or relative to the workspace."""
        return os.path.realpath(os.path.join(self.root, os.path.expanduser(entry)))

    def short(self, path: str) -> str:
        """A path as people and models read it: relative if it lies in the workspace."""
        return (path[len(self.root) :].lstrip(os.sep) or ".") if inside(path, self.root) else path


def compute_zones(root: str, settings: Settings, environ: Mapping[str, str]) -> Zones:
    """The zones of a project, from its settings, the environment and its git layout."""
    home = os.path.realpath(os.path.expanduser("~"))
    named = _real_paths(os.path.join(root, os.path.expanduser(directory)) for directory in settings.shell.writable)
    install = tuple(directory for directory in own_install() if not inside_any(directory, (root, *named)))
    caches = _narrower_than(home, _real_paths(writable_paths(home, environ)))
    environments = _narrower_than(home, _real_paths(_active_environments(environ)))
    # Writing programs is the purpose of these, so they stay writable even on PATH.
    meant = (root, *named, *environments, *_real_paths([environ.get("CARGO_TARGET_DIR", "")]))
    on_path = [path for path in path_directories(environ) if not inside_any(path, meant)]
    implied = (*(path for path in caches if path not in on_path), *environments)
    below_caches = tuple(f"{path}/" for path in caches)
    temp = ["/tmp", "/var/tmp", "/dev/shm", environ.get("TMPDIR", ""), *_darwin_directories()]
    return Zones(
        root=root,
        home=home,
        temp=_narrower_than(home, _real_paths(temp)),
        git=git_directories(root),
        granted=(*named, *(path for path in dict.fromkeys(implied) if not inside_any(path, install))),
        data=_real_paths([data_directory(), settings_directory()]),
        install=install,
        programs=tuple(path for path in on_path if path.startswith(below_caches)),
    )


def path_directories(environ: Mapping[str, str]) -> tuple[str, ...]:
    """The real paths of the absolute entries of PATH."""
    return _real_paths(environ.get("PATH", "").split(os.pathsep))


def project_bin_directories(root: str, cwd: str) -> list[str]:
    """The directories with a project's own tools that `shell.activate` puts on PATH, nearest to `cwd` first."""
    parents = [cwd] if inside(cwd, root) else [root]
    while parents[-1] != root:
        parents.append(os.path.dirname(parents[-1]))
    found = (os.path.join(parent, name) for parent in parents for name in (".venv/bin", "node_modules/.bin"))
    return [directory for directory in found if os.pathsep not in directory and os.path.isdir(directory)]


def own_install() -> tuple[str, ...]:
    """The directories of Cortex's and Python's own code, which runs outside the sandbox."""
    import cortex_prompts
    import cortex_sdk

    packages = [*cortex_sdk.__path__, *cortex_prompts.__path__, os.path.dirname(os.path.dirname(__file__))]
    return _real_paths([sys.prefix, os.path.dirname(os.__file__), *packages])


def _darwin_directories() -> list[str]:
    """The user's temporary and cache directories in /var/folders, which Apple's tools use whatever TMPDIR says."""
    found = []
    for name in (65537, 65538) if sys.platform == "darwin" else ():  # _CS_DARWIN_USER_TEMP_DIR and _CACHE_DIR
        with contextlib.suppress(OSError, ValueError):
            found.append(os.confstr(name) or "")
    return found


def _active_environments(environ: Mapping[str, str]) -> list[str]:
    """The virtual or conda environments in use, into which commands may install packages."""
    found = [environ.get("VIRTUAL_ENV", ""), environ.get("CONDA_PREFIX", "")]
    if python := which("python", environ):
        prefix = os.path.dirname(os.path.dirname(python))
        if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
            found.append(prefix)
    # A command may have replaced one in the workspace with a link to anywhere.
    markers = ("pyvenv.cfg", "conda-meta")
    return [
        path
        for path in filter(None, found)
        if os.path.realpath(path) == path or any(os.path.exists(f"{path}/{marker}") for marker in markers)
    ]


def which(program: str, environ: Mapping[str, str]) -> str:
    """Like `shutil.which`, which every hook would otherwise pay to import."""
    paths = (
        os.path.join(directory, program) for directory in environ.get("PATH", os.getenv("PATH", "")).split(os.pathsep)
    )
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), "")


def git_directories(root: str) -> tuple[str, ...]:
    """The git directories of the repository that holds `root`, also for a linked worktree or a submodule."""
    directory = root
    while not os.path.lexists(mark := os.path.join(directory, ".git")):
        if directory == "/":
            return ()
        directory = os.path.dirname(directory)
    if os.path.isdir(mark) and not os.path.islink(mark):
        return (mark,)
    # A program can rewrite `.git` to point anywhere, so the target counts only if it points back here.
    target = os.path.realpath(os.path.join(directory, _read_text(mark).removeprefix("gitdir:").strip()))
    if inside(target, root) or not os.path.isfile(os.path.join(target, "HEAD")):
        return ()
    if os.path.realpath(os.path.join(target, _read_text(os.path.join(target, "gitdir")))) == mark:
        return (target, os.path.dirname(os.path.dirname(target))) if "/worktrees/" in target else (target,)
    for line in _read_text(os.path.join(target, "config")).splitlines():
        key, _, worktree = line.partition("=")
        if key.strip() == "worktree" and os.path.realpath(os.path.join(target, worktree.strip())) == directory:
            return (target,)
    return ()


def _read_text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(1 << 16)).replace("\0", "").strip()
    except OSError:
        return ""


def _real_paths(paths: Iterable[str]) -> tuple[str, ...]:
    """The absolute ones among the paths, with links resolved and without repeats."""

    exists = cache(lambda directory: os.access(directory, os.F_OK))  # most tools' directories do not

    @cache
    def real(path: str) -> str:
        """Like `os.path.realpath`, but a parent directory that several paths share is resolved only once."""
        directory, _, name = path.rpartition("/")
        if not directory or name in ("", ".", "..") or (exists(directory) and os.path.islink(path)):
            return os.path.realpath(path)
        return f"{real(directory).rstrip('/')}/{name}"

    return tuple(dict.fromkeys(real(path) for path in paths if os.path.isabs(path)))


def _narrower_than(home: str, directories: Iterable[str]) -> tuple[str, ...]:
    """Drop directories that contain the home directory, so that `TMPDIR=$HOME` does not make it all writable."""
    usual = ("/tmp", "/var/tmp", "/private/tmp", "/private/var/tmp")  # the last two are their real paths on macOS
    return tuple(directory for directory in directories if directory in usual or not inside(home, directory))
