"""Find the code that an interpreter is given on its command line or its input."""

import re
from typing import TYPE_CHECKING

from cortex.reflexes.rules.system import RUN_DOWNLOAD, RUN_REMOTE_CODE
from cortex.reflexes.shell.model import FETCHED, UNKNOWN, Call
from cortex.reflexes.shell.options import split

if TYPE_CHECKING:
    from cortex.reflexes.shell.analyzer import Analyzer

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
_LAUNCHERS = ("manage.py", "artisan", "console", "rails", "rake", "setup.py", "cortex")
_MODULES = {"django": "manage.py", "cortex.__main__": "cortex", "cortex.cli": "cortex"}


def interpret(reader: "Analyzer", call: Call) -> str:
    if call.name == "awk":
        code = "" if call.has("-f") or not call.operands else call.operands[0]
    elif call.name == "bun" and call.args[:1] == ["x"]:
        return reader.command(call.args[1:], call.scope.child(), call.stdin, call.text, call)
    else:
        code = _code(reader, call)
    if code.lstrip().startswith(FETCHED):
        reader.reading.alarms.append((RUN_REMOTE_CODE, call))
    elif len(code) > 4:
        from cortex.reflexes.shell.snippets import Snippet

        reader.spend(len(code))
        snippet = Snippet(reader, call, code)
        snippet.scan()
        if call.name == "awk" and FETCHED not in call.stdin:
            return snippet.printed or UNKNOWN
    return FETCHED if FETCHED in call.stdin else UNKNOWN


def _code(reader: "Analyzer", call: Call) -> str:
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
                reader.touch("write" if options.has("-i") else "read", path, call)
        return "\n".join(given)
    if call.name == "python" and (modules := options.of("-m")):
        start = next(at for at, arg in enumerate(args) if arg.endswith(modules[0]))
        _launch(reader, call, [_MODULES.get(modules[0], modules[0]), *args[start + 1 :]])
        return ""
    if not rest or rest[0] in ("-", "/dev/stdin"):
        return "" if options.has("--version", "-V", "-v", "--help") else call.stdin
    if rest[0].startswith(("http://", "https://")):
        return FETCHED
    if rest[0].endswith("cortex/__main__.py"):
        rest = ["cortex", *rest[1:]]
    if rest[0].rpartition("/")[2] in _LAUNCHERS:
        _launch(reader, call, rest)
        return ""
    code = reader.content(rest[0], call)
    if code.startswith(FETCHED) and not rest[0].startswith("/dev/"):
        reader.reading.alarms.append((RUN_DOWNLOAD, call))
        return ""
    return code


def _launch(reader: "Analyzer", call: Call, argv: list[str]) -> None:
    if argv[0] == "json.tool":
        argv = ["cat", *argv[1:2]]
    reader.command([argv[0].rpartition("/")[2], *argv[1:]], call.scope.child(), call.stdin, call.text, call)
