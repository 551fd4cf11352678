"""Properties and methods. A static member's target is its type's name in brackets, in lower case."""

from cortex.reflexes.powershell import commands
from cortex.reflexes.powershell.values import array, as_text, decoded, derived, items, paths, run_unknown
from cortex.reflexes.shell.model import BREAK, FETCHED, NAME, Call, Walker
from cortex.reflexes.shell.options import flag_set

_SAME_VALUE = flag_set("fullname path pspath providerpath source content tostring trim trimend trimstart getstring")
_HARMLESS = flag_set(
    "replace split substring contains startswith endswith indexof tolower toupper padleft padright add equals gettype "
    "isnullorempty isnullorwhitespace round exists join format match ismatch matches containskey adddays addhours "
    "getenvironmentvariable tobase64string getbytes getfilename getextension where foreach"
)
_FILE_TYPES = ("[io.file]", "[io.directory]")


def attribute(target: str, name: str) -> str:
    if name in _SAME_VALUE:
        return target
    if name == "name" and FETCHED not in target:
        return array(item.rpartition("/")[2] for item in items(target))
    return NAME if name in ("basename", "count", "length", "id") and FETCHED not in target else derived(target)


def method(walker: Walker, target: str, name: str, given: str, call: Call) -> str:
    """`given` is the array of the arguments."""
    first, _, rest = given.partition(BREAK)
    if name.startswith(("downloadstring", "downloaddata", "getstringasync")):
        return FETCHED
    if name == "downloadfile":
        return _run(walker, call, "curl", first, "-o", *paths(rest, call))
    if name == "invokescript" or (target.endswith("scriptblock]") and name == "create"):
        return derived(commands.run_script(walker, as_text(given), call, call.scope))
    if name == "frombase64string":
        return decoded(first, "utf-8").replace("\0", "")  # the same text, whether it was UTF-8 or UTF-16
    if target == "[io.path]" and name in ("combine", "join", "getfullpath"):
        return "/".join(items(given))
    if name in ("gettemppath", "gettempfilename"):
        return "/tmp/" if name == "gettemppath" else f"/tmp/{NAME}"
    if target in _FILE_TYPES and name not in _HARMLESS:
        return _file_method(walker, name, paths(first, call), rest, call)
    if name == "delete":
        return _run(walker, call, "rm", *(["-r"] if first == "True" else []), *paths(target, call))
    if name in _SAME_VALUE:
        return given if name == "getstring" else target
    if name not in _HARMLESS:
        run_unknown(walker, call)
    return derived(target, given)


def _file_method(walker: Walker, name: str, files: list[str], rest: str, call: Call) -> str:
    if name == "delete":
        return _run(walker, call, "rm", *(["-r"] if rest == "True" else []), *files)
    if name in ("copy", "move"):
        return _run(walker, call, "cp" if name == "copy" else "mv", *files, *paths(rest, call)[:1])
    if name.startswith(("read", "openread", "opentext")):
        return _run(walker, call, "cat", *files)
    if name.startswith(("write", "append", "create", "open")):
        return _run(walker, call, "mkdir" if name == "createdirectory" else "tee", *files)
    return run_unknown(walker, call)


def _run(walker: Walker, call: Call, *argv: str) -> str:
    return walker.command(list(argv), call.scope, "", call.text, call)
