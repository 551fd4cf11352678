"""Stand-ins for text that is only known once the command runs.

They are Unicode noncharacters, so a partly known value is still a plain string that can be joined, split and
passed on.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.options import Options, parse_options

UNSET = "\ufdd0"  # a variable that may hold anything, or nothing
UNKNOWN = "\ufdd1"  # any text, such as a command's output
FETCHED = "\ufdd2"  # text from the network
NAME = "\ufdd3"  # some relative name, which is not empty and does not lead upwards
BREAK = "\ufdd4"  # between the items of an array, which stay apart even in quotes

FILE = f"./{NAME}"  # a name that is known to be a file's, and so no branch's
AROUND_FILE = UNKNOWN * 3  # any text, but made from such a name; all other rules read it as `UNKNOWN`

OPAQUE = (UNSET, UNKNOWN, FETCHED)


def is_known(text: str) -> bool:
    return text.isascii() or not any(mark in text for mark in (*OPAQUE, NAME))


def names_file(text: str) -> bool:
    return FILE in text or AROUND_FILE in text


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def shown(text: str) -> str:
    for mark in (*OPAQUE, NAME):
        text = text.replace(mark, "…")
    return text.replace(BREAK, " ")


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
    name = program.rpartition("/")[2].removesuffix(".exe")
    if name.startswith(("python", "pip", "pypy", "perl", "ruby", "php")):
        name = name.rstrip("0123456789.")
    elif name.startswith(("mkfs.", "newfs_")):
        name = "mkfs"
    return _ALIASES.get(name, name)


# A `container` is made for this command, so only the directories mounted into it matter.
Place = Literal["local", "remote", "container"]

_ALWAYS_SET = ("$", "!", "?", "#", "RANDOM", "USER", "LOGNAME", "UID", "HOSTNAME", "PPID", "BASHPID", "SECONDS")


class Scope(Struct):
    cwd: str  # as it was spelled, with `..` left in; it may hold marks
    environ: Mapping[str, str]
    assigned: dict[str, str] = {}
    outer: "Scope | None" = None
    pushed: tuple[str, ...] = ()
    place: Place = "local"
    mounts: tuple[tuple[str, str], ...] = ()  # a directory in the container, and the local one behind it
    elevated: bool = False

    def child(self) -> "Scope":
        return Scope(self.cwd, self.environ, {}, self, self.pushed, self.place, self.mounts, self.elevated)

    def get(self, name: str) -> str:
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

    def set_arguments(self, arguments: list[str]) -> None:
        self.assigned["@"] = self.assigned["*"] = BREAK.join(arguments)
        for number in range(1, 10):
            self.assigned[str(number)] = arguments[number - 1] if number <= len(arguments) else UNSET

    def locate(self, path: str) -> str:
        return path if path.startswith(("/", *OPAQUE)) else f"{self.cwd}/{path}"

    def change_directory(self, path: str) -> None:
        self.assigned["OLDPWD"] = self.cwd
        located = self.locate(path.replace(UNSET, UNKNOWN)).rstrip("/") or "/"
        self.cwd = located if len(located) < 4096 else UNKNOWN


# `scan` reads a whole directory; `replace` overwrites one; `remove` is the source of a move; `wipe` is a recursive delete.
Touch = Literal["read", "scan", "write", "replace", "mkdir", "chmod", "chmod-tree", "delete", "wipe", "remove"]


class Call(Struct, eq=False):
    name: str  # without its directory
    args: list[str]
    scope: Scope
    stdin: str
    text: str  # the source of the simple command that it comes from
    parent: "Call | None" = None  # the wrapper or shell that runs it
    program: str = ""  # as it was written
    feeder: "Call | None" = None  # the call before it in a pipeline
    _options: Options | None = None

    @property
    def options(self) -> Options:
        if self._options is None:
            self._options = parse_options(self.name, self.args)
        return self._options

    @property
    def operands(self) -> list[str]:
        return self.options.operands

    def has(self, *flags: str) -> bool:
        return self.options.has(*flags)


class Access(Struct):
    touch: Touch
    path: str  # joined to the current directory; it may hold marks and globs
    scope: Scope
    text: str
    call: Call | None = None  # none for a redirection
    copy: str = ""  # where what is read ends up, if it is only copied or moved


class ScriptAnalysis(Struct):
    calls: list[Call] = []
    accesses: list[Access] = []
    alarms: list[tuple[Rule, Call]] = []  # what only the flow of the script shows
    assigned: set[str] = set()
    has_unknown_program: bool = False
