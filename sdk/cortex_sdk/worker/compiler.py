"""Compile the source that a model sent. It stays real Python, with a few slips forgiven and introspection refused.

The slips are a Markdown fence, a common indent, a top-level `return`, and `await` before an SDK call. The refusal of
names such as `__globals__` is not what makes a worker safe: the confinement is.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from inspect import CO_GENERATOR
from types import CodeType
from typing import Any

from RestrictedPython.transformer import INSPECT_ATTRIBUTES, RestrictingNodeTransformer

from cortex_prompts import render
from cortex_sdk.wire import PROGRAM

# Globals that the compiled code uses. They are not identifiers, so no name in a program can clash with them.
VALUE, MAIN, AWAITED = "<value>", "<module>", "<awaited>"

_INTROSPECTION = (INSPECT_ATTRIBUTES - {"tb_next"}) | {
    *("__globals__", "__subclasses__", "__builtins__", "__code__", "__closure__", "_getframe", "currentframe"),
}
_MAY_INTROSPECT = re.compile("|".join(_INTROSPECTION))
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w +-]*\s*")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_SDK = {"fs", "read", "write", "edit", "exists", "glob", "grep", "search", "sh", "bash", "git", "output", "tools"}
_SDK |= {"programs", "fabric", "view", "outline", "symbols", "refs", "rename", "rewrite", "patch", "fetch"}
_SCHEDULERS = {"gather", "create_task", "ensure_future", "wait_for"}


class Policy(RestrictingNodeTransformer):
    """Refuses the introspection names, and rewrites nothing.

    RestrictedPython's own policy refuses much ordinary code, and slows the rest.
    """

    def check_name(self, node: Any, name: str | None, allow_magic_methods: bool = False) -> None:
        if name in _INTROSPECTION:
            location = (PROGRAM, node.lineno, None, None)
            raise SyntaxError(render("sdk.introspection", name=name), location)

    def check(self, tree: ast.AST) -> None:
        for node in ast.walk(tree):  # not recursive, so a long chain of operators is fine
            if isinstance(node, ast.Attribute):
                self.check_name(node, node.attr)
            elif isinstance(node, ast.alias):
                self.check_name(node, node.name)
            elif isinstance(node, ast.Name) and node.id.startswith("__"):
                self.check_name(node, node.id)


def unfenced(source: str) -> str:
    """The source without a Markdown fence around it. Lines keep their numbers."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n")
    if not source.lstrip().startswith(("```", "~~~")):
        return source
    lines = source.split("\n")
    first = next(at for at, line in enumerate(lines) if line.strip())
    if not (opening := _FENCE.fullmatch(lines[first])):
        return source.strip().strip("`").removeprefix("python ")
    lines[first] = ""
    closings = [at for at, line in enumerate(lines) if line.strip() == opening[1]]
    return "\n".join(lines[: closings[-1]]) if closings else "\n".join(lines).rstrip().removesuffix(opening[1])


def parse(source: str) -> ast.Module:
    """Parse a program, even if all of it is indented."""
    try:
        return ast.parse(source, PROGRAM)
    except IndentationError:
        lines = [line for line in source.split("\n") if line.strip() and not line.lstrip().startswith("#")]
        if not lines or not lines[0][0].isspace():
            raise
    try:
        return ast.parse(textwrap.dedent(source), PROGRAM)
    except IndentationError as error:
        # A string or a comment has less indent than the code around it.
        try:
            tree = ast.increment_lineno(ast.parse(f"if True:\n{source}", PROGRAM), -1)
        except SyntaxError:
            raise error from None
        block = tree.body[0]
        assert isinstance(block, ast.If)
        tree.body[:1] = block.body
        return tree


def build(tree: ast.Module, source: str) -> CodeType:
    """Compile to code that leaves the last expression's value in the global VALUE.

    With a top-level `return`, the code instead defines the function MAIN, which returns the value.
    """
    # Python normalises identifiers, so a name beyond ASCII can be a refused one in another spelling.
    if _MAY_INTROSPECT.search(source) or not source.isascii():
        Policy().check(tree)
    if "await" in source or "async" in source:
        _rewrite_awaits(tree)
    last = tree.body[-1] if tree.body else None
    if "return" in source and any(isinstance(node, ast.Return) for node in _top_level(tree)):
        if isinstance(last, ast.Expr):
            tree.body[-1] = ast.copy_location(ast.Return(last.value), last)
        return _as_function(tree)
    if isinstance(last, ast.Expr):
        target = ast.copy_location(ast.Name(VALUE, ast.Store()), last)
        tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
    return _compile(tree)


def _compile(tree: ast.Module) -> CodeType:
    code: CodeType = compile(tree, PROGRAM, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def _top_level(tree: ast.AST) -> Iterator[ast.AST]:
    """The nodes that are not inside a function, a class or a lambda."""
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, _SCOPES):
            waiting += ast.iter_child_nodes(node)


def _rewrite_awaits(tree: ast.Module) -> None:
    """Make SDK calls awaitable: `await sh(x)` becomes `await AWAITED(sh, x)`, also inside `asyncio.gather`."""
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    awaited = {node.value for node in nodes if isinstance(node, ast.Await)}
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in own and node not in awaited:
            continue  # a program's own `gather` takes plain values, unless it is awaited like asyncio's
        for call in [given for given in _awaited_in(node) if isinstance(given, ast.Call)]:
            root = call.func
            while isinstance(root, (ast.Attribute, ast.Call)):
                root = root.value if isinstance(root, ast.Attribute) else root.func
            if isinstance(root, ast.Name) and (root.id in _SDK or getattr(call.func, "attr", "") == "wait"):
                call.args.insert(0, call.func)
                call.func = ast.copy_location(ast.Name(AWAITED, ast.Load()), call)


def _awaited_in(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions that this node awaits, or hands to asyncio to be awaited."""
    if isinstance(node, ast.Await):
        yield node.value
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _SCHEDULERS:
        for argument in node.args:
            given = argument.value if isinstance(argument, ast.Starred) else argument
            yield from getattr(given, "elts", [getattr(given, "elt", given)])


def _as_function(tree: ast.Module) -> CodeType:
    """The program as the body of a function whose names are all global, as they would be in a module."""
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    body = [node for node in tree.body if node not in futures]
    is_async = False
    for node in _top_level(tree):
        is_async |= isinstance(node, (ast.Await, ast.AsyncFor, ast.AsyncWith)) or bool(getattr(node, "is_async", 0))
        if isinstance(node, ast.AnnAssign):
            node.simple = 0  # a plain annotated name cannot be declared global
    function: Any = ast.parse("async def main(): pass" if is_async else "def main(): pass").body[0]
    function.name, function.body = MAIN, [_without_star(node) for node in body]
    module = ast.Module([*futures, function], [])
    draft = next(code for code in _compile(module).co_consts if isinstance(code, CodeType))
    if draft.co_flags & CO_GENERATOR:
        raise SyntaxError("'yield' outside function")
    if names := [*dict.fromkeys(draft.co_varnames + draft.co_cellvars)]:
        function.body.insert(0, ast.copy_location(ast.Global(names), function))
    return _compile(module)


def _without_star(node: ast.stmt) -> ast.stmt:
    """Turn `from x import *`, which a function cannot hold, into an `exec` of it."""
    if not (isinstance(node, ast.ImportFrom) and node.names[0].name == "*"):
        return node
    return ast.increment_lineno(ast.parse(f"exec({ast.unparse(node)!r}, globals())").body[0], node.lineno - 1)
