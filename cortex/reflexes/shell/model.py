"""The data of the shell analysis: calls, file accesses and scopes, and the protocol between handlers and the analyzer.

Text that is known only once the command runs is represented by placeholders. They are Unicode noncharacters, so a
partly known value is still a plain string that can be joined, split and passed on.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, Protocol

from msgspec import Struct

from cortex.bash.nodes import Word
from cortex.config.zones import inside
from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.options import Options, parse_options

UNSET = "\ufdd0"  # a variable that may hold anything, or nothing
UNKNOWN = "\ufdd1"  # any text, such as a command's output
FETCHED = "\ufdd2"  # text from the network
NAME = "\ufdd3"  # some relative name, which is not empty and does not lead upwards
BREAK = "\ufdd4"  # separates the items of an array, which stay separate words even in quotes

FILE = f"./{NAME}"  # the name of some file, which therefore is not the name of a git branch
AROUND_FILE = UNKNOWN * 3  # text that holds such a name; only `names_file` tells it from `UNKNOWN`

# The name of a call of a PowerShell cmdlet, which only patterns match. What it does is recorded as further calls.
CMDLET = "<cmdlet>"

OPAQUE = (UNSET, UNKNOWN, FETCHED)  # the placeholders that may stand for any path at all


def is_known(text: str) -> bool:
    """Whether the text holds no placeholder for unknown text."""
    return text.isascii() or not any(placeholder in text for placeholder in (*OPAQUE, NAME))


def names_file(text: str) -> bool:
    """Whether the text is known to come from a list of files."""
    return FILE in text or AROUND_FILE in text


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def shown(text: str) -> str:
    """The text for a person to read, with an ellipsis for each unknown part."""
    for placeholder in (*OPAQUE, NAME):
        text = text.replace(placeholder, "…")
    return text.replace(BREAK, " ")


# Programs that the rules treat as another one.
_ALIASES = {
    **dict.fromkeys(("gawk", "mawk", "nawk"), "awk"),
    **dict.fromkeys(("podman", "nerdctl"), "docker"),
    **dict.fromkeys(("tofu", "terragrunt"), "terraform"),
    **dict.fromkeys(("typeorm-ts-node-commonjs", "typeorm-ts-node-esm"), "typeorm"),
    "netlify-cli": "netlify",
    "firebase-tools": "firebase",
    "aws-cdk": "cdk",
    "eas-cli": "eas",
    **dict.fromkeys(("cortex-mode", "cortex_mode"), "cortex"),
    **dict.fromkeys(("k", "kubecolor"), "kubectl"),
    "claude-code": "claude",
    "gemini-cli": "gemini",
    **dict.fromkeys(("Remove-Item", "del-cli", "premove"), "rimraf"),
    "trash-cli": "trash",
    "grm": "rm",
    "gfind": "find",
    "fdfind": "fd",
    "nodejs": "node",
    "podman-compose": "docker-compose",
    "flyctl": "fly",
    "gsed": "sed",
    "gmake": "make",
    "pypy": "python",
    "py": "python",
    "mvnw": "mvn",
    "gradlew": "gradle",
    "valkey-cli": "redis-cli",
}


def program_name(program: str) -> str:
    """The name by which the rules know a program: without its directory and version, and with aliases resolved."""
    name = program.rpartition("/")[2].removesuffix(".exe")
    if name.startswith(("python", "pip", "pypy", "perl", "ruby", "php")):
        name = name.rstrip("0123456789.")
    elif name.startswith(("mkfs.", "newfs_")):
        name = "mkfs"
    return _ALIASES.get(name, name)


# Where a command runs. A `container` is created for it, so only the directories that are mounted into it matter.
Machine = Literal["local", "remote", "container"]

_ALWAYS_SET = ("$", "!", "?", "#", "RANDOM", "USER", "LOGNAME", "UID", "HOSTNAME", "PPID", "BASHPID", "SECONDS")


class Mount(Struct):
    """A local directory that is mounted into a container."""

    inside: str
    local: str


class Scope(Struct):
    """The state of one shell: its directory, its variables and the machine that it runs on."""

    cwd: str  # as it was spelled, with `..` left in; it may hold placeholders
    environ: Mapping[str, str]  # it also holds the workspace's path, as `@root`
    assigned: dict[str, str] = {}
    outer: "Scope | None" = None
    pushed: tuple[str, ...] = ()  # the directory stack of `pushd`
    machine: Machine = "local"
    mounts: tuple[Mount, ...] = ()
    elevated: bool = False  # under `sudo` or the like
    task: "Call | None" = None  # the call of `make`, `npm run` or the like from whose file this code comes

    def child(self) -> "Scope":
        """The scope of a subshell or a child process, whose changes do not reach this one."""
        return Scope(self.cwd, self.environ, {}, self, self.pushed, self.machine, self.mounts, self.elevated, self.task)

    def runners(self) -> "Iterator[Call]":
        """The calls of task runners that led to this code, the innermost first."""
        task = self.task
        while task:
            yield task
            task = task.scope.task

    def get(self, name: str) -> str:
        """The value of a variable, or a placeholder."""
        if name == "PWD":
            return self.cwd
        scope: Scope | None = self
        while scope:
            if name in scope.assigned:
                return scope.assigned[name]
            scope = scope.outer
        if name in _ALWAYS_SET:
            return self.environ.get(name) or NAME
        return self.environ.get(name) or UNSET

    def set_by_command(self) -> dict[str, str]:
        """The variables that the command itself has set, as opposed to those that it inherits."""
        return (self.outer.set_by_command() if self.outer else {}) | self.assigned

    def set_arguments(self, arguments: list[str]) -> None:
        """Set `$1` to `$9`, `$@` and `$*`."""
        self.assigned["@"] = self.assigned["*"] = BREAK.join(arguments)
        for number in range(1, 10):
            self.assigned[str(number)] = arguments[number - 1] if number <= len(arguments) else UNSET

    def locate(self, path: str) -> str:
        """Join a path to the current directory, unless it is absolute or may be."""
        return path if path.startswith(("/", *OPAQUE)) else f"{self.cwd}/{path}"

    def on_host(self, path: str) -> str | None:
        """Where a located path lies outside a new container. None if it is not in a mounted directory."""
        if self.machine != "container":
            return path
        path = os.path.normpath(path)
        return next((each.local + path[len(each.inside) :] for each in self.mounts if inside(path, each.inside)), None)

    def change_directory(self, path: str) -> None:
        self.assigned["OLDPWD"] = self.cwd
        located = self.locate(path.replace(UNSET, UNKNOWN)).rstrip("/") or "/"
        self.cwd = located if len(located) < 4096 else UNKNOWN


# How a file is accessed. `scan` reads a whole directory, and `replace` overwrites one. `remove` is what happens to the
# source of a move, and `wipe` is a recursive delete.
Touch = Literal["read", "scan", "write", "replace", "mkdir", "chmod", "chmod-tree", "delete", "wipe", "remove"]


class Call(Struct, eq=False):
    """One run of a program, with its arguments expanded."""

    name: str  # see `program_name`
    args: list[str]
    scope: Scope
    stdin: str
    text: str  # the source of the simple command that it comes from
    parent: "Call | None" = None  # the wrapper or shell that runs it
    program: str = ""  # as it was written
    feeder: "Call | None" = None  # the call before it in a pipeline
    is_wrapper: bool = False  # its arguments hold a command, which is a call of its own
    given: tuple[str, ...] = ()  # the queries or patches that it is given in files
    _options: Options | None = None

    @property
    def options(self) -> Options:
        if self._options is None:
            self._options = parse_options(self.name, self.args)
        return self._options

    @property
    def operands(self) -> list[str]:
        return self.options.operands

    @property
    def supplier(self) -> "Call | None":
        """The call that chooses this one's arguments, through `xargs` or `find -exec`."""
        runner = self.parent
        while runner and runner.name not in ("xargs", "find"):
            runner = runner.parent
        return self.feeder if runner and runner.name == "xargs" else runner

    def has(self, *flags: str) -> bool:
        return self.options.has(*flags)


class Access(Struct):
    """One access to a file, by a program or by a redirection."""

    touch: Touch
    path: str  # joined to the current directory; it may hold placeholders and globs
    scope: Scope
    text: str  # the source to show in a verdict
    call: Call | None = None  # None for a redirection
    copy: str = ""  # where what is read ends up, if it is only copied or moved
    is_captured: bool = False  # it is in a command substitution, so what is read is not printed


class ScriptAnalysis(Struct):
    """Everything that a script was found to do, in order."""

    calls: list[Call] = []
    accesses: list[Access] = []
    flow_findings: list[tuple[Rule, Call]] = []  # rules that fire on the flow of data, such as running a download
    assigned: set[str] = set()  # the names of the variables that the script sets
    has_unknown_program: bool = False  # a variable of unknown value names a program


class Walker(Protocol):
    """What a handler may ask of the analyzer. The methods that walk code return what it would print."""

    def command(self, argv: list[str], scope: Scope, stdin: str, text: str, parent: Call | None) -> str:
        """Walk a command whose arguments are already expanded. `text` is the source to show in a verdict."""

    def script(self, source: str, parent: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        """Parse and walk shell code that `parent` runs."""

    def record(self, call: Call) -> None:
        """Record a call, and leave what it does to the caller."""

    def run_file(self, path: str, call: Call) -> str:
        """Walk a script that this same command wrote. A script on disk is not opened."""

    def within_task_budget(self, job: Callable[[], None]) -> None:
        """Do the work of reading a task runner's files. It has a budget of its own, and stops when that is spent."""

    def task_script(self, source: str, runner: Call, scope: Scope, stdin: str = UNKNOWN) -> str:
        """Walk shell code from a task runner's file, unless it cannot be parsed."""

    def defer(self, source: str, call: Call) -> None:
        """Walk shell code at the end, once the variables that it uses are set."""

    def text(self, word: Word, scope: Scope) -> str:
        """Expand a word to one value."""

    def assign(self, name: str, value: str, scope: Scope) -> None:
        """Set a variable, or append to it if the name ends in `+`."""

    def touch(self, touch: Touch, path: str, call: Call, copy: str = "") -> None:
        """Record an access to a file."""

    def content(self, path: str, call: Call) -> str:
        """What this same command wrote to a file, or `UNKNOWN`."""

    def read(self, path: str, scope: Scope) -> str:
        """What this same command wrote to a file, or else its text on disk. `UNKNOWN` if it is missing or secret."""

    def input_files(self, call: Call) -> list[str]:
        """The files and globs from which the unknown parts of a call's input and arguments may come."""

    def store(self, path: str, scope: Scope, content: str, *, append: bool = False) -> None:
        """Remember what is written to a file."""

    def report(self, rule: Rule, call: Call) -> None:
        """Record that a rule fires on the flow of data into a call."""

    def spend(self, characters: int) -> None:
        """Count work against the budget. Raises UnreadableError once that is used up."""


# Models one program, and returns what the call would print.
Handler = Callable[[Walker, Call], str]
