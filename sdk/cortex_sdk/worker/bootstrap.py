"""Turn the zygote's interpreter into the one that programs see: their globals, and the replaced standard library."""

import builtins
import importlib
import os
import sys
from functools import partial, reduce
from types import BuiltinFunctionType, ModuleType, SimpleNamespace
from typing import Any

import cortex_prompts
from cortex_sdk import (
    channel,
    fabric,
    fetching,
    fs,
    git,
    jobs,
    patch,
    programs,
    references,
    search,
    shell,
    state,
    structural,
    symbols,
    tools,
    transaction,
    view,
    wire,
)
from cortex_sdk.errors import Denied
from cortex_sdk.worker import blocked_calls, commands, files, open_files, results

# Each preloaded module makes every fork a little slower, so these are only the ones that most programs use.
_PRELOADED = ("collections", "datetime", "fnmatch", "functools", "itertools", "math", "shlex", "tempfile", "time")
# The SDK keeps its references to these. Left in `sys.modules`, they would hide a workspace's modules of the same name.
_OUR_DEPENDENCIES = ("RestrictedPython", "landlockpy", "bracex")

_real = SimpleNamespace(putenv=os.putenv)


def output(turn: int) -> str:
    """All that the turn with this number printed, to slice or search. A result that was cut gives the number.

    Raises ValueError if there is no such turn.

    Example:
        output(1).splitlines()[-20:]
    """
    if not isinstance(turn, int) or abs(turn) >= 1 << 63:
        raise TypeError(f"turn must be a turn's number, not {turn!r}")
    return str(channel.request(wire.Output(turn)), "utf-8", "replace")


def prepare() -> dict[str, Any]:
    """Patch the interpreter, once, in the zygote. Returns the names that a program has without an import."""
    cortex_prompts.load_all()
    for name in ("shutil", "tempfile"):  # they hold on to functions of `os`, so they are imported again afterwards
        sys.modules.pop(name, None)
    _replace(
        {**files.replacements(), **open_files.replacements(), **commands.replacements(), **blocked_calls.replacements()}
    )
    commands.patch_popen()
    blocked_calls.install()
    results.patch_json()
    _replace({print: results.short_print(print)})
    shutil: Any = importlib.import_module("shutil")
    shutil.rmtree = files.wrap_rmtree(shutil.rmtree)
    for name in _PRELOADED:
        importlib.import_module(name)
    vars(builtins).update(Denied=Denied, CommandFailed=shell.CommandFailed)

    sys.dont_write_bytecode = True
    sys.argv = [wire.PROGRAM]
    sys.path[:] = [path for path in sys.path if f"{path}/" in files.LIBRARY]
    sys.meta_path[:] = [finder for finder in sys.meta_path if isinstance(finder, (type, blocked_calls.OnImport))]
    for name in [name for name in sys.modules if name.partition(".")[0] in _OUR_DEPENDENCIES]:
        del sys.modules[name]
    names = _program_globals()
    vars(builtins).update(help=partial(_help, names))
    return names


def enter(root: str, environ: dict[bytes, bytes]) -> None:
    """Give a worker its session's workspace and variables."""
    channel.ROOT = root
    sys.path += [root, os.path.join(root, "src")]
    os.environb._data.update(environ)  # type: ignore[attr-defined]  # `os.environ` has the same dictionary
    for name, value in environ.items():
        _real.putenv(name, value)


def _help(names: dict[str, Any], *things: object) -> None:
    """`help()` lists the SDK, since nobody is there to use Python's interactive help. `help("sh")` means `help(sh)`."""
    import pydoc

    if not things:
        print(cortex_prompts.render("help.overview"))
    for thing in things:
        if isinstance(thing, str) and (parts := thing.split("."))[0] in names:
            thing = reduce(getattr, parts[1:], names[parts[0]])
        for one in vars(thing).values() if thing is names["search"] else [thing]:
            if isinstance(one, tools.Tool):  # its methods are only machinery
                print(pydoc.getdoc(type(one)))
            else:
                pydoc.help(one)


def _program_globals() -> dict[str, Any]:
    vars(shell.sh).update(map=shell.map, start=jobs.start, job=jobs.job)
    for module in (fs, fabric):  # so that `dir` shows a program the calls, and not our imports
        vars(module)["__dir__"] = module.__all__.copy
    names: dict[str, Any] = {
        **{name: importlib.import_module(name) for name in ("json", "os", "re", "sys")},
        "Path": importlib.import_module("pathlib").Path,
        "fs": fs,
        **{name: getattr(fs, name) for name in ("read", "write", "edit", "exists")},
        "glob": _callable_glob_module(),
        "grep": search.grep,
        "search": SimpleNamespace(glob=search.glob, grep=search.grep, code=structural.code),
        "view": view.view,
        "outline": symbols.outline,
        "symbols": symbols.symbols,
        "refs": references.refs,
        "rename": references.rename,
        "rewrite": structural.rewrite,
        "patch": patch.patch,
        "fetch": fetching.fetch,
        "sh": shell.sh,
        "bash": shell.sh,
        "git": git.git,
        "state": state.State(),
        "output": output,
        "transaction": transaction.transaction,
        "tools": tools.Tools(),
        "fabric": fabric,
    }
    names["programs"] = programs.Programs(names)
    return names


def _callable_glob_module() -> Any:
    """Make `glob(...)` and `glob.glob(...)` both work, with or without `import glob`."""
    module = importlib.import_module("glob")
    module.__class__ = type("module", (ModuleType,), {"__call__": staticmethod(search.glob)})
    vars(search.glob).update({name: getattr(module, name) for name in module.__all__})
    return search.glob


class _LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """Wraps the replacement of a built-in function, so that it acts like one.

    Stored as a class attribute, a Python function would become a method, whereas a built-in does not.
    """

    def __init__(self, replacement: Any, real: Any) -> None:
        super().__init__(replacement)
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, name, getattr(real, name))

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


def _replace(given: dict[Any, Any]) -> None:
    """Swap each function for its replacement wherever a loaded module holds it, under any name."""
    replacements = {
        real: _LikeBuiltin(ours, real) if isinstance(real, BuiltinFunctionType) else ours
        for real, ours in given.items()
    }
    by_identity = {id(real): replacement for real, replacement in replacements.items()}
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", None)
        if isinstance(names, dict):
            names.update({name: by_identity[id(value)] for name, value in names.items() if id(value) in by_identity})
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supported.update([replacements[real] for real in supported if real in replacements])
