"""Walk the recipes that `just` would run, with their dependencies and arguments.

Strings, variables, `+`, `/`, backticks and the functions that read the environment are evaluated. Any other expression
becomes `NAME`, some relative name.
"""

import os
import re

from msgspec import Struct

from cortex.reflexes.shell.model import NAME, UNKNOWN, UNSET, Call, Scope, Walker
from cortex.reflexes.shell.options import split
from cortex.reflexes.shell.tasks import find_upwards

_FILE_NAMES = ("justfile", "Justfile", ".justfile", "JUSTFILE")
_RUNS_NO_RECIPE = (
    *("-n", "-l", "-s", "-e", "-h", "-V", "--dry-run", "--list", "--show", "--edit", "--help", "--version", "--dump"),
    *("--summary", "--evaluate", "--variables", "--fmt", "--init", "--groups", "--choose", "--completions"),
)
_STRING = r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_VALUE = rf"{_STRING}|\((?:{_STRING}|[^()'\"`]|\([^()]*\))*+\)|[\w-]+(?:\((?:{_STRING}|[^()'\"`])*+\))?"
_PARAMETER = rf"([+*]?)(\$?)([\w-]+)(?:\s*=\s*({_VALUE}))?"
_RECIPE = rf"@?([\w-]+)((?:\s+[+*]?\$?[\w-]+(?:\s*=\s*(?:{_VALUE}))?)*+)\s*:(?!=)(.*)"
_MAX_FILES = 50


class _Recipe(Struct):
    parameters: list[tuple[str, str, str, str]]  # each has `+` or `*`, `$`, its name and its default
    dependencies: str
    attributes: str
    body: list[str] = []


def run(walker: Walker, call: Call, scope: Scope) -> None:
    """Read the justfile, and walk what the call would run."""
    args = list(call.args)
    while "--set" in args[:-2]:  # it is the one option with two values
        at = args.index("--set")
        args[at : at + 3] = ["=".join(args[at : at + 3])]
    options, words = split(args, "-f -d --justfile --working-directory --shell --color", stop_at_operand=True)
    if options.has(*_RUNS_NO_RECIPE):
        return
    overrides = options.of("--set")
    while words and "=" in words[0]:
        overrides.append(words.pop(0))
    invoked_in = scope.cwd
    if words and "/" in words[0]:
        directory, _, name = words.pop(0).rpartition("/")
        scope.change_directory(directory)
        words = [name, *words] if name else words
    given = map(scope.locate, options.of("-f", "--justfile"))
    if path := next(given, "") or next((path for path, _ in find_upwards(walker, scope, *_FILE_NAMES)), ""):
        directory = next(map(scope.locate, options.of("-d", "--working-directory")), os.path.dirname(path))
        justfile = _Justfile(walker, call, scope, directory, invoked_in)
        justfile.read(path)
        justfile.values |= dict(override.partition("=")[::2] for override in overrides)
        justfile.run_all(words)


class _Justfile:
    """The recipes and variables of a justfile and of the files that it imports."""

    def __init__(self, walker: Walker, call: Call, scope: Scope, directory: str, invoked_in: str) -> None:
        self._walker, self._call, self._scope, self._invoked_in = walker, call, scope.child(), invoked_in
        self._scope.cwd = directory
        self._recipes: dict[str, _Recipe] = {}
        self._default: list[str] = []  # the name of the recipe that runs if none is named
        self._aliases: dict[str, str] = {}
        self._modules: dict[str, list[str]] = {}  # the paths at which each may lie
        self._expressions: dict[str, str] = {}
        self._exported: list[str] = []
        self._settings: dict[str, str] = {}
        self._files: list[str] = []
        self._has_run: set[tuple[str, ...]] = set()
        self.values: dict[str, str] = {}

    def read(self, path: str) -> bool:
        """Add a file's recipes and variables. Returns whether it exists."""
        text = UNKNOWN if path in self._files or len(self._files) > _MAX_FILES else self._walker.read(path, self._scope)
        if text == UNKNOWN:
            return False
        self._walker.spend(len(text) // 16)
        self._files.append(path)
        directory, attributes = os.path.dirname(path), ""
        body: list[str] = []
        for line in re.split(r"(?<!\\)\n", text):
            if line[:1] in " \t":
                body.append(line)
                continue
            if line[0] in "[#":
                attributes += line if line[0] == "[" else ""
                continue
            body, line = [], line.replace("\\\n", " ")
            if found := re.match(r"(alias\s+|export\s+|set\s+)?([\w-]+)\s*(?::=\s*(.*)|$)", line):
                kind = (found[1] or "").strip()
                table = {"alias": self._aliases, "set": self._settings}.get(kind, self._expressions)
                table[found[2]] = (found[3] or "true").strip()
                if kind == "export":
                    self._exported.append(found[2])
            elif found := re.match(r"""(import|mod)\??\s+([\w-]*)\s*(?:['"](.*?)['"])?\s*(?:#.*)?$""", line):
                name, given = found[2], found[3] and os.path.join(directory, found[3])
                if found[1] == "import":
                    self.read(given or "")
                else:
                    places = [given, f"{given}/mod.just"] if given else [f"{name}.just", f"{name}/mod.just"]
                    places += (f"{given or name}/{each}" for each in _FILE_NAMES)
                    self._modules[name] = [os.path.join(directory, place) for place in places]
            elif (found := re.match(_RECIPE, line)) and "[windows]" not in attributes:
                self._recipes[found[1]] = _Recipe(re.findall(_PARAMETER, found[2]), found[3], attributes, body)
                if "default" in attributes or (not self._default and path == self._files[0]):
                    self._default = [found[1]]
            attributes = ""
        return True

    def run_all(self, words: list[str]) -> None:
        """Run the recipes that a command line names, each with as many words as it has parameters."""
        for name in self._exported + (list(self._expressions) if "export" in self._settings else []):
            self._scope.assigned[name] = self._variable(name)
        if "working-directory" in self._settings:
            self._scope.change_directory(self._evaluate(self._settings["working-directory"], {}))
        words = words or self._default
        while words:
            name, *words = *self._aliases.get(words[0], words[0]).split("::"), *words[1:]
            if name in self._modules:
                self._run_module(name, words)
            if not (recipe := self._recipes.get(name)):
                return
            count = len(words) if any(parameter[0] for parameter in recipe.parameters) else len(recipe.parameters)
            self._run(name, words[:count])
            words = words[count:]

    def _run_module(self, name: str, words: list[str]) -> None:
        for path in self._modules[name]:
            module = _Justfile(self._walker, self._call, self._scope, os.path.dirname(path), self._invoked_in)
            if module.read(path):
                module.run_all(words)
                return

    def _run(self, name: str, arguments: list[str]) -> None:
        if "::" in name and (module := name.partition("::")[0]) in self._modules:
            self._run_module(module, [name.partition("::")[2], *arguments])
        if (name, *arguments) in self._has_run or not (recipe := self._recipes.get(name)):
            return
        self._has_run.add((name, *arguments))
        scope = self._scope.child()
        local: dict[str, str] = {}
        for at, (variadic, exported, parameter, default) in enumerate(recipe.parameters):
            given = arguments[at:] if variadic else arguments[at : at + 1]
            local[parameter] = " ".join(given) if given else self._evaluate(default, local)
            if exported or "export" in self._settings:
                scope.assigned[parameter] = local[parameter]
        for bracketed, plain in re.findall(
            rf"\(((?:{_STRING}|[^()])*+)\)|([\w:-]+)", recipe.dependencies.split("#")[0]
        ):
            needed, *expressions = re.findall(rf"{_STRING}|[\w:-]+", bracketed) or [plain]
            self._run(needed, [self._evaluate(expression, local) for expression in expressions])
        if "no-cd" in recipe.attributes:
            scope.cwd = self._invoked_in
        for directory in re.findall(r"""working-directory\W+?['"](.*?)['"]""", recipe.attributes):
            scope.change_directory(directory)
        if "positional-arguments" in self._settings or "positional-arguments" in recipe.attributes:
            scope.set_arguments(arguments)
        self._run_body(recipe, scope, local)

    def _run_body(self, recipe: _Recipe, scope: Scope, local: dict[str, str]) -> None:
        from textwrap import dedent

        def interpolated(text: str) -> str:
            return re.sub(r"\{\{\{\{|\{\{(.*?)\}\}", lambda found: self._evaluate(found[1] or "'{{'", local), text)

        body = interpolated(dedent("\n".join(recipe.body)).strip("\n"))
        if body.startswith("#!") or "[script" in recipe.attributes:
            interpreter = body.partition("\n")[0][2:] if body.startswith("#!") else "sh"
            self._walker.task_script(interpreter, self._call, scope, body)
        else:
            for line in re.split(r"(?<!\\)\n", body):
                self._walker.task_script(line.lstrip("@- \t"), self._call, scope.child())

    def _variable(self, name: str) -> str:
        if name not in self.values:
            self.values[name] = NAME  # in case it is defined by itself
            self.values[name] = self._evaluate(self._expressions.get(name, "?"), {})
        return self.values[name]

    def _evaluate(self, expression: str, local: dict[str, str]) -> str:
        pieces = []
        for token in re.findall(rf"{_VALUE}|#.*|\S", expression):
            name, _, inner = token.partition("(")
            if token[0] in "'\"":
                pieces.append(token[1:-1].replace('\\"', '"'))
            elif token[0] == "`":
                printed = self._walker.task_script(token[1:-1], self._call, self._scope.child())
                pieces.append(printed.strip().replace(UNKNOWN, NAME))
            elif token in ("+", "/"):
                pieces.append(token.strip("+"))
            elif inner:
                pieces.append(self._function(name, inner[:-1], local))
            elif token in local or token in self._expressions or token in self.values:
                pieces.append(local[token] if token in local else self._variable(token))
            elif token[0] != "#":
                return NAME
        self._walker.spend(sum(map(len, pieces)) // 8 + len(pieces))
        return "".join(pieces)

    def _function(self, name: str, inner: str, local: dict[str, str]) -> str:
        if name in ("", "quote"):
            value = self._evaluate(inner, local)
            return f"'{value}'" if name else value
        if name in ("env", "env_var", "env_var_or_default"):
            variable, _, default = inner.partition(",")
            value = self._scope.get(self._evaluate(variable, local))
            return self._evaluate(default, local) if value == UNSET and default else value
        directories = {
            "justfile_dir": os.path.dirname(self._files[0]),
            "invocation_dir": self._invoked_in,
            "home_dir": self._scope.get("HOME"),
        }
        return directories.get(name.removesuffix("ectory"), "just" if name == "just_executable" else NAME)
