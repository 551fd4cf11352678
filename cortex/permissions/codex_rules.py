"""Codex's command rules: the `*.rules` files, and `rules.prefix_rules` in `requirements.toml`.

A rule matches a command that starts with its words, and the strictest rule that matches decides. So an `allow` lifts
nothing. The files are Starlark, whose syntax Python's parser reads. They are never executed: variables, lists, `+`,
f-strings, loops, comprehensions and functions that make rules are worked out here, and anything else is reported.
"""

import ast
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from cortex.permissions.codex_config import Config, Layer
from cortex.permissions.model import Rule, Subject, Unsupported
from cortex.permissions.sources import Sources, table

_ACTIONS: dict[str, Literal["ask", "deny"]] = {"forbidden": "deny", "prompt": "ask", "prompt-user": "ask"}
_PARAMETERS = {
    "prefix_rule": ("pattern", "decision", "match", "not_match", "justification"),
    "network_rule": ("host", "protocol", "decision", "justification"),
}
_MAX_STEPS = 200_000  # of one statement, in which each element of a sum counts too


class HostRule(NamedTuple):
    """For Codex's network proxy."""

    pattern: str
    is_allowed: bool
    text: str
    source: str


class CommandRules:
    def __init__(self, config: Config, sources: Sources) -> None:
        self.rules: list[Rule] = []
        self.hosts: list[HostRule] = []
        self.unsupported: list[Unsupported] = []
        self._read_requirements(config.requirements)
        for path in config.rule_files:
            self._read_file(path, sources)
        self.rules.sort(key=lambda rule: rule.action != "deny")

    def _read_requirements(self, layer: Layer) -> None:
        listed = table(layer.data, "rules").get("prefix_rules", [])
        for rule in listed if isinstance(listed, list) else [listed]:
            pattern = table(rule).get("pattern")
            if isinstance(pattern, list):
                pattern = [table(part).get("token", table(part).get("any_of")) for part in pattern]
            try:
                self._add_prefix_rule({**table(rule), "pattern": pattern}, layer.source)
            except ValueError as error:
                self.unsupported.append(Unsupported(json.dumps(rule, default=str)[:200], layer.source, str(error)))

    def _read_file(self, path: str, sources: Sources) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # about escapes in strings
                statements = ast.parse(sources.text(path)).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            sources.reject(path, f"it is malformed: {error}")
            return
        evaluator = _Evaluator()
        for statement in statements:
            evaluator.steps = 0
            try:
                for name, arguments in evaluator.calls(statement):
                    if name == "prefix_rule":
                        self._add_prefix_rule(arguments, path)
                    else:
                        host, decision = str(arguments.get("host")), arguments.get("decision")
                        if decision != "prompt":  # as for any host that is not listed
                            text = f'network_rule(host="{host}", decision="{decision}")'
                            self.hosts.append(HostRule(host, decision == "allow", text, path))
            except (ValueError, RecursionError) as error:
                line = sources.text(path).split("\n")[statement.lineno - 1 :][:1]
                self.unsupported.append(Unsupported("".join(line).strip()[:200], path, str(error)))

    def _add_prefix_rule(self, arguments: dict[str, Any], source: str) -> None:
        pattern, decision = arguments.get("pattern"), arguments.get("decision", "allow")
        if decision == "allow":
            return
        if not isinstance(decision, str) or decision not in _ACTIONS:
            raise ValueError("its decision is none of allow, prompt and forbidden")
        parts = [part if isinstance(part, list) else [part] for part in pattern] if isinstance(pattern, list) else []
        if not parts or not all(part and all(isinstance(word, str) for word in part) for part in parts):
            raise ValueError("its pattern is no list of words and lists of words")

        def matches(subject: Subject) -> bool:
            words = subject.words
            if len(words) < len(parts) or not (words[0] in parts[0] or os.path.basename(words[0]) in parts[0]):
                return False
            return all(word in part for word, part in zip(words[1:], parts[1:], strict=False))

        shown = {"pattern": pattern, "decision": decision}
        if isinstance(why := arguments.get("justification"), str):
            shown["justification"] = why
        text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in shown.items())
        self.rules.append(Rule(_ACTIONS[decision], f"prefix_rule({text})", source, ("command",), matches))


class _Evaluator:
    """Works out the declarative part of Starlark. Its methods raise ValueError at anything else."""

    def __init__(self) -> None:
        self._variables: dict[str, object] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        self.steps = 0

    def calls(self, statement: ast.stmt) -> Iterator[tuple[str, dict[str, Any]]]:
        """The rules that a statement makes, each with its arguments by name."""
        self._spend(1)
        match statement:
            case ast.Expr(ast.Call(ast.Name(name), positional, keywords)) if name in _PARAMETERS:
                yield name, self._arguments(_PARAMETERS[name], positional, keywords)
            case ast.FunctionDef(name, ast.arguments([], _, None, [], _, None)):
                self._functions[name] = statement
            case ast.Expr(ast.Call(ast.Name(name), positional, keywords)) if name in self._functions:
                yield from self._calls_in(self._functions[name], positional, keywords)
            case ast.Expr(ast.Constant() | ast.Call(ast.Name("host_executable"))) | ast.Pass():
                pass  # `host_executable` only keeps a rule from matching some paths of a program
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.For(target, iterable, body):
                for item in self._list(iterable):
                    self._assign(target, item)
                    for inner in body:
                        yield from self.calls(inner)
            case _:
                raise ValueError("Cortex does not run this kind of Starlark statement")

    def _calls_in(
        self, function: ast.FunctionDef, positional: list[ast.expr], keywords: list[ast.keyword]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        names, outer = [parameter.arg for parameter in function.args.args], self._variables
        defaults = zip(reversed(names), map(self._value, reversed(function.args.defaults)), strict=False)
        self._variables = {**outer, **dict(defaults), **self._arguments(names, positional, keywords)}
        try:
            for statement in function.body:
                yield from self.calls(statement)
        finally:
            self._variables = outer

    def _arguments(
        self, names: Sequence[str], positional: list[ast.expr], keywords: list[ast.keyword]
    ) -> dict[str, Any]:
        if not all(keyword.arg for keyword in keywords):
            raise ValueError("Cortex does not work out `**` in Starlark")
        given = dict(zip(names, positional, strict=False)) | {str(one.arg): one.value for one in keywords}
        return {name: self._value(node) for name, node in given.items() if name not in ("match", "not_match")}

    def _assign(self, target: ast.expr, value: object) -> None:
        match target:
            case ast.Name(name):
                self._variables[name] = value
            case ast.Tuple(targets) if isinstance(value, list) and len(value) == len(targets):
                for one, item in zip(targets, value, strict=True):
                    self._assign(one, item)
            case _:
                raise ValueError("Cortex does not work out this kind of assignment")

    def _value(self, node: ast.expr) -> object:
        self._spend(1)
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.BinOp(left, ast.Add(), right):
                return self._joined([self._value(left), self._value(right)])
            case ast.JoinedStr(parts):
                return self._joined(["", *map(self._value, parts)])
            case ast.FormattedValue(inner, -1, None):
                return self._value(inner)
            case ast.ListComp(element, [ast.comprehension(target, iterable, [])]):
                values = []
                for item in self._list(iterable):
                    self._assign(target, item)
                    values.append(self._value(element))
                return values
        raise ValueError(f"Cortex does not work out `{ast.unparse(node)[:60]}` in Starlark")

    def _list(self, node: ast.expr) -> list[object]:
        if not isinstance(value := self._value(node), list):
            raise ValueError("Cortex loops only over lists in Starlark")
        return value

    def _joined(self, parts: list[Any]) -> object:
        kinds = set(map(type, parts))
        if kinds not in ({str}, {list}):
            raise ValueError("Cortex joins only strings, or only lists, in Starlark")
        self._spend(sum(map(len, parts)))
        return "".join(parts) if kinds == {str} else [item for part in parts for item in part]

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise ValueError("it takes too long to work out")
