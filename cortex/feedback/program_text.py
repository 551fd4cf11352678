"""Find the operations that a program spells out, without running it. What it computes cannot be seen this way."""

import ast
import re
import shlex
from collections.abc import Iterator
from typing import Literal

from cortex.types import Kind

_RUNS_COMMAND = (
    r"sh|sh\.(?:start|map)|(?:os\.)?(?:system|popen)|(?:subprocess\.)?(?:run|Popen|(?:check_)?call|\w+output)"
)
_FILE_CALLS: dict[str, Kind] = {
    **dict.fromkeys(("read", "view", "open", "Path", "fs.read", "fs.load", "fs.copy"), "read"),
    **dict.fromkeys(("write", "edit", "fs.write", "fs.edit", "fs.update"), "write"),
    **dict.fromkeys(("fs.remove", "fs.move", "os.remove", "os.unlink", "shutil.rmtree"), "delete"),
}


def operations(code: str) -> Iterator[tuple[Kind | Literal["program", "question"], str]]:
    """The commands, paths and saved programs that calls in the code name, and the options that always need approval."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    values: dict[str, list[ast.expr]] = {}  # all that is assigned to each name
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values.setdefault(node.targets[0].id, []).append(node.value)
        elif isinstance(node, ast.For | ast.comprehension) and isinstance(node.target, ast.Name):
            values.setdefault(node.target.id, []).extend(_items(node.iter, values))
    for call in nodes:
        if not (isinstance(call, ast.Call) and call.args and (name := _called(call.func))):
            continue
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        subjects = _items(call.args[0], values) if name == "sh.map" else call.args[:1]
        texts = [text for subject in subjects for text in _texts(subject, values)]
        if re.fullmatch(_RUNS_COMMAND, name):
            directory = next(_texts(options["cwd"], values), "") if "cwd" in options else ""
            yield from (("shell", f"cd {shlex.quote(directory)} && {text}" if directory else text) for text in texts)
            if any(getattr(options[key], "value", True) for key in ("unconfined", "reveal") if key in options):
                yield "question", name
        elif name == "programs.run":
            yield from (("program", text) for text in texts)
        elif name in _FILE_CALLS:
            yield from ((_FILE_CALLS[name], text) for text in texts)


def _called(function: ast.expr) -> str:
    match function:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner), name):
            return f"{owner}.{name}"
    return ""


def _items(node: ast.expr, values: dict[str, list[ast.expr]]) -> list[ast.expr]:
    """The items of a list, which may be given by its name."""
    lists = values.get(node.id, []) if isinstance(node, ast.Name) else [node]
    return [item for one in lists if isinstance(one, ast.List | ast.Tuple) for item in one.elts]


def _texts(node: ast.expr, values: dict[str, list[ast.expr]]) -> Iterator[str]:
    """The texts that an argument may stand for. A list is a command's words, and a computed part becomes `x`."""
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.Name(name):
            yield from (text for value in values.get(name, ()) for text in _texts(value, {}))
        case ast.List(parts) | ast.Tuple(parts):
            yield shlex.join(next(_texts(part, values), "x") for part in parts)
        case ast.JoinedStr(parts):
            yield "".join(next(_texts(part, values), "x") for part in parts)
        case ast.FormattedValue(value):
            yield from _texts(value, values)
        case ast.BinOp(ast.Constant(str(start)), ast.Add(), rest):
            yield start + next(_texts(rest, values), "x")
