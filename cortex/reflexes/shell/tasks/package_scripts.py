"""Walk the `package.json` scripts that a package manager would run, with their pre and post scripts and arguments."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

import msgspec

from cortex.reflexes.shell.model import UNKNOWN, Call, Scope, Walker
from cortex.reflexes.shell.options import Options, flag_set, split
from cortex.reflexes.shell.tasks import find_upwards

_DIRECTORY_FLAGS = ("-C", "--prefix", "--dir", "--cwd")
_VALUED = "-C -F --prefix --dir --cwd --filter --workspace --scope --loglevel --reporter --script-shell --registry"
_RUN = ("run", "run-script", "rum", "urn")
_INSTALL_SCRIPTS = ("install", "prepare")
# The scripts that a package manager's own commands run, each with its pre and post script.
_LIFECYCLE = {
    **dict.fromkeys(("test", "t", "tst"), ("test",)),
    **dict.fromkeys(("install", "i", "ci"), _INSTALL_SCRIPTS),
    **dict.fromkeys(("install-test", "it", "cit"), (*_INSTALL_SCRIPTS, "test")),
    "start": ("start",),
    "stop": ("stop",),
    "restart": ("restart",),
    "version": ("version",),
    "pack": ("pack", "prepare"),
    "publish": ("prepublishOnly", "pack", "prepare", "publish"),
}
# In pnpm, yarn and bun, any other first word is a script or a program.
_OWN_COMMANDS = flag_set(
    "add audit bin cache config create dedupe dlx env exec explain fetch global help import info init licenses link "
    "list ll login logout ls node npm outdated owner patch patch-commit plugin pm prune rebuild remove rm root set "
    "setup store tag un uninstall unlink unplug up update upgrade view why workspace workspaces x"
)
# These run several scripts, whose names may be globs.
_RUN_ALL = ("npm-run-all", "run-s", "run-p")
_MAX_PACKAGES = 300


class _Package(msgspec.Struct, eq=False, rename="camel"):
    """The parts of a `package.json` that matter here. Any of them may hold a value of the wrong type."""

    name: Any = ""
    scripts: Any = None
    workspaces: Any = None
    dependencies: Any = None
    dev_dependencies: Any = None
    path: Any = ""  # of its directory; set after decoding

    def script(self, name: str) -> str:
        found = self.scripts.get(name) if isinstance(self.scripts, dict) else None
        return found if isinstance(found, str) else ""

    def needs(self, other: "_Package") -> bool:
        tables = (self.dependencies, self.dev_dependencies)
        return any(isinstance(table, dict) and str(other.name) in table for table in tables)


def run(walker: Walker, call: Call, scope: Scope) -> None:
    """Walk the scripts of each package that the call selects."""
    options, names, arguments = _invocation(call)
    if options.has("--help", "-h", "--version", "-v") or not names:
        return
    for directory in options.of(*_DIRECTORY_FLAGS):
        scope.change_directory(directory)
    runs_hooks = call.name != "node" and not options.has("--ignore-scripts")
    for package in _selected(walker, call, scope, options):
        known = list(package.scripts) if isinstance(package.scripts, dict) else []
        for pattern in names:
            for name in _matching(pattern, known, call):
                for each in (f"pre{name}", name, f"post{name}") if runs_hooks else (name,):
                    if source := package.script(each):
                        own = scope.child()
                        own.cwd, own.assigned["npm_execpath"] = package.path, "npm"
                        walker.task_script(f"{source} {shlex.join(arguments)}" if each == name else source, call, own)


def program_of(walker: Walker, call: Call) -> list[str]:
    """The command in `yarn PROGRAM ARGUMENTS` and the like, or an empty list if the word is anything else."""
    options, names, arguments = _invocation(call)
    is_own = names[:1] == ("deploy",)  # pnpm's own command, and for yarn nearly always a script
    if is_own or len(names) != 1 or names[0] in _LIFECYCLE or not re.fullmatch(r"[\w-]+", names[0]):
        return []
    scope = call.scope.child()
    for directory in options.of(*_DIRECTORY_FLAGS):
        scope.change_directory(directory)
    is_script = any(package.script(names[0]) for package in _selected(walker, call, scope, options))
    return [] if is_script else [names[0], *arguments]


def _invocation(call: Call) -> tuple[Options, tuple[str, ...], list[str]]:
    """The runner's own options, the names of the scripts, and the arguments that are appended to them."""
    if call.name in _RUN_ALL:
        options = split(call.args, "--max-parallel --npm-path")[0]
        return options, tuple(operand.partition(" ")[0] for operand in options.operands), []
    if call.name == "node":
        options = split(call.args, "--run")[0]
        return options, tuple(options.of("--run")), options.operands
    if call.name in ("npm", "turbo", "lerna"):  # these take every option before `--` for themselves
        options = split(call.args, f"{_VALUED} -w")[0]
        rest = options.operands
    else:
        options, rest = split(call.args, _VALUED, stop_at_operand=True)
        if rest[:1] == ["workspace"] and len(rest) > 1:
            options.values["--workspace"], rest = rest[1:2], rest[2:]
        elif rest[:1] == ["workspaces"]:
            options.flags.add("--workspaces")
            rest = split(rest[1 + (rest[1:2] == ["foreach"]) :], "--from --include -j", stop_at_operand=True)[1]
        if rest[:1] and rest[0] in (*_RUN, "install", "i"):
            more, after = split(rest[1:], _VALUED, stop_at_operand=True)
            options.flags |= more.flags
            options.values |= more.values
            rest = [rest[0], *after]
    command, *arguments = rest or ["install" if call.name == "yarn" else ""]
    if call.name == "turbo":
        return options, tuple(arguments if command == "run" else rest), []
    if command in _RUN:
        names, arguments = tuple(arguments[:1]), arguments[1:]
    elif command in _LIFECYCLE and not (call.name == "bun" and command == "test"):
        names = _LIFECYCLE[command]
        if names[0] == "install" and (arguments or options.has("--ignore-scripts", "-g", "--dry-run")):
            names = ()  # installing another package does not run this one's scripts
        elif command == "version" and not arguments:
            names = ()
    else:
        names = () if call.name in ("npm", "lerna") or command in (*_OWN_COMMANDS, "test") else (command,)
    return options, names, arguments[1:] if arguments[:1] == ["--"] else arguments


def _selected(walker: Walker, call: Call, scope: Scope, options: Options) -> list[_Package]:
    """The nearest package, or those of its workspaces that the options name."""
    selectors = options.of("-w", "-F", "--workspace", "--filter", "--scope")
    is_every = options.has("-r", "--recursive", "--workspaces", "-ws", "--ws") or call.name in ("turbo", "lerna")
    is_root = call.name == "pnpm" and options.has("-w", "--workspace-root")
    for path, text in find_upwards(walker, scope, "package.json"):
        package = _decoded(path, text)
        if not (selectors or is_every or is_root):
            return [package]
        if members := list(islice(_workspaces(walker, scope, package), _MAX_PACKAGES)):
            return _filtered(members, selectors, scope) if selectors or is_every else [package]
    return []


def _filtered(members: list[_Package], selectors: list[str], scope: Scope) -> list[_Package]:
    """The packages that the selectors name, less those after `!`. With `...`, their dependencies or dependants too."""
    wanted = [selector for selector in selectors if selector[:1] != "!"]
    chosen = [] if wanted else list(members)
    for selector in wanted:
        related = [member for member in members if _is_named(member, scope, selector)]
        for package in related:  # it grows, which follows the dependencies at every depth
            related += [
                other
                for other in members
                if other not in related
                and (
                    (selector.endswith("...") and package.needs(other))
                    or (selector.startswith("...") and other.needs(package))
                )
            ]
        chosen += related
    excluded = [selector[1:] for selector in selectors if selector[:1] == "!"]
    return [one for one in members if one in chosen and not any(_is_named(one, scope, name) for name in excluded)]


def _workspaces(walker: Walker, scope: Scope, root: _Package) -> Iterator[_Package]:
    from glob import escape, iglob

    globs = root.workspaces.get("packages") if isinstance(root.workspaces, dict) else root.workspaces
    if not isinstance(globs, list):
        listed = walker.read(f"{root.path}/pnpm-workspace.yaml", scope)
        globs = re.findall(r"""(?m)^\s*-\s*['"]?([^\s'"#]+)""", listed)  # not worth the import of a YAML parser
    for glob in globs:
        if isinstance(glob, str) and not glob.startswith("!"):
            # `**` is followed two levels down, since a whole walk would enter `node_modules`.
            for pattern in dict.fromkeys((glob.replace("**", "*"), glob.replace("**", "*/*"))):
                for path in iglob(os.path.join(escape(root.path), pattern, "package.json")):
                    if (text := walker.read(path, scope)) != UNKNOWN:
                        yield _decoded(os.path.normpath(path), text)


def _is_named(package: _Package, scope: Scope, selector: str) -> bool:
    """Whether a selector matches a package's name, that name without its scope, or its directory."""
    selector = selector.removeprefix("...").removesuffix("...").strip("^{}")
    names = (str(package.name), str(package.name).rpartition("/")[2])
    directory = os.path.normpath(scope.locate(selector))
    is_below = fnmatchcase(package.path, directory) or package.path.startswith(f"{directory}/")
    return is_below or selector[:1] == "[" or any(fnmatchcase(name, selector) for name in names)


def _decoded(path: str, text: str) -> _Package:
    try:
        package = msgspec.json.decode(text, type=_Package)
    except (msgspec.DecodeError, UnicodeError):  # the package manager would refuse it too
        package = _Package()
    package.path = os.path.dirname(path)
    return package


def _matching(pattern: str, names: list[str], call: Call) -> list[str]:
    """The scripts that a name selects. pnpm takes a regex, and `npm-run-all` a glob in which `*` stops at a colon."""
    if call.name == "pnpm" and len(pattern) > 2 and pattern[0] == pattern[-1] == "/":
        with suppress(re.error):
            return [name for name in names if re.search(pattern[1:-1], name)]
    if call.name not in _RUN_ALL:
        return [pattern]
    fitting = (name for name in names if fnmatchcase(name, pattern))
    return [name for name in fitting if "**" in pattern or name.count(":") == pattern.count(":")]
