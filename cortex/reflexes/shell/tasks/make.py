"""Walk the recipes that `make` would run: those of its goals, and of their prerequisites that are out of date.

A conditional whose outcome cannot be told has both of its branches read. Built-in rules and `$(eval ...)` are not
followed.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from cortex.reflexes.shell.model import NAME, UNKNOWN, Call, Scope, Walker, is_glob, is_known
from cortex.reflexes.shell.tasks.make_variables import Variables, closing_bracket, split_arguments, stem

_RUNS_NO_RECIPE = ("-n", "-q", "-t", "--dry-run", "--just-print", "--recon", "--question", "--touch")
_ASSIGNMENT = r"(?s)((?:(?:export|override|private)\s+)*)([^\s:#=]+?)\s*(=|:{1,3}=|[+?!]=)\s*(.*)"
_CONDITIONAL = r"(else\s+)?(ifn?(?:eq|def))\b\s*(.*)|(else|endif)$"
_MAX_INCLUDES = 100
_USES_OF_A_PATTERN = 3  # compiling the fourth file shows nothing new


class _Rule(Struct, eq=False):
    prerequisites: list[str]
    recipe: list[str]
    pattern: str = ""  # of a static pattern rule


def run(walker: Walker, call: Call, scope: Scope) -> None:
    """Read the Makefile, and walk what the call would run."""
    if call.has("-h", "-v", "--help", "--version"):
        return
    for directory in call.options.of("-C", "--directory"):
        scope.change_directory(directory)
    makefile = _Makefile(walker, call, scope)
    goals = [operand for operand in call.operands if "=" not in operand and not operand.isdigit()]
    makefile.variables.values["MAKECMDGOALS"] = " ".join(goals)
    for name, equals, value in (operand.partition("=") for operand in call.operands):
        if equals:
            name = name.rstrip(":+?")
            makefile.variables.values[name] = scope.assigned[name] = value  # a nested make gets them too
            makefile.variables.fixed.add(name)
    if given := call.options.of("-f", "--file", "--makefile"):
        is_read = any([makefile.read(path) for path in given])  # noqa: C419 (each must be read)
    else:
        is_read = any(map(makefile.read, ("GNUmakefile", "makefile", "Makefile")))
    if is_read and not call.has(*_RUNS_NO_RECIPE):
        makefile.export()
        for goal in goals or makefile.variables.expand("$(.DEFAULT_GOAL)").split():
            makefile.make(goal.removeprefix("./"))


class _Makefile:
    """The rules and variables of a Makefile and of the files that it includes."""

    def __init__(self, walker: Walker, call: Call, scope: Scope) -> None:
        self._walker, self._call, self._scope = walker, call, scope
        self.variables = Variables(walker, call, scope)
        self._rules: dict[str, list[_Rule]] = {}
        self._patterns: list[tuple[str, _Rule]] = []
        self._own_variables: dict[str, list[tuple[str, str, str]]] = {}  # each target's name, operator and value
        self._exported: list[str] = []
        self._files: list[str] = []
        self._made: dict[str, bool] = {}
        self._uses: Counter[_Rule] = Counter()

    def read(self, path: str) -> bool:
        """Add a file's rules and variables. Returns whether it exists."""
        if len(self._files) > _MAX_INCLUDES or (text := self._walker.read(path, self._scope)) == UNKNOWN:
            return False
        self._walker.spend(len(text) // 16)
        self._files.append(path)
        self.variables.values["MAKEFILE_LIST"] = " ".join(self._files)
        lines = self._active(iter(re.split(r"(?<!\\)\n", text)))
        recipe: list[str] | None = None
        for line in lines:
            if recipe is not None and line.startswith(self.variables.values.get(".RECIPEPREFIX", "")[:1] or "\t"):
                recipe.append(line[1:])
            elif statement := _joined(line):
                recipe = self._statement(statement, lines)
        return True

    def _active(self, lines: Iterator[str]) -> Iterator[str]:
        """The lines outside the branches that are known not to be taken."""
        # For each open conditional: whether this branch is read, and whether an earlier one was surely taken.
        branches: list[tuple[bool, bool]] = []
        for line in lines:
            is_candidate = line.lstrip(" ").startswith(("if", "else", "endif"))
            if not (is_candidate and (found := re.match(_CONDITIONAL, _joined(line)))):
                if all(is_read for is_read, _ in branches):
                    yield line
                continue
            was_taken = bool((found[1] or found[4]) and branches and branches.pop()[1])
            if found[4] != "endif":
                is_skipped = was_taken or not all(is_read for is_read, _ in branches)
                holds = False if is_skipped else self._holds(found[2], found[3]) if found[2] else True
                branches.append((holds is not False, was_taken or holds is True))

    def _holds(self, keyword: str, text: str) -> bool | None:
        """Whether a condition is true, or None if that cannot be told."""
        expand = self.variables.expand
        if keyword.endswith("def"):
            return self.variables.is_defined(expand(text)) == (keyword == "ifdef")
        is_bracketed = text.startswith("(")
        sides = split_arguments(text[1:-1]) if is_bracketed else re.findall(r"""["'](.*?)["']""", text)
        sides = [expand(side).strip() for side in sides]
        return (sides[0] == sides[1]) == (keyword == "ifeq") if len(sides) == 2 and all(map(is_known, sides)) else None

    def _statement(self, line: str, following: Iterator[str]) -> list[str] | None:
        """Take in a line that is no part of a recipe. If it starts a rule, returns the list for its recipe."""
        variables = self.variables
        keyword, _, rest = re.sub(r"^(?:export|override)\s+(?=define\s)", "", line).replace("\t", " ").partition(" ")
        if found := re.match(_ASSIGNMENT, line):
            name = variables.expand(found[2])
            if "override" in found[1]:
                variables.fixed.discard(name)
            variables.assign(name, found[3], found[4])
            if "export" in found[1]:
                self._exported.append(name)
        elif keyword == "define":
            body = iter(lambda: next(following, "endef").strip(), "endef")
            variables.assign(rest.rstrip(" :+?="), "=", "\n".join(body))
        elif keyword in ("include", "-include", "sinclude"):
            for pattern in variables.expand(rest).split():
                if not all([self.read(path) for path in self._expanded(pattern)]) and not pattern.endswith(".d"):  # noqa: C419
                    variables.undefined = NAME
        elif keyword == "export":
            self._exported += variables.expand(rest).split()
        elif (colon := _outside_brackets(line, ":")) >= 0:
            return self._rule(variables.expand(line[:colon]).rstrip("&").split(), line[colon + 1 :].lstrip(": \t"))
        else:
            variables.expand(line)  # for the commands in it
        return None

    def _expanded(self, pattern: str) -> list[str]:
        if not is_glob(pattern):
            return [pattern]
        from glob import iglob

        return sorted(islice(iglob(pattern, root_dir=self._scope.cwd), _MAX_INCLUDES))

    def _rule(self, targets: list[str], text: str) -> list[str] | None:
        if found := re.match(_ASSIGNMENT, text):
            for target in targets:
                self._own_variables.setdefault(target, []).append((found[2], found[3], found[4]))
            return None
        recipe = []
        if (semicolon := _outside_brackets(text, ";")) >= 0:
            text, recipe = text[:semicolon], [text[semicolon + 1 :]]
        pattern, _, needed = self.variables.expand(text).rpartition(":")
        rule = _Rule([word.removeprefix("./") for word in needed.split() if word != "|"], recipe, pattern.strip())
        for target in targets:
            target = target.replace("\\:", ":").removeprefix("./")
            if "%" in target:
                self._patterns.append((target, rule))
                continue
            self._rules.setdefault(target, []).append(rule)
            if (target[:1] != "." or "/" in target) and not self.variables.values.get(".DEFAULT_GOAL"):
                self.variables.values[".DEFAULT_GOAL"] = target
        return recipe

    def export(self) -> None:
        """Put the exported variables into the environment of the recipes."""
        for name in self._exported:
            self._scope.assigned[name] = self.variables.expand(f"$({name})")

    def make(self, target: str) -> bool:
        """Walk the recipes that bring a target up to date. Returns whether it would be made again."""
        if target in self._made:
            return self._made[target]
        self._made[target] = False
        self._walker.spend(5)
        before = self.variables.values
        if own := self._own_variables.get(target):
            self.variables.values = dict(before)
            for assignment in own:
                self.variables.assign(*assignment)
        rules = self._rules_of(target)
        needed = [word.replace("%", found, 1) for rule, found in rules for word in rule.prerequisites]
        remade = [self.make(word) for word in needed]
        self._made[target] = bool(rules) and (any(remade) or self._is_out_of_date(target, needed))
        for rule, found in rules if self._made[target] else ():
            self._uses[rule] += 1
            if not found or self._uses[rule] <= _USES_OF_A_PATTERN:
                automatic = {"@": target, "*": found, "<": "".join(needed[:1])} | dict.fromkeys("^+?", " ".join(needed))
                self._run(rule.recipe, automatic)
        self.variables.values = before
        return self._made[target]

    def _rules_of(self, target: str) -> list[tuple[_Rule, str]]:
        """The rules for a target, each with what its `%` matches."""
        rules = [(rule, stem(rule.pattern, target) or "") for rule in self._rules.get(target, ())]
        if not any(rule.recipe for rule, _ in rules):
            for pattern, rule in self._patterns:
                found = stem(pattern, target)
                # A rule that matches anything is for goals. On prerequisites, it would make source files.
                is_meant = pattern != "%" or not (rules or self._modified(target))
                if found and rule.recipe and is_meant and all(self._can_make(w, found) for w in rule.prerequisites):
                    return [(rule, found), *rules]
        return rules

    def _can_make(self, prerequisite: str, found: str) -> bool:
        name = prerequisite.replace("%", found, 1)
        return name == prerequisite or name in self._rules or self._modified(name) is not None

    def _is_out_of_date(self, target: str, needed: list[str]) -> bool:
        is_phony = any(target in rule.prerequisites for rule in self._rules.get(".PHONY", ()))
        if is_phony or self._call.has("-B", "--always-make") or (modified := self._modified(target)) is None:
            return True
        return any((self._modified(word) or 0) > modified for word in needed)

    def _modified(self, path: str) -> float | None:
        try:
            return os.stat(self._scope.locate(path)).st_mtime
        except (OSError, ValueError):
            return None

    def _run(self, recipe: list[str], automatic: dict[str, str]) -> None:
        expanded = (self.variables.expand(line, automatic) for line in recipe)
        lines = [line.lstrip("@-+ \t") for text in expanded for line in re.split(r"(?<!\\)\n", text)]
        for source in ["\n".join(lines)] if ".ONESHELL" in self._rules else lines:
            self._walker.task_script(source, self._call, self._scope.child())


def _joined(line: str) -> str:
    """A line without its comment, and with its continuation lines joined."""
    line = re.sub(r"(?s)(?<!\\)#.*", "", line) if "#" in line else line
    return (re.sub(r"\s*\\\n\s*", " ", line) if "\n" in line else line).strip()


def _outside_brackets(text: str, character: str) -> int:
    """The first index of an unescaped character that is not in a variable reference, or -1."""
    at = 0
    while found := re.compile(rf"\$[({{]|(?<!\\){character}").search(text, at):
        if found[0] == character:
            return found.start()
        at = closing_bracket(text, found.start() + 1) + 1
    return -1
