"""The language servers that Cortex knows: where each is installed, and how it is started."""

import glob
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cortex.config.zones import inside
from cortex.effects.bundled import bundled_program
from cortex.effects.language_servers.lsp import LspServer
from cortex.effects.language_servers.server import Server
from cortex.effects.language_servers.tsserver import TsServer
from cortex.util.files import peek

SCRATCH = "{scratch}"  # in a variable's value, stands for the one directory that the server may write to


class Recipe(NamedTuple):
    name: str
    argv: tuple[str, ...]
    root: str
    settings_files: tuple[str, ...]  # patterns for the names of files that it reads only as it starts
    protocol: type[Server] = LspServer
    options: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}
    dependencies: tuple[str, ...] = ()  # directories that change when a package is installed
    is_ours: bool = False  # installed with Cortex, and runs none of the project's code
    follows_disk: bool = True  # it has taken in a notice of a changed file before it answers the next question

    @property
    def needs_scratch(self) -> bool:
        return any(SCRATCH in value for value in self.variables.values())


def find(language: str, file: str, workspace: str, search_path: str) -> Recipe | None:
    """The installed server for a file, if there is one. `search_path` is the value of PATH."""
    directories = [str(parent) for parent in Path(file).parents if inside(str(parent), workspace)]
    if language == "python":
        return _ty(directories)
    if language == "go":
        return _gopls(directories, search_path)
    if language == "rust":
        return _rust_analyzer(directories, search_path)
    return _typescript(directories, search_path) if language in ("javascript", "typescript", "tsx") else None


def _ty(directories: list[str]) -> Recipe | None:
    if (program := bundled_program("ty", "ty")) is None:
        return None
    root, project = directories[-1], _holding(directories, "pyproject.toml", "setup.py", "setup.cfg")[0]
    # By itself it looks only in the root and its src, and takes code for other platforms to be unreachable.
    environment: dict[str, Any] = {"python-platform": "all"}
    if project != root:
        environment["extra-paths"] = list(filter(os.path.isdir, (f"{project}/src", project)))
    environments = (f"{directory}/{name}" for directory in directories for name in (".venv", "venv"))
    if found := next((path for path in environments if glob.glob(f"{glob.escape(path)}/lib/*/site-packages")), None):
        environment["python"] = found
    return Recipe(
        "ty",
        (program, "server"),
        root,
        ("pyproject.toml", "ty.toml", ".gitignore"),
        options={"configuration": {"environment": environment}, "diagnosticMode": "off"},
        variables={"XDG_CACHE_HOME": SCRATCH},  # it unpacks the standard library's stubs, to point into them
        dependencies=tuple(glob.glob(f"{glob.escape(found)}/lib/*/site-packages")) if found else (),
        is_ours=True,
    )


def _typescript(directories: list[str], search_path: str) -> Recipe | None:
    """The project's own `typescript` package comes first, since it is the one that understands the project."""
    recipe = Recipe(
        "the TypeScript server",
        (),
        directories[-1],
        ("tsconfig*.json", "jsconfig*.json", "package.json"),
        dependencies=tuple(f"{directory}/node_modules" for directory in directories),
        follows_disk=False,
    )
    search_path = os.pathsep.join([*(f"{path}/.bin" for path in recipe.dependencies), search_path])
    node, wrapper, *compilers = (
        shutil.which(name, path=search_path) for name in ("node", "typescript-language-server", "tsc", "tsserver")
    )
    programs = [Path(os.path.realpath(program)) for program in (*compilers, wrapper) if program]
    beside_programs = [str(up) for program in programs for up in program.parents if up.name == "node_modules"]
    for package in (f"{modules}/typescript" for modules in (*recipe.dependencies, *beside_programs) if node):
        if os.path.isfile(script := f"{package}/lib/tsserver.js"):
            flags = ("--disableAutomaticTypingAcquisition", "--useInferredProjectPerProjectRoot")
            return recipe._replace(argv=(str(node), script, *flags), protocol=TsServer)
        if _major_version(package) >= 7:
            options: dict[str, Any] = {"disableAutomaticTypeAcquisition": True}
            return recipe._replace(argv=(str(node), f"{package}/bin/tsc", "--lsp", "--stdio"), options=options)
    if wrapper is None:
        return None
    options = {"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}}
    return recipe._replace(argv=(wrapper, "--stdio"), options=options, variables={"TMPDIR": SCRATCH})


def _gopls(directories: list[str], search_path: str) -> Recipe | None:
    if (program := shutil.which("gopls", path=f"{search_path}:{os.path.expanduser('~/go/bin')}")) is None:
        return None
    variables = dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME"), SCRATCH)
    variables |= {"GOCACHE": f"{SCRATCH}/go", "GOPLSCACHE": f"{SCRATCH}/gopls", "GOPROXY": "off"}
    return Recipe("gopls", (program,), directories[-1], ("go.mod", "go.sum", "go.work"), variables=variables)


def _rust_analyzer(directories: list[str], search_path: str) -> Recipe | None:
    if (program := shutil.which("rust-analyzer", path=search_path)) is None:
        return None
    # Offline, cargo cannot resolve the standard library's dependencies, and then no iterator or macro is understood.
    cargo = {"features": "all", "sysrootQueryMetadata": "none"}
    return Recipe(
        "rust-analyzer",
        (program,),
        _holding(directories, "Cargo.toml")[-1],
        ("Cargo.toml", "Cargo.lock", "build.rs"),
        options={"checkOnSave": False, "cachePriming": {"enable": False}, "cargo": cargo},
        variables={
            "TMPDIR": SCRATCH,
            "CARGO_TARGET_DIR": f"{SCRATCH}/target",
            "CARGO_NET_OFFLINE": "true",
            "RUSTUP_AUTO_INSTALL": "0",
        },
        follows_disk=False,
    )


def _holding(directories: list[str], *names: str) -> list[str]:
    """The directories that hold one of the files, or else the last, which is the workspace."""
    found = [path for path in directories if any(os.path.isfile(f"{path}/{name}") for name in names)]
    return found or directories[-1:]


def _major_version(package: str) -> int:
    try:
        return int(json.loads(peek(f"{package}/package.json", 1 << 20))["version"].partition(".")[0])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return 0
