"""Refuse a command in which some program would run a value as code.

Quoting keeps a value from the shell that runs the command, but not from `eval`, `bash -c` or `python -c`. So each value
is replaced by a marker, and the command is walked by the same analyzer that the rules use. A marker that arrives where
code is expected, directly or through variables, pipes and files, is a refusal.
"""

import contextlib
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from cortex.agents.shell_template.quoting import AS_ARITHMETIC, UnsafeCommand, lay_out
from cortex.bash.lexer import parse
from cortex.bash.nodes import UnreadableError
from cortex.reflexes.shell.analyzer import Analyzer
from cortex.reflexes.shell.model import UNKNOWN, Call, Scope, ScriptAnalysis, is_known, program_name
from cortex.reflexes.shell.options import flag_set, split
from cortex.reflexes.shell.wrappers import SHELLS

_MARKER = re.compile(r"cortexvalue(\d+)x")
_ARGUMENTS = "$@"  # one name for all positional parameters
_AS_CODE = """{name} would read it as code; pass it as an argument, as in `bash -c 'echo "$1"' _ {{{{value}}}}`, \
or through the step's `stdin`"""
_AS_FILTER = """{name} would read it as code; pass it by `--arg`, as in `jq --arg name {{{{value}}}} '.[$name]'`, \
or through the step's `stdin`"""
_JQS = flag_set("jq gojq jaq yq")
# How many values each option of jq takes.
_JQ_VALUES = {
    **dict.fromkeys(("--arg", "--argjson", "--slurpfile", "--rawfile", "--argfile"), 2),
    **dict.fromkeys(("--indent", "-L", "--library-path"), 1),
}
_YQ_VALUES = _JQ_VALUES | dict.fromkeys(("-o", "-p", "-I", "--output-format", "--input-format"), 1)
# Each interpreter's options that take code, and its other options that take a value.
_INTERPRETERS = {
    **dict.fromkeys(SHELLS, ("", "-o -O")),
    **dict.fromkeys(("python", "pypy"), ("-c -m", "-W -X")),
    **dict.fromkeys(("node", "bun", "deno", "tsx", "ts-node"), ("-e -p --eval --print", "-r --require")),
    **dict.fromkeys(("perl", "ruby", "lua", "Rscript", "osascript"), ("-e -E", "-I")),
    "php": ("-r", "-d"),
    **dict.fromkeys(("awk", "gawk", "mawk"), ("-e -f --source", "-v -F")),
    **dict.fromkeys(("sed", "gsed"), ("-e -f --expression", "")),
}
_INPUT_IS_DATA = flag_set("awk gawk mawk sed gsed")
# Any argument of these may be run, or evaluated as the name of a variable.
_ALL_CODE = flag_set("eval let trap alias compgen complete bind fc enable unset getopts parallel watch")
_DECLARING = flag_set("declare typeset local export readonly")


def marker(slot: int) -> str:
    """The text that stands for a slot's value during the check."""
    return f"cortexvalue{slot}x"


def check(source: str, arithmetic: list[str]) -> None:
    """Check a command that holds markers, and evaluates the expressions in `arithmetic`. Raises UnsafeCommand."""
    analysis = ScriptAnalysis()
    tracker, scope = _ValueTracker(analysis), Scope("/", {})
    try:
        tracker.run(parse(source), scope, UNKNOWN)
        tracker.finish(scope)
    except (UnreadableError, RecursionError) as error:
        raise UnsafeCommand(None, str(error)) from None
    evaluated: list[tuple[str, str]] = []  # each expression, and why a value must stay out of it
    for call in analysis.calls:
        _refuse_values_in(
            call.program, "it would choose the program that runs; name the program, and pass it as an argument"
        )
        for code in _code_arguments(call):
            _refuse_values_in(code if is_known(code) else code + _pipeline_text(call), _AS_CODE.format(name=call.name))
        if call.name in _JQS:
            _check_jq(call)
        if call.name == "read":
            tracker.assignments += [(name, call.stdin + _pipeline_text(call)) for name in call.args]
        if call.name == "let" or (call.name in _DECLARING and _evaluates(call)):
            evaluated.append((" ".join(call.args), _AS_CODE.format(name=call.name)))
    for text, why in [(text, AS_ARITHMETIC) for text in arithmetic + tracker.arithmetic] + evaluated:
        names = set(re.findall(r"[A-Za-z_]\w*", text)) | ({_ARGUMENTS} if re.search(r"\$\{?[\d@*]", text) else set())
        _refuse_values_in(" ".join(value for name, value in tracker.assignments if name in names), why)


class _ValueTracker(Analyzer):
    """An analyzer that records every assignment, and refuses a marker in a nested script."""

    def __init__(self, analysis: ScriptAnalysis) -> None:
        super().__init__(analysis, budget=10_000_000)
        self.assignments: list[tuple[str, str]] = []  # the name and the value of each
        self.arithmetic: list[str] = []  # the expressions of the scripts that the command runs

    def command(self, argv: list[str], scope: Scope, stdin: str, text: str, parent: Call | None) -> str:
        if argv and (argv[0] in self._functions or program_name(argv[0]) in ("set", *SHELLS)):
            self.assignments.append((_ARGUMENTS, " ".join(argv)))
        return super().command(argv, scope, stdin, text, parent)

    def script(self, source: str, parent: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        _refuse_values_in(source, _AS_CODE.format(name=parent.name))
        with contextlib.suppress(UnsafeCommand):
            self.arithmetic += lay_out(source).arithmetic
        return super().script(source, parent, scope, stdin)

    def assign(self, name: str, value: str, scope: Scope) -> None:
        self.assignments.append((name.rstrip("+"), value))
        super().assign(name, value, scope)


def _code_arguments(call: Call) -> Iterator[str]:
    """The arguments and the input that a program takes as code, as a format, or as the name of a variable."""
    name, args = call.name.rstrip("0123456789."), call.args
    if name in _ALL_CODE:
        yield from args
    elif name in _INTERPRETERS:
        coded, valued = _INTERPRETERS[name]
        yield from _interpreter_code(call, name, coded, valued)
    elif name == "ssh":
        yield from split(args, "-p -i -l -o -F -J -L -R", stop_at_operand=True)[1][1:]
    elif name == "gh":
        yield from split(args, "-q --jq")[0].of("-q", "--jq")
    elif name == "printf":
        options, operands = split(args, "-v", stop_at_operand=True)
        yield from (*options.of("-v"), *operands[:1])
    elif name in ("read", "mapfile", "readarray"):
        yield from args
    elif name in _DECLARING:
        yield from (arg if _evaluates(call) else arg.partition("=")[0] for arg in args)
    elif name in ("[", "test"):  # `-v NAME` evaluates a subscript, and a value can be the `-v` too
        yield from (arg for before, arg in pairwise(args) if before == "-v" or _MARKER.match(before))


def _interpreter_code(call: Call, name: str, coded: str, valued: str) -> Iterator[str]:
    """An interpreter's code, or its script's name. `coded` options take code, and `valued` ones another value."""
    if name == "deno":
        yield from call.args[1:2]
    options, operands = split(call.args, f"{coded} {valued}", stop_at_operand=name not in ("sed", "gsed"))
    operands = operands or options.operands
    if given := options.of(*coded.split()):
        # Python's options end at `-c`, and what follows is the script's own.
        yield from given[:1] if name in ("python", "pypy") else given
    elif operands and operands[0] not in ("-", "/dev/stdin") and not (name in SHELLS and options.has("-s")):
        yield operands[0]
    elif name not in _INPUT_IS_DATA:
        yield call.stdin


def _check_jq(call: Call) -> None:
    """Refuse a value in jq's filter. That is the first operand, or with `-f` the file that it names."""
    counts = _YQ_VALUES if call.name == "yq" else _JQ_VALUES
    data: list[str] = []
    operands, args = [], iter(call.args)
    for arg in args:
        if re.match(r"-[-A-Za-z]", arg):
            data += islice(args, counts.get(arg, 0))
        elif not (call.name == "yq" and arg in ("e", "eval", "ea", "eval-all")):
            operands.append(arg)
    code = operands[0] if operands else ""
    if not is_known(code):
        passed = _MARKER.findall(" ".join(data))
        code += _MARKER.sub(lambda found: "" if found[1] in passed else found[0], _pipeline_text(call))
    _refuse_values_in(code, _AS_FILTER.format(name=call.name))


def _evaluates(call: Call) -> bool:
    """Whether `declare` or the like has a flag, such as `-i`, that makes it evaluate the values."""
    return any(re.fullmatch(r"-\w*[inaA]\w*", arg) for arg in call.args)


def _pipeline_text(call: Call | None) -> str:
    """All the text of a pipeline up to a call. Any value in it may have reached the call's unknown input."""
    return f"{call.text} {' '.join(call.args)} {call.stdin} {_pipeline_text(call.feeder)}" if call else ""


def _refuse_values_in(text: str, why: str) -> None:
    if found := _MARKER.search(text):
        raise UnsafeCommand(int(found[1]), why)
