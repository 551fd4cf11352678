"""Handlers for the programs that run a command for many paths: `find`, `fd`, `xargs` and `parallel`."""

import shlex

from cortex.reflexes.shell.model import NAME, UNKNOWN, Call, Walker
from cortex.reflexes.shell.options import flag_set, split

_EXECUTING = ("-exec", "-execdir", "-ok", "-okdir")
# The tests of `find` that select only some of the files.
_NARROWING = flag_set(
    "-path -ipath -wholename -regex -iregex -mtime -mmin -atime -amin -ctime -cmin -newer -newermt -size -empty -perm "
    "-user -group -lname -xtype -inum -samefile -links"
)
# The options that take a value.
_XARGS = "-I -n -P -L -d -E -s -a -J --max-args --max-procs --delimiter --arg-file"
_PARALLEL = "-j -n -N -P -S -a -I --jobs --colsep --joblog --timeout --delay --halt --results"


def find(walker: Walker, call: Call) -> str:
    """Represent what `find` selects as globs, then apply `-delete` and `-exec` to those."""
    args = call.args[1:] if call.args[:1] in (["-L"], ["-H"], ["-P"], ["-E"]) else call.args
    count = next((at for at, arg in enumerate(args) if arg.startswith(("-", "(", "!"))), len(args))
    tests, commands = _tests_and_commands(args[count:])
    names = _names(tests)
    walker.spend(20 * max(count, 1) * len(names))
    paths = [f"{start.rstrip('/')}/{name}" for start in args[:count] or ["."] for name in names]
    if "-delete" in tests:
        for path in paths:
            walker.touch("wipe", path, call)
    for command in commands:
        _for_each(walker, call, command, "{}", paths)
    return "\n".join(paths) + "\n"


def _tests_and_commands(args: list[str]) -> tuple[list[str], list[list[str]]]:
    """Separate the commands of `-exec` and the like from the rest of `find`'s expression."""
    tests: list[str] = []
    commands: list[list[str]] = []
    current = tests
    for arg in args:
        if current is tests and arg in _EXECUTING:
            commands.append(current := [])
        elif current is not tests and (arg == ";" or (arg == "+" and current[-1:] == ["{}"])):
            current = tests
        else:
            current.append(arg)
    return tests, commands


def _names(tests: list[str]) -> list[str]:
    """Globs for what the tests select. `*` means that they select everything, or nearly."""
    if "-prune" in tests and "-o" in tests[tests.index("-prune") :]:
        tests = tests[tests.index("-prune") + 1 :]
    names = []
    is_narrowed = False
    for before, test, value in zip(["", *tests], tests, [*tests[1:], ""], strict=False):
        if before in ("!", "-not"):
            continue
        if test in ("-name", "-iname"):
            names.append(value)
        is_narrowed = is_narrowed or test in _NARROWING or (test, value) == ("-type", "l")
    return names or [NAME if is_narrowed else "*"]


def fd(walker: Walker, call: Call) -> str:
    args = call.args
    end = next((at for at, arg in enumerate(args) if arg in ("-x", "-X", "--exec", "--exec-batch")), len(args))
    operands = split(args[:end], "-e -t -d -E --extension --type --exclude --max-depth")[0].operands
    paths = [f"{start}/{NAME}" for start in operands[1:] or ["."]]
    if command := args[end + 1 :]:
        _for_each(walker, call, command if any("{" in arg for arg in command) else [*command, "{}"], "{}", paths)
    return "\n".join(paths) + "\n"


def xargs(walker: Walker, call: Call) -> str:
    options, command = split(call.args, _XARGS, stop_at_operand=True)
    given = (UNKNOWN if options.has("-a", "--arg-file") else call.stdin).replace("\0", "\n")
    slots = options.of("-I", "-J", "--replace") or (["{}"] if options.has("-i", "--replace") else [])
    if slots:
        return _for_each(walker, call, command, slots[0] or "{}", given.splitlines() or [NAME])
    return walker.command([*(command or ["echo"]), *given.split()], call.scope.child(), "", call.text, call)


def parallel(walker: Walker, call: Call) -> str:
    rest = split(call.args, _PARALLEL, stop_at_operand=True)[1]
    end = next((at for at, arg in enumerate(rest) if arg.startswith(":::")), len(rest))
    template = " ".join(rest[:end])
    for item in [arg for arg in rest[end:] if not arg.startswith(":::")] or call.stdin.splitlines():
        quoted = shlex.quote(item)
        walker.spend(len(quoted) * template.count("{}"))
        source = template.replace("{}", quoted) if "{" in template else f"{template} {quoted}" if template else item
        walker.script(source, call, call.scope.child())
    return UNKNOWN


def _for_each(walker: Walker, call: Call, command: list[str], slot: str, items: list[str]) -> str:
    """Walk a command once for each item, with the item in place of `slot`."""
    printed = []
    for item in items:
        walker.spend(sum(len(arg) + len(item) * arg.count(slot) for arg in command))
        argv = [arg.replace(slot, item) for arg in command]
        printed.append(walker.command(argv, call.scope.child(), "", call.text, call))
    return "".join(printed)
