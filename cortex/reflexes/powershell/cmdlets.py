"""The known cmdlets: their parameters, and the POSIX commands or file accesses that do the same."""

import re
from collections.abc import Callable
from typing import NamedTuple

from cortex.reflexes.powershell.values import Argument, array, as_text, derived, items, joined, paths, run_unknown
from cortex.reflexes.shell.model import FETCHED, NAME, UNKNOWN, Call, Touch, Walker, is_glob
from cortex.reflexes.shell.options import flag_set

_SWITCHES = "Recurse Force WhatIf Confirm Verbose Append Raw NoNewline PassThru Wait UseBasicParsing"
_VALUED = (
    "Path LiteralPath Filter Include Exclude Encoding Credential ErrorAction ErrorVariable WarningAction OutVariable "
    "InformationAction ProgressAction InputObject"
)
_OTHER_NAMES = {
    **dict.fromkeys(("literalpath", "lp", "pspath", "filepath"), "Path"),
    "ea": "ErrorAction",
    "ev": "ErrorVariable",
    "wa": "WarningAction",
    "ov": "OutVariable",
    "wi": "WhatIf",
    "args": "ArgumentList",
    "target": "Value",
}
# Aliases on Windows only. Elsewhere they are programs, unless the arguments are those of the cmdlet.
_ALSO_PROGRAMS = flag_set("rm rmdir ls cat cp mv mkdir tee sort diff sleep kill ps curl wget")


class Cmdlet(NamedTuple):
    name: str
    aliases: str
    handler: "Callable[[Use], str]"
    positional: str = ""  # the parameters that need no name, in order; the last takes all that remain
    valued: str = ""  # its other parameters that take a value

    def parameter(self, word: str) -> str:
        """The parameter that a word stands for, which may be any start of its name. Empty if it is not known."""
        start = word[1:].partition(":")[0].lower()
        known = f"{_SWITCHES} {self.positional} {self.valued} {_VALUED} FilePath".split()
        starting = sorted((name for name in known if name.lower().startswith(start)), key=lambda n: n.lower() != start)
        name = _OTHER_NAMES.get(start) or (starting[0] if starting and start else "")
        return _OTHER_NAMES.get(name.lower(), name)


class Use:
    """One call of a cmdlet, with its arguments bound to its parameters."""

    def __init__(self, walker: Walker, call: Call, cmdlet: Cmdlet, arguments: list[Argument], piped: str) -> None:
        self.walker, self.call, self.piped = walker, call, piped
        self.blocks = [argument.value for argument in arguments if argument.is_block]
        self._values: dict[str, list[str]] = {}
        unnamed, waiting, has_ended = [], "", False
        for argument in arguments:
            word = "" if argument.is_block else argument.value
            if waiting:
                self._values.setdefault(waiting, []).append(word)
                waiting = ""
            elif argument.is_parameter and not has_ended:
                name, has_ended = cmdlet.parameter(word), word == "--"
                _, colon, value = word.partition(":")
                if value or (name in _SWITCHES.split() and not colon):
                    self._values.setdefault(name, []).append(value or "True")
                else:
                    waiting = name
            elif not argument.is_block:
                unnamed.append(word)
        free = [name for name in cmdlet.positional.split() if name not in self._values]
        for at, word in enumerate(unnamed if free else ()):
            self._values.setdefault(free[min(at, len(free) - 1)], []).append(word)

    def value(self, *names: str) -> str:
        return array(value for name in names for value in self._values.get(name, ()))

    def has(self, switch: str) -> bool:
        """A dry run counts only if it is certain, and any other switch unless it is certainly off."""
        return self.value(switch) == "True" if switch == "WhatIf" else self.value(switch) not in ("", "False")

    def paths(self, name: str) -> list[str]:
        return paths(self.value(name), self.call)

    def sources(self) -> list[str]:
        """The files in `-Path` or from the pipeline, as far as `-Filter` and `-Include` leave them."""
        found = paths(self.value("Path") or self.piped, self.call)
        if not (globs := items(self.value("Filter", "Include"))):
            return found
        return [path for one in found for path in self.below(re.sub(r"(?:^|/)\*$", "", one) or ".", globs)]

    def below(self, directory: str, globs: list[str]) -> list[str]:
        depths = ("", f"{NAME}/") if self.has("Recurse") else ("",)
        self.walker.spend(len(globs) * (len(directory) + 20))
        return [f"{directory.rstrip('/')}/{depth}{glob}" for depth in depths for glob in globs]

    def run(self, *argv: str, stdin: str = "") -> str:
        output = self.walker.command(list(argv), self.call.scope, as_text(stdin), self.call.text, self.call)
        return array(output.splitlines())

    def touch(self, touch: Touch, files: list[str]) -> str:
        for path in files:
            self.walker.touch(touch, path, self.call)
        return UNKNOWN


def find(name: str, arguments: list[Argument]) -> Cmdlet | None:
    if (cmdlet := _BY_NAME.get(name.lower())) and name.lower() in _ALSO_PROGRAMS:
        named = (one.value for one in arguments if one.is_parameter and len(one.value) > 3)
        return cmdlet if any(map(cmdlet.parameter, named)) else None
    return cmdlet


def is_alias(name: str) -> bool:
    """Whether a program's name is also that of a cmdlet for files, so that its paths may have backslashes."""
    return name in ("rm", "rmdir", "ls", "cat", "cp", "mv", "mkdir", "tee")


def _remove(use: Use) -> str:
    flags = ("r" if use.has("Recurse") else "") + ("f" if use.has("Force") else "")
    return use.run("rm", *([f"-{flags}"] if flags else []), *files) if (files := use.sources()) else ""


def _list(use: Use) -> str:
    globs = items(use.value("Filter", "Include")) or ["*"]
    found = []
    for path in paths(use.value("Path") or use.piped or ".", use.call):
        directory, _, name = path.rpartition("/")
        if is_glob(name):
            found += use.below(directory or ("/" if path[0] == "/" else "."), globs if name == "*" else [name])
        else:  # it may be a file
            found += [path] if "." in name.strip(".") or name.startswith(".e") else use.below(path, globs)
    return array(found)


def _narrow(use: Use) -> str:
    return array(re.sub(r"(?<![^/])\*$", NAME, item) for item in items(use.piped))


def _select(use: Use) -> str:
    return _narrow(use) if use.value("First", "Last", "Index") else use.piped


def _for_each(use: Use) -> str:
    if (member := use.value("MemberName").lower()) in ("fullname", "name", "path"):
        return use.piped
    if member == "delete":
        return use.run("rm", *use.sources())
    return run_unknown(use.walker, use.call) if member else array(use.blocks)


def _write(use: Use) -> str:
    content = use.value("Value", "InputObject") or use.piped
    is_appended = use.has("Append") or use.call.program.lower() == "add-content"
    return use.run("tee", *(["-a"] if is_appended else []), *use.paths("Path"), stdin=content)


def _new(use: Use) -> str:
    targets = use.paths("Path")
    if name := use.value("Name"):
        targets = items(joined(array(targets) or ".", name.replace("\\", "/"), "/"))
    kind = use.value("ItemType", "Type").lower()
    if kind.startswith("d"):
        use.run("mkdir", "-p", *targets)
    elif kind.startswith(("s", "h", "j")):
        use.run("ln", "-s", *use.paths("Value"), *targets)
    else:
        use.run("tee", *targets, stdin=use.value("Value"))
    return array(targets)


def _transfer(program: str) -> Callable[[Use], str]:
    return lambda use: use.run(program, *use.sources(), *(use.paths("Destination") or ["."]))


def _rename(use: Use) -> str:
    for path in use.sources():
        directory, slash, _ = path.rstrip("/").rpartition("/")
        use.run("mv", path, directory + slash + (use.value("NewName") or NAME))
    return ""


def _request(use: Use) -> str:
    options = [
        word
        for flag, values in (("-X", [use.value("Method").upper()]), ("-T", use.paths("InFile")))
        for value in filter(None, values)
        for word in (flag, value)
    ]
    saved = [word for path in use.paths("OutFile") for word in ("-o", path)]
    return use.run("curl", *options, *saved, *items(use.value("Uri")))


def _start(use: Use) -> str:
    """The arguments are joined and split again, as the started program would see them."""
    line = " ".join(items(use.value("ArgumentList")))
    argv = [*use.paths("Path"), *(word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line))]
    use.touch("write", use.paths("RedirectStandardOutput") + use.paths("RedirectStandardError"))
    scope = use.call.scope.child()
    for directory in use.paths("WorkingDirectory"):
        scope.change_directory(directory)
    elevated = ["sudo"] if use.value("Verb").lower() == "runas" else []
    return derived(use.walker.command([*elevated, *argv], scope, "", use.call.text, use.call))


def _join(use: Use) -> str:
    path = use.value("Path") or use.piped
    for child in items(use.value("ChildPath")):
        path = joined(path, child, "/")
    return path


def _compress(use: Use) -> str:
    use.touch("scan", use.sources())
    return use.touch("write", use.paths("DestinationPath"))


def _expand(use: Use) -> str:
    return use.touch("write", [f"{path}/{NAME}" for path in use.paths("DestinationPath") or ["."]])


def _stop(use: Use) -> str:
    names = items(use.value("Name"))
    return use.run("pkill", *names) if names else use.run("kill", *items(use.value("Id") or NAME))


def _as(*argv: str, then: str = "") -> Callable[[Use], str]:
    """A cmdlet that does what this command does, given the values of the parameter `then`."""
    return lambda use: use.run(*argv, *(use.paths(then) if then == "Path" else items(use.value(then))))


def _harmless(use: Use) -> str:
    return FETCHED if FETCHED in use.piped else UNKNOWN


def _read(use: Use) -> str:
    return use.run("cat", *files) if (files := use.sources()) else UNKNOWN


_WEB = "Method OutFile InFile Body Headers ContentType TimeoutSec UserAgent Proxy Form WebSession MaximumRedirection"
_PROCESS = "WorkingDirectory Verb RedirectStandardOutput RedirectStandardError RedirectStandardInput WindowStyle"
_HARMLESS = (
    "Get-Process:gps,ps Get-Command:gcm Get-Help:help Get-Member:gm Get-Module Get-Variable:gv Get-FileHash "
    "Test-Path Test-Json Measure-Object:measure Group-Object:group Compare-Object:compare,diff Format-Table:ft "
    "Format-List:fl Format-Wide:fw ConvertTo-Json ConvertFrom-Json ConvertTo-Csv ConvertFrom-Csv Write-Host "
    "Write-Warning Write-Verbose Out-Null Out-Host Start-Sleep:sleep Split-Path Set-StrictMode Measure-Command "
    "Get-Service Write-Error"
)
_CMDLETS = (
    Cmdlet("Remove-Item", "ri rm rmdir rd del erase", _remove, "Path"),
    Cmdlet("Get-ChildItem", "gci ls dir", _list, "Path Filter", "Depth Attributes"),
    Cmdlet("Get-Item", "gi", lambda use: array(use.sources()), "Path"),
    Cmdlet("Resolve-Path", "rvpa convert-path cvpa", lambda use: array(use.sources()), "Path"),
    Cmdlet("Get-Content", "gc cat type", _read, "Path", "TotalCount Head First Tail Last ReadCount Delimiter"),
    Cmdlet("Import-Csv", "ipcsv", _read, "Path Delimiter", "Header"),
    Cmdlet("Import-Clixml", "", _read, "Path"),
    Cmdlet("Format-Hex", "fhx", _read, "Path", "Count Offset"),
    Cmdlet("Select-String", "sls", lambda use: use.touch("scan", use.sources()), "Pattern Path", "Context"),
    Cmdlet("Set-Content", "sc", _write, "Path Value"),
    Cmdlet("Add-Content", "ac", _write, "Path Value"),
    Cmdlet("Clear-Content", "clc", lambda use: use.run("truncate", "-s", "0", *use.sources()), "Path"),
    Cmdlet("Out-File", "", _write, "Path Encoding", "Width"),
    Cmdlet("Tee-Object", "tee", _write, "Path", "Variable"),
    Cmdlet("Export-Csv", "epcsv", _write, "Path Delimiter"),
    Cmdlet("Export-Clixml", "", _write, "Path", "Depth"),
    Cmdlet("New-Item", "ni", _new, "Path", "ItemType Type Name Value"),
    Cmdlet("mkdir", "md", _as("mkdir", "-p", then="Path"), "Path"),
    Cmdlet("New-TemporaryFile", "", _as("mktemp")),
    Cmdlet("Copy-Item", "cpi cp copy", _transfer("cp"), "Path Destination"),
    Cmdlet("Move-Item", "mi mv move", _transfer("mv"), "Path Destination"),
    Cmdlet("Rename-Item", "rni ren", _rename, "Path NewName"),
    Cmdlet("Compress-Archive", "", _compress, "Path DestinationPath", "CompressionLevel"),
    Cmdlet("Expand-Archive", "", _expand, "Path DestinationPath"),
    Cmdlet("Set-Location", "sl cd chdir", _as("cd", then="Path"), "Path"),
    Cmdlet("Push-Location", "pushd", _as("pushd", then="Path"), "Path"),
    Cmdlet("Pop-Location", "popd", _as("popd")),
    Cmdlet("Get-Location", "gl pwd", _as("pwd")),
    Cmdlet("Get-Date", "", lambda _: NAME),
    Cmdlet("Join-Path", "", _join, "Path ChildPath"),
    Cmdlet("Invoke-WebRequest", "iwr curl wget", _request, "Uri", _WEB),
    Cmdlet("Invoke-RestMethod", "irm", _request, "Uri", _WEB),
    Cmdlet("Invoke-Expression", "iex", _harmless, "Command"),  # `commands` walks its code
    Cmdlet("Set-Alias", "sal new-alias nal", _harmless, "Name Value"),  # `commands` keeps the alias
    Cmdlet("Invoke-Sqlcmd", "", _as("sqlcmd", "-Q", then="Query"), "Query", "ServerInstance Database"),
    Cmdlet("Start-Process", "saps start", _start, "Path ArgumentList", _PROCESS),
    Cmdlet("Stop-Process", "spps kill", _stop, "Id", "Name"),
    Cmdlet("Stop-Service", "spsv", _as("systemctl", "stop", then="Name"), "Name"),
    Cmdlet("Restart-Service", "", _as("systemctl", "restart", then="Name"), "Name"),
    Cmdlet("Stop-Computer", "", _as("shutdown", "now")),
    Cmdlet("Restart-Computer", "", _as("reboot")),
    Cmdlet("Format-Volume", "", _as("mkfs", "/dev/sda")),
    Cmdlet("Clear-Disk", "", _as("wipefs", "-a", "/dev/sda")),
    Cmdlet("Clear-RecycleBin", "", _as("trash-empty")),
    Cmdlet("Write-Output", "echo write", lambda use: use.value("InputObject") or use.piped, "InputObject"),
    Cmdlet("Out-String", "", lambda use: use.piped),
    Cmdlet("Sort-Object", "sort", lambda use: use.piped, "", "Property Descending"),
    Cmdlet("Where-Object", "where ?", _narrow),
    Cmdlet("Select-Object", "select", _select, "", "First Last Index"),
    Cmdlet("ForEach-Object", "foreach %", _for_each, "MemberName"),
    *(
        Cmdlet(name, aliases.replace(",", " "), _harmless)
        for name, _, aliases in (entry.partition(":") for entry in _HARMLESS.split())
    ),
)
_BY_NAME = {name.lower(): cmdlet for cmdlet in _CMDLETS for name in (cmdlet.name, *cmdlet.aliases.split())}
