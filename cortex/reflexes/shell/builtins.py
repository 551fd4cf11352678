"""Handlers for the shell builtins that change what later commands mean, such as `cd`, `export` and `eval`."""

from cortex.bash.nodes import Word
from cortex.reflexes.shell.model import BREAK, UNKNOWN, UNSET, Call, Handler, Scope, Walker
from cortex.reflexes.shell.options import split

_DECLARING = ("export", "local", "declare", "typeset", "readonly")


def declared(walker: Walker, words: list[Word], scope: Scope) -> list[str]:
    """Expand the words of `export` and the like, which bash does not split. For other commands, return nothing."""
    return [walker.text(word, scope) for word in words] if words and words[0] in _DECLARING else []


def _declare(walker: Walker, call: Call) -> str:
    for arg in call.args:
        name, equals, value = arg.partition("=")
        if equals:
            walker.assign(name, value, call.scope)
    return ""


def _unset(walker: Walker, call: Call) -> str:
    call.scope.assigned |= dict.fromkeys(call.operands, UNSET)
    return ""


def _set(walker: Walker, call: Call) -> str:
    if "--" in call.args:
        call.scope.set_arguments(call.args[call.args.index("--") + 1 :])
    return ""


def _shift(walker: Walker, call: Call) -> str:
    arguments = call.scope.get("@")
    walker.spend(len(arguments))
    if arguments != UNSET:
        call.scope.set_arguments(arguments.split(BREAK)[1:])
    return ""


def _read(walker: Walker, call: Call) -> str:
    """`read` and `mapfile`. A single variable stands for all the lines that it would hold in turn."""
    options = split(call.args, "-p -d -n -N -t -u -a")[0]
    names = options.operands or options.of("-a") or ["REPLY"]
    lines = BREAK.join(call.stdin.splitlines()) if len(names) == 1 else UNKNOWN
    for name in names:
        walker.assign(name, lines, call.scope)
    return ""


def _cd(walker: Walker, call: Call) -> str:
    scope = call.scope
    target = call.operands[0] if call.operands else scope.get("HOME")
    if call.name == "pushd":
        scope.pushed = (*scope.pushed[-50:], scope.cwd)
    scope.change_directory(scope.get("OLDPWD") if target == "-" else target or ".")
    return ""


def _popd(walker: Walker, call: Call) -> str:
    scope = call.scope
    if scope.pushed:
        scope.cwd, scope.pushed = scope.pushed[-1], scope.pushed[:-1]
    return ""


def _eval(walker: Walker, call: Call) -> str:
    return walker.script(" ".join(call.args).removeprefix("-- "), call, call.scope, call.stdin)


def _trap(walker: Walker, call: Call) -> str:
    if len(call.operands) > 1:
        walker.defer(call.operands[0], call)
    return ""


def _source(walker: Walker, call: Call) -> str:
    return walker.run_file(call.args[0], call) if call.args else ""


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_DECLARING, _declare),
    **dict.fromkeys(("read", "mapfile", "readarray"), _read),
    "unset": _unset,
    "set": _set,
    "shift": _shift,
    "cd": _cd,
    "pushd": _cd,
    "popd": _popd,
    "eval": _eval,
    "trap": _trap,
    "source": _source,
    ".": _source,
}
