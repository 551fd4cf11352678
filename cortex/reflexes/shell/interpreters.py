"""The handler for interpreters such as `python` and `node`. It finds their code, and has `snippets` scan it.

Both modules are imported only when a command needs them, which spares most hooks the time.
"""

import re

from cortex.reflexes.rules.system import RUN_DOWNLOAD, RUN_REMOTE_CODE
from cortex.reflexes.shell.model import FETCHED, UNKNOWN, Call, Walker
from cortex.reflexes.shell.options import split

_NODE = ("-e -p --eval --print", "-r --require --import --loader --env-file --input-type")
# For each interpreter: the options that carry code, and the others that take a value.
_OPTIONS = {
    **dict.fromkeys(("node", "bun", "deno", "tsx", "ts-node"), _NODE),
    "python": ("-c", "-m -W -X"),
    "ruby": ("-e", "-r -I -C"),
    "perl": ("-e -E", "-M -I -m"),
    "lua": ("-e", "-l"),
    "Rscript": ("-e", ""),
    "php": ("-r", "-d -c"),
}
# Scripts and modules that the rules know as programs.
_LAUNCHERS = ("manage.py", "artisan", "console", "rails", "rake", "setup.py", "cortex")
_MODULES = {"django": "manage.py", "cortex.__main__": "cortex", "cortex.cli": "cortex"}


def interpret(walker: Walker, call: Call) -> str:
    """Scan the code that an interpreter would run, and report code that comes from the network."""
    if call.name == "awk":
        code = "" if call.has("-f") or not call.operands else call.operands[0]
    elif call.name == "bun" and call.args[:1] == ["x"]:
        return walker.command(call.args[1:], call.scope.child(), call.stdin, call.text, call)
    else:
        code = _code(walker, call)
    if code.lstrip().startswith(FETCHED):
        walker.report(RUN_REMOTE_CODE, call)
    elif len(code) > 4:
        from cortex.reflexes.shell.snippets import Snippet

        walker.spend(len(code))
        snippet = Snippet(walker, call, code)
        snippet.scan()
        if call.name == "awk" and FETCHED not in call.stdin:
            return snippet.printed or UNKNOWN
    return FETCHED if FETCHED in call.stdin else UNKNOWN


def _code(walker: Walker, call: Call) -> str:
    """The code from an option, from the input, or from a file that this same command wrote.

    A module or a well-known script, such as `manage.py`, is walked as a command of its own, and gives no code.
    """
    carrying, valued = _OPTIONS[call.name]
    args = ["-e" if arg == "-pe" and call.name == "node" else arg for arg in call.args]
    if call.name == "deno" and args[:1] in (["eval"], ["run"]):
        args = ["-e", *args[1:]] if args[0] == "eval" else args[1:]
    if call.name == "perl":
        args = [re.sub(r"^(-\w*?i)\.\w+$", r"\1", arg) for arg in args]
    options, rest = split(args, f"{carrying} {valued}", stop_at_operand=True)
    if given := options.of(*carrying.split()):
        if call.name in ("perl", "ruby") and options.has("-i", "-n", "-p"):
            for path in rest:
                walker.touch("write" if options.has("-i") else "read", path, call)
        return "\n".join(given)
    if call.name == "python" and (modules := options.of("-m")):
        start = next(at for at, arg in enumerate(args) if arg.endswith(modules[0]))
        _launch(walker, call, [_MODULES.get(modules[0], modules[0]), *args[start + 1 :]])
        return ""
    if not rest or rest[0] in ("-", "/dev/stdin"):
        return "" if options.has("--version", "-V", "-v", "--help") else call.stdin
    if rest[0].startswith(("http://", "https://")):
        return FETCHED
    if rest[0].endswith("cortex/__main__.py"):
        rest = ["cortex", *rest[1:]]
    if rest[0].rpartition("/")[2] in _LAUNCHERS:
        _launch(walker, call, rest)
        return ""
    code = walker.content(rest[0], call)
    if code.startswith(FETCHED) and not rest[0].startswith("/dev/"):
        walker.report(RUN_DOWNLOAD, call)
        return ""
    return code


def _launch(walker: Walker, call: Call, argv: list[str]) -> None:
    """Walk a module or a script as if it were a program of that name."""
    if argv[0] == "json.tool":
        argv = ["cat", *argv[1:2]]
    walker.command([argv[0].rpartition("/")[2], *argv[1:]], call.scope.child(), call.stdin, call.text, call)
