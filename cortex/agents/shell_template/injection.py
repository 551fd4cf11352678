"""Refuse a command in which some program would run a value as code.

Quoting keeps a value from the shell that runs the command, but not from `eval`, `bash -c` or `python -c`. So each value
is replaced by a marker, and the command is walked by the same analyzer that the rules use. A marker that arrives where
code is expected, directly or through variables, pipes and files, is a refusal.

One walk leaves each variable with its last assignment, but a branch may skip that one, and a loop may bring a later one
forward. So for each text with a marker that a variable or a file ever holds, the command is walked again with that text
*pinned*: every read gives it, wherever the read stands. Such a walk can reveal more holders, which are pinned in turn.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from os.path import normpath

from cortex.agents.shell_template.quoting import AS_ARITHMETIC, UnsafeCommand, lay_out
from cortex.bash.lexer import parse
from cortex.bash.nodes import Block, Function, Node, UnreadableError, Variable
from cortex.reflexes.shell.analyzer import Analyzer
from cortex.reflexes.shell.model import BREAK, UNKNOWN, Call, Scope, ScriptAnalysis, is_known, program_name
from cortex.reflexes.shell.options import flag_set, split
from cortex.reflexes.shell.wrappers import SHELLS

_MARKER = re.compile(r"cortexvalue(\d+)x")
_BUDGET = 10_000_000  # for all the walks of one command together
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
# The analyzer cannot tell what these print, but it may be a part of their input.
_FILTERS = _INPUT_IS_DATA | _JQS | flag_set("cut rev paste fold fmt column iconv")
# Any argument of these may be run, or evaluated as the name of a variable.
_ALL_CODE = flag_set("eval let trap alias compgen complete bind fc enable unset getopts parallel watch")
_DECLARING = flag_set("declare typeset local export readonly")


def marker(slot: int) -> str:
    """The text that stands for a slot's value during the check."""
    return f"cortexvalue{slot}x"


def check(source: str, arithmetic: list[str]) -> None:
    """Check a command that holds markers, and evaluates the expressions in `arithmetic`. Raises UnsafeCommand."""
    pending: list[dict[str, str]] = [{}]  # the pins of each walk that is still to do
    seen: set[tuple[str, str]] = set()
    budget = _BUDGET
    while pending:
        tracker, scope = _ValueTracker(pending.pop(), budget), Scope("/", {})
        try:
            tracker.spend(len(source))
            tracker.run(parse(source), scope, UNKNOWN)
            tracker.finish(scope)
        except (UnreadableError, RecursionError) as error:
            raise UnsafeCommand(None, str(error)) from None
        _check_walk(tracker, arithmetic)
        budget = tracker.budget_left
        for name, text in tracker.assignments:
            if _MARKER.search(text) and name not in tracker.pins and (name, text) not in seen:
                seen.add((name, text))
                pending.append(tracker.pins | {name: text})


def _check_walk(tracker: "_ValueTracker", arithmetic: list[str]) -> None:
    """Refuse a marker that one walk brought to a place where it is run or evaluated."""
    evaluated: list[tuple[str, str]] = []  # each expression, and why a value must stay out of it
    for call in tracker.analysis.calls:
        _refuse_values_in(
            call.program, "it would choose the program that runs; name the program, and pass it as an argument"
        )
        for code in _code_arguments(call):
            _refuse_values_in(code if is_known(code) else code + _pipeline_text(call), _AS_CODE.format(name=call.name))
        if call.name in _JQS:
            _check_jq(call)
        if call.name in ("read", "mapfile", "readarray"):
            tracker.assignments += [(name, _markers(_pipeline_text(call))) for name in call.args]
        if call.name == "printf" and call.args[:1] == ["-v"]:
            tracker.assignments += [(name, _markers(" ".join(call.args))) for name in call.args[1:2]]
        if call.name == "let" or (call.name in _DECLARING and _evaluates(call)):
            evaluated.append((" ".join(call.args), _AS_CODE.format(name=call.name)))
    for text, why in [(text, AS_ARITHMETIC) for text in arithmetic + tracker.arithmetic] + evaluated:
        names = _evaluated_names(text, tracker.assignments) | (
            {_ARGUMENTS} if re.search(r"\$\{?[\d@*]", text) else set()
        )
        _refuse_values_in(" ".join(value for name, value in tracker.assignments if name in names), why)
        if _ARGUMENTS in names:
            _refuse_values_in(" ".join(tracker.arguments_given), why)


class _ValueTracker(Analyzer):
    """One walk. It records every assignment, reads what is pinned, and refuses a marker in a nested script."""

    def __init__(self, pins: dict[str, str], budget: int) -> None:
        super().__init__(ScriptAnalysis(), budget)
        self.pins = pins  # the text of each pinned variable, absolute path or `_ARGUMENTS`
        self.assignments: list[tuple[str, str]] = []  # the name, as in `pins`, and the text of each
        self.arguments_given: list[str] = []  # to functions and shells, which get them anew with each call
        self.arithmetic: list[str] = []  # the expressions of the scripts that the command runs
        self._is_in_loop = False

    @property
    def budget_left(self) -> int:
        return self._budget

    def run(self, node: Node, scope: Scope, stdin: str) -> str:
        if isinstance(node, Function) and node.name in self._functions:  # either definition may be the one in force
            node = Function(node.name, Block([self._functions[node.name], node.body]))
        was_in_loop = self._is_in_loop
        self._is_in_loop |= isinstance(node, Block) and node.is_loop
        output = super().run(node, scope, stdin)
        self._is_in_loop = was_in_loop
        return output

    def command(self, argv: list[str], scope: Scope, stdin: str, text: str, parent: Call | None) -> str:
        name, *args = argv or [""]
        if name in self._functions or program_name(name) in SHELLS:
            self.arguments_given += args
        if name == "set" or name in self._running_functions:  # the analyzer does not follow recursion
            self.assignments.append((_ARGUMENTS, BREAK.join(args[args.index("--") + 1 :] if "--" in args else args)))
        if name in ("set", "shift"):  # it may be skipped, or repeated
            before = scope.get("@").split(BREAK)
            shifts = range(len(before) if self._is_in_loop else 1)
            self.assignments += [(_ARGUMENTS, BREAK.join(before[count:])) for count in shifts]
        output = super().command(argv, scope, stdin, text, parent)
        return output + _markers(stdin) if output == UNKNOWN and program_name(name) in _FILTERS else output

    def script(self, source: str, parent: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        _refuse_values_in(source, _AS_CODE.format(name=parent.name))
        try:
            self.arithmetic += lay_out(source).arithmetic
        except UnsafeCommand:
            self.arithmetic.append(source)  # any part of it may be evaluated
        return super().script(source, parent, scope, stdin)

    def assign(self, name: str, value: str, scope: Scope) -> None:
        super().assign(name, value, scope)
        self.assignments.append((name.rstrip("+"), scope.get(name.rstrip("+"))))

    def store(self, path: str, scope: Scope, content: str, *, append: bool = False) -> None:
        super().store(path, scope, content, append=append)
        path = normpath(scope.locate(path))
        self.assignments.append((path, self._contents[path]))

    def _stored(self, path: str) -> str:
        return self.pins.get(normpath(path)) or super()._stored(path)

    def _variable(self, part: Variable, scope: Scope) -> str:
        if self.pins:
            scope = scope.child()
            scope.assigned |= self.pins
            if _ARGUMENTS in self.pins:
                scope.set_arguments(self.pins[_ARGUMENTS].split(BREAK))
        value = super()._variable(part, scope)
        if part.operator and not _MARKER.search(value):  # an edit may keep the value, and a default may be taken
            own = "" if part.operator.endswith("+") else scope.get(part.name)
            value += _markers(own + self.text(part.argument, scope))
        if part.operator in ("=", ":="):
            self.assignments.append((part.name, value))
        return value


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


def _evaluated_names(expression: str, assignments: list[tuple[str, str]]) -> set[str]:
    """The variables that an expression reads. Bash evaluates their texts too, which may name further variables."""
    names: set[str] = set()
    while more := set(re.findall(r"[A-Za-z_]\w*", expression)) - names:
        names |= more
        expression = " ".join(text for name, text in assignments if name in more)
    return names


def _evaluates(call: Call) -> bool:
    """Whether `declare` or the like has a flag, such as `-i`, that makes it evaluate the values."""
    return any(re.fullmatch(r"-\w*[inaA]\w*", arg) for arg in call.args)


def _pipeline_text(call: Call | None) -> str:
    """All the text of a pipeline up to a call. Any value in it may have reached the call's unknown input."""
    return f"{call.text} {' '.join(call.args)} {call.stdin} {_pipeline_text(call.feeder)}" if call else ""


def _markers(text: str) -> str:
    return "".join(marker(int(slot)) for slot in dict.fromkeys(_MARKER.findall(text)))


def _refuse_values_in(text: str, why: str) -> None:
    if found := _MARKER.search(text):
        raise UnsafeCommand(int(found[1]), why)
