"""Walk a script's syntax tree without running it, and record each program that it calls and each file that it touches.

The walk is an abstract interpretation. Every branch is taken, a `for` loop runs once for each value, and text that
cannot be known is replaced by a placeholder from `model`. Each node returns what it would print, as far as that is
known. That is how a here-document reaches the shell that it is piped to, how `find`'s results reach `xargs`, and how a
download is recognized when something runs it.

What a particular program does is left to its handler, in `builtins`, `wrappers` or `outputs`.
"""

from collections.abc import Callable
from os.path import isfile, normpath, realpath

from msgspec import Struct

from cortex.bash.lexer import parse
from cortex.bash.nodes import (
    MAX_DEPTH,
    TOO_DEEP,
    Block,
    Function,
    Node,
    Pipeline,
    Redirect,
    Simple,
    Substitution,
    UnreadableError,
)
from cortex.config.sources import decoded
from cortex.reflexes.rule import Rule
from cortex.reflexes.rules.system import FORK_BOMB, RUN_DOWNLOAD, RUN_REMOTE_CODE
from cortex.reflexes.shell import builtins, file_access, outputs, wrappers
from cortex.reflexes.shell.expansion import Expander
from cortex.reflexes.shell.model import (
    BREAK,
    FETCHED,
    NAME,
    UNKNOWN,
    UNSET,
    Access,
    Call,
    Scope,
    ScriptAnalysis,
    Touch,
    is_known,
    program_name,
)
from cortex.reflexes.shell.programs import may_be_client
from cortex.util.files import peek
from cortex.util.secrets import is_secret

MAX_LENGTH = 1 << 20
_MAX_APPENDED = 1 << 14  # what is appended to a file of this many characters is not tracked
_TASK_BUDGET = 600_000  # for the files of all the task runners in one command
_MAX_READ = 16 << 20  # bytes, for all the files that one command is given


def analyze(source: str, scope: Scope, stdin: str, analysis: ScriptAnalysis, dialect: str = "bash") -> None:
    """Fill `analysis` from a script. If that raises UnreadableError, what was found until then stays in it."""
    if len(source) > MAX_LENGTH:
        raise UnreadableError("it is longer than 1 MiB")
    budget = 400_000 + 40 * len(source)  # how much work the analysis may take, counted in characters
    analyzer = Analyzer(analysis, budget, opens_files=True)
    try:
        if dialect == "powershell":
            from cortex.reflexes.powershell.reader import Reader

            Reader(analyzer, source, scope, None).run()
        else:
            analyzer.run(parse(source), scope, stdin)
        analyzer.finish(scope)
    except RecursionError:
        raise UnreadableError(TOO_DEEP) from None


class _OutputFile(Struct):
    """A file that standard output is redirected to."""

    path: str
    is_appended: bool


class Analyzer(Expander):
    """The state of one walk. It implements `Walker`, where the methods that handlers call are described."""

    def __init__(self, analysis: ScriptAnalysis, budget: int, *, opens_files: bool = False) -> None:
        self.analysis = analysis
        self._budget = budget
        self._task_budget: int | None = _TASK_BUDGET  # None while it is in use as `_budget`
        self._opens_files = opens_files
        self._bytes_left = _MAX_READ
        self._on_disk: dict[str, str] = {}  # the files that have been opened
        self._inputs: tuple[slice, ...] = ()  # the accesses that feed the command being walked
        self._depth = 0
        self._parent: Call | None = None  # the call whose script is being walked
        self._functions: dict[str, Node] = {}
        self._uncalled_functions: dict[int, Function] = {}  # by the id of the body
        self._traps: list[tuple[str, Call]] = []
        self._running_functions: list[str] = []
        self._in_pipeline = False
        self._stdin = UNKNOWN  # of the command being expanded, whose substitutions inherit it
        self._contents: dict[str, str] = {}  # of the files that the script has written so far
        self._overwritten: set[str] = set()  # those of them that it has not just appended to

    def spend(self, characters: int) -> None:
        self._budget -= characters
        if self._budget < 0:
            raise UnreadableError("its loops and expansions multiply too far")

    def report(self, rule: Rule, call: Call) -> None:
        self.analysis.flow_findings.append((rule, call))

    def substitute(self, part: Substitution, scope: Scope) -> str:
        before = len(accesses := self.analysis.accesses)
        output = self.run(part.body, scope.child(), self._stdin)
        for access in accesses[before:] if scope.task else ():
            access.is_captured = True
        if not part.is_file:
            return output.rstrip("\n")
        name = f"/dev/fd/{len(self._contents) + 63}"
        self._contents[name] = output
        self._overwritten.add(name)
        return name

    def run(self, node: Node, scope: Scope, stdin: str) -> str:
        """Walk one node, and return what it would print."""
        if isinstance(node, Simple):
            return self._simple(node, scope, stdin)
        if isinstance(node, Block):
            return self._block(node, scope, stdin)
        if isinstance(node, Pipeline):
            was_piped, self._in_pipeline = self._in_pipeline, True
            inputs, first = self._inputs, len(self.analysis.accesses)
            for stage in node.stages:
                before = len(calls := self.analysis.calls)
                self._inputs = (*inputs, slice(first, len(self.analysis.accesses)))
                stdin = self.run(stage, scope.child(), stdin)
                if stage is not node.stages[0] and 0 < before < len(calls):
                    calls[-1].feeder = calls[before - 1]
            self._in_pipeline, self._inputs = was_piped, inputs
            return stdin
        self._functions[node.name] = node.body
        self._uncalled_functions[id(node.body)] = node
        return ""

    def defer(self, source: str, call: Call) -> None:
        self._traps.append((source, call))

    def finish(self, scope: Scope) -> None:
        """Walk the code that runs later: traps, and functions that the script defines but does not call."""
        while self._traps:
            source, call = self._traps.pop()
            self.script(source, call, call.scope.child())
        # A harness keeps its shell between commands, so a later one may call these functions.
        while self._uncalled_functions:
            function = self._uncalled_functions.popitem()[1]
            self._function(function.body, Call(function.name, [NAME] * 9, scope.child(), UNKNOWN, function.name))

    def script(self, source: str, parent: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        self.spend(len(source))
        outer, self._parent = self._parent, parent
        self._descend()
        try:
            return self.run(parse(source.replace(BREAK, " "), self._depth), scope, stdin)
        finally:
            self._parent = outer
            self._depth -= 1

    def within_task_budget(self, job: Callable[[], None]) -> None:
        if self._task_budget is None:
            job()
            return
        own, self._budget, self._task_budget = self._budget, self._task_budget, None
        try:
            job()
        except (UnreadableError, RecursionError):
            pass  # what was found until then still counts
        finally:
            self._budget, self._task_budget = own, self._budget

    def task_script(self, source: str, runner: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        state = self._inputs, self._in_pipeline
        try:
            return self.script(source, runner, scope, stdin)
        except UnreadableError:
            self._inputs, self._in_pipeline = state
            self.spend(0)  # an exhausted budget must not be suppressed
            return UNKNOWN

    def command(self, argv: list[str], scope: Scope, stdin: str, text: str, parent: Call | None) -> str:
        start = next((at for at, word in enumerate(argv) if word not in (UNSET, "")), None)
        self.analysis.has_unknown_program |= argv[:1] == [UNSET]
        if start is None:
            return ""
        self.spend(20 + len(argv))
        program = argv[start]
        call = Call(program_name(program), argv[start + 1 :], scope, stdin, text, parent, program)
        if parent:
            parent.is_wrapper = True
        self._descend()
        try:
            if program in self._functions and not (parent and parent.name in ("command", "builtin")):
                return self._function(self._functions[program], call)
            self.analysis.calls.append(call)
            if program.startswith(FETCHED):
                self.report(RUN_REMOTE_CODE, parent or call)
            elif "/" in program and self._contents:
                self.run_file(program, call)
            for effect in file_access.of(call):
                self.touch(effect.touch, effect.path, call, effect.copy)
            handler = builtins.HANDLERS.get(call.name) or wrappers.HANDLERS.get(call.name) or outputs.printed
            output = handler(self, call)
            if not call.is_wrapper and may_be_client(call.name):
                wrappers.unknown_program(self, call)
            return outputs.unknown(call) if output == UNKNOWN else output
        finally:
            self._depth -= 1

    def record(self, call: Call) -> None:
        self.spend(20 + len(call.args))
        self.analysis.calls.append(call)

    def run_file(self, path: str, call: Call) -> str:
        code = self.content(path, call)
        if code.startswith(FETCHED):
            self.report(RUN_REMOTE_CODE if path.startswith("/dev/") else RUN_DOWNLOAD, call)
        elif code != UNKNOWN and (not code.startswith("#!") or code.partition("\n")[0].endswith("sh")):
            scope = call.scope if call.name in ("source", ".") else call.scope.child()
            scope.set_arguments(call.args[call.args.index(path) + 1 :] if path in call.args else call.args)
            return self.script(code, call, scope)
        return UNKNOWN

    def touch(self, touch: Touch, path: str, call: Call, copy: str = "") -> None:
        scope = call.scope
        if path and path != "-":
            self.spend(len(scope.cwd) // 16)
            self.analysis.accesses.append(
                Access(touch, scope.locate(path), scope, call.text, call, copy and scope.locate(copy))
            )

    def content(self, path: str, call: Call) -> str:
        if path in ("-", "/dev/stdin"):
            return call.stdin
        return self._stored(call.scope.locate(path))

    def read(self, path: str, scope: Scope) -> str:
        located = scope.on_host(scope.locate(path))
        if located is None or (located := normpath(located)) in self._overwritten:
            return self._stored(located or "")
        if source := self._copied_to(located):
            return self._stored(source) if normpath(source) in self._overwritten else self._from_disk(source)
        text, appended = self._from_disk(located), self._contents.get(located)
        return text.replace(UNKNOWN, "") + appended if appended else text

    def _from_disk(self, path: str) -> str:
        if path not in self._on_disk:
            self._on_disk[path] = self._open(path)
        return self._on_disk[path]

    def _copied_to(self, path: str) -> str:
        """The file that this command last copied or moved to a path, or an empty string."""
        recent = reversed(self.analysis.accesses[-50:])
        return next((access.path for access in recent if access.copy and normpath(access.copy) == path), "")

    def _open(self, path: str) -> str:
        if not self._opens_files or not is_known(path) or "\0" in path or not isfile(path):
            return UNKNOWN
        is_hidden = is_secret(path) or is_secret(realpath(path))  # a verdict may quote the text
        if is_hidden or not (data := peek(path, self._bytes_left)):
            return UNKNOWN
        self._bytes_left -= len(data)
        try:
            return decoded(data)
        except ValueError:
            return UNKNOWN

    def input_files(self, call: Call) -> list[str]:
        if not self._inputs or all(map(is_known, (call.stdin, *call.args))):
            return []
        feeding = [access for part in self._inputs for access in self.analysis.accesses[part]]
        self.spend(len(feeding))
        return [access.path for access in feeding if access.touch in ("read", "scan")]

    def store(self, path: str, scope: Scope, content: str, *, append: bool = False) -> None:
        path = normpath(scope.locate(path))
        before = self._contents.get(path, "") if append else ""
        if not append:
            self._overwritten.add(path)
        if len(before) < _MAX_APPENDED:
            self._contents[path] = before + content

    def _stored(self, path: str) -> str:
        content = self._contents.get(normpath(path), UNKNOWN) if self._contents else UNKNOWN
        self.spend(len(content))
        return content

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)

    def _simple(self, node: Simple, scope: Scope, stdin: str) -> str:
        self.spend(len(node.words) + len(node.assignments) + len(stdin) // 16 + 1)
        self._stdin = stdin
        first = len(accesses := self.analysis.accesses)
        argv = builtins.declared(self, node.words, scope) or self.arguments(node.words, scope)
        own = scope.child() if argv and node.assignments else scope
        for name, word in node.assignments:
            self.assign(name, self.text(word, own), own)
        if not node.redirects and len(accesses) == first:
            return self.command(argv, own, stdin, node.text, self._parent)
        stdin, targets = self._redirect(node.redirects, scope, stdin, node.text)
        inputs, self._inputs = self._inputs, (*self._inputs, slice(first, len(accesses)))
        output = self.command(argv, own, stdin, node.text, self._parent) if argv else stdin
        self._inputs = inputs
        return self._write_output(output, targets, scope)

    def assign(self, name: str, value: str, scope: Scope) -> None:
        if name.endswith("+"):
            name = name[:-1]
            value = scope.get(name).replace(UNSET, "") + value
            self.spend(len(value))
        scope.assigned[name] = value
        self.analysis.assigned.add(name)

    def _block(self, node: Block, scope: Scope, stdin: str) -> str:
        inputs, first = self._inputs, len(self.analysis.accesses)
        stdin, targets = self._redirect(node.redirects, scope, stdin, "") if node.redirects else (stdin, [])
        if node.redirects:
            self._inputs = (*inputs, slice(first, len(self.analysis.accesses)))
        inner = scope.child() if node.is_subshell else scope
        values = self.arguments(node.values, scope)
        printed = []
        choices: dict[str, dict[str, None]] = {}
        for value in (dict.fromkeys(values) or [NAME]) if node.variable else [""]:
            if node.variable:
                self.assign(node.variable, value, inner)
            for statement in node.body:
                printed.append(self.run(statement, inner, stdin))
                if node.is_conditional and isinstance(statement, Simple) and not statement.words:
                    for name, _ in statement.assignments:
                        choices.setdefault(name, {})[inner.get(name)] = None
        self._inputs = inputs
        # After the branches, a variable stands for each value that one of them gave it.
        inner.assigned |= {name: BREAK.join(held) for name, held in choices.items()}
        return self._write_output("".join(printed), targets, scope)

    def _function(self, body: Node, call: Call) -> str:
        """Walk a call of a shell function. Recursion is not followed; inside a pipeline it is a fork bomb."""
        self._uncalled_functions.pop(id(body), None)
        if call.name in self._running_functions:
            if self._in_pipeline and not call.args:
                self.report(FORK_BOMB, call)
            return UNKNOWN
        scope = call.scope
        callers = {name: scope.get(name) for name in "@*123456789"}
        scope.set_arguments(call.args)
        self._running_functions.append(call.name)
        output = self.run(body, scope, call.stdin)
        self._running_functions.pop()
        scope.assigned |= callers
        return output

    def _redirect(
        self, redirects: list[Redirect], scope: Scope, stdin: str, text: str
    ) -> tuple[str, list[_OutputFile]]:
        """Record the files of the redirections. Return the new input, and the files that get the output."""
        targets = []
        for redirect in redirects:
            operator = redirect.operator
            value = self.text(redirect.target, scope)
            self.spend(len(value))
            if operator.startswith("<<"):
                stdin = value
                continue
            if operator[-1] == "&" and (value.rstrip("-").isdigit() or value == "-"):
                continue
            path = scope.locate(value)
            touch: Touch = "read" if operator == "<" else "write"
            self.analysis.accesses.append(Access(touch, path, scope, text or f"{operator} {value}"))
            if touch == "read":
                stdin = self._stored(path)
            elif redirect.descriptor in ("", "1"):
                targets.append(_OutputFile(path, is_appended=operator.endswith(">>")))
        return stdin, targets

    def _write_output(self, output: str, targets: list[_OutputFile], scope: Scope) -> str:
        """Store the output in the files that it is redirected to, and return what is still printed."""
        for target in targets:
            self.store(target.path, scope, output, append=target.is_appended)
        return "" if targets else output
