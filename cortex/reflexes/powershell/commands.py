"""Walk one PowerShell command: a function, a cmdlet, a script or a native program. Also `pwsh` and `cmd` themselves."""

import re
from typing import NamedTuple

from cortex.bash.nodes import UnreadableError
from cortex.reflexes.powershell import cmdlets
from cortex.reflexes.powershell.values import Argument, array, as_text, decoded, items, paths, run_unknown
from cortex.reflexes.rules.system import RUN_DOWNLOAD, RUN_REMOTE_CODE
from cortex.reflexes.shell.model import BREAK, CMDLET, FETCHED, UNKNOWN, UNSET, Call, Scope, Walker, is_known

_VALUED_OPTIONS = ("executionpolicy", "ep", "inputformat", "outputformat", "windowstyle", "settingsfile", "version")
_CMD_PROGRAMS = {
    **dict.fromkeys(("del", "erase", "rd", "rmdir"), "rm"),
    **dict.fromkeys(("copy", "xcopy"), "cp"),
    **dict.fromkeys(("move", "ren", "rename"), "mv"),
    "type": "cat",
    "dir": "ls",
    "md": "mkdir",
    "chdir": "cd",
    "format": "mkfs",
}


class Names(NamedTuple):
    """What the script has defined so far, by name in lower case."""

    functions: dict[str, str]  # the source that follows the name
    aliases: dict[str, str]


def run_script(walker: Walker, source: str, parent: Call, scope: Scope, names: Names | None = None) -> str:
    from cortex.reflexes.powershell.reader import Reader  # which imports this module

    if source.lstrip().startswith(FETCHED):
        walker.report(RUN_REMOTE_CODE, parent)
        return UNKNOWN
    return Reader(walker, source, scope, parent, names).run()


def run(walker: Walker, words: list[Argument], piped: str, place: Call, names: Names) -> str:
    """`place` gives the command's scope, source and parent."""
    written = words[0].value.partition(BREAK)[0]
    name = re.sub(r"(?i)^microsoft\.powershell\.\w+\\", "", names.aliases.get(written.lower(), written))
    arguments = words[1:]
    args = [item for argument in arguments if not argument.is_block for item in items(argument.value)]

    def record(program: str) -> Call:
        walker.record(call := Call(CMDLET, args, place.scope, piped, place.text, place.parent, program))
        return call

    # The function may have been defined in a branch that is not taken, so a cmdlet of that name is walked as well.
    if (function := names.functions.pop(name.lower(), None)) is not None:  # so that recursion is not followed
        scope = place.scope.child()
        scope.assigned["args"] = array(argument.value for argument in arguments if not argument.is_parameter)
        output = run_script(walker, f"begin {function}", place, scope, names)
        names.functions[name.lower()] = function
        if not cmdlets.find(name, arguments):
            return output
    if cmdlet := cmdlets.find(name, arguments):
        call = record(written)
        call = call if written.lower() == cmdlet.name.lower() else record(cmdlet.name)
        use = cmdlets.Use(walker, call, cmdlet, arguments, piped)
        if cmdlet.name == "Invoke-Expression":
            return run_script(walker, as_text(use.value("Command") or piped), call, call.scope, names)
        if cmdlet.name == "Set-Alias":
            names.aliases[use.value("Name").lower()] = use.value("Value")
        return "" if use.has("WhatIf") else cmdlet.handler(use)
    name = name.replace("\\", "/")
    if name.lower().endswith(".ps1"):
        return _run_file(walker, name, record(name))
    parent = place.parent
    # It may be an unknown cmdlet, whose case patterns must ignore. And on macOS, `Git` runs git.
    if "/" not in name and (name != name.lower() or "-" in name) and name != "Rscript":
        name, parent = name.lower(), record(written)
    if cmdlets.is_alias(name):
        args = [arg.replace("\\", "/") for arg in args]
    output = walker.command([name, *args], place.scope, as_text(piped) or UNKNOWN, place.text, parent)
    return array(output.splitlines())


def _run_file(walker: Walker, path: str, call: Call) -> str:
    """Only a script that this same command wrote is read."""
    if (code := walker.content(path, call)).startswith(FETCHED):
        walker.report(RUN_DOWNLOAD, call)
    elif code != UNKNOWN:
        run_script(walker, code, call, call.scope.child())
    return run_unknown(walker, call)


def powershell(walker: Walker, call: Call) -> str:
    """The handler of `pwsh` and `powershell`. Their options may be shortened."""
    scope, args = call.scope.child(), list(call.args)
    while args and re.fullmatch(r"(?:--?|/)[A-Za-z]+", args[0]):
        option = args.pop(0).lstrip("-/").lower()
        if "command".startswith(option) or option in ("cwa", "commandwithargs"):
            source = call.stdin if args == ["-"] else " ".join(args)
            return as_text(run_script(walker, source, call, scope))
        if args and ("encodedcommand".startswith(option) or option == "ec"):
            if (source := decoded(args[0], "utf-16-le")) == UNKNOWN:
                raise UnreadableError("its -EncodedCommand cannot be decoded")
            return as_text(run_script(walker, source, call, scope))
        if args and option != "w" and ("workingdirectory".startswith(option) or option == "wd"):
            scope.change_directory("".join(paths(args.pop(0), call)))
        elif option in ("if", "of") or any(valued.startswith(option) for valued in _VALUED_OPTIONS):
            del args[:1]
    if not args or args == ["-"]:
        return as_text(run_script(walker, call.stdin, call, scope))
    if call.name == "powershell" and not args[0].lower().endswith(".ps1"):
        return as_text(run_script(walker, " ".join(args), call, scope))
    return _run_file(walker, args[0].replace("\\", "/"), call)


def cmd(walker: Walker, call: Call) -> str:
    """The handler of `cmd /c`."""
    start = next((at for at, arg in enumerate(call.args) if arg.lower() in ("/c", "/k", "//c")), None)
    if start is None:
        return UNKNOWN
    args, scope = call.args[start + 1 :], call.scope.child()
    line = " ".join(f'"{arg}"' if " " in arg and args[1:] else arg for arg in args).replace("^", "")
    line = re.sub(r"(?i)%(?:userprofile|homepath|home)%", lambda _: scope.get("HOME"), line)
    line = re.sub(r"%\w+%", UNSET, re.sub(r"(?i)%te?mp%", "/tmp", re.sub(r"\d?>&\d", "", line)))
    output = UNKNOWN
    for part in re.findall(r'(?:"[^"]*"|[^&|\n])+', line):
        for target in re.findall(r'>\s*("[^"]*"|[^\s>]+)', part):
            for path in paths(target.strip('"'), call) if target.lower() != "nul" else ():
                walker.touch("write", path, call)
        words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', re.split(r"\d?>", part)[0])]
        if words[:1] == ["if"] and "exist" in words[:3]:
            words = words[words.index("exist") + 2 :]
        if words:
            output = walker.command(_from_cmd(words, call), scope, output, call.text, call)
    return output


def _from_cmd(words: list[str], call: Call) -> list[str]:
    name = words[0].lower().lstrip("@(") if is_known(words[0]) else words[0]
    if name not in _CMD_PROGRAMS and name not in ("cd", "mkdir"):
        return [name, *words[1:]]
    switches = [word.lower() for word in words[1:] if re.fullmatch(r"(?:/[A-Za-z](?::\S*)?)+", word)]
    files = paths(array(word for word in words[1:] if word.lower() not in switches), call)
    is_recursive = _CMD_PROGRAMS.get(name) == "rm" and any("/s" in switch for switch in switches)
    if name == "format":
        files = [f"/dev{file}" for file in files]
    return [_CMD_PROGRAMS.get(name, name), *(["-r"] if is_recursive else []), *files]
