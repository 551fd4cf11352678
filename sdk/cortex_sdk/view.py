"""`view`. The host finds the targets and fits them into the result's budget; this module names them and prints."""

import ast
import linecache
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice

from cortex_prompts import render
from cortex_sdk import channel, errors, wire

__all__ = ["view"]

_MAX_TARGETS = 100_000  # a generator may be endless
_MAX_DEPTH = 50
_MAX_TEXT = 4096
_MAX_LINE = 1 << 40
_REPEATING = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.GeneratorExp, ast.FunctionDef, ast.AsyncFunctionDef)


class _Usage:
    """What the turn's calls have taken so far."""

    lock = threading.Lock()
    calls = spent = printed = 0


def view(*targets: object) -> None:
    """Print code with line numbers, and return None. The text after a line's number and colon is the file's own.

    A target is any of these, or a list of them:
        "app.py"                  A file. One that is too long shows its outline, or else its start.
        "app.py:10-40"            Those lines. "app.py:10-" goes to the end, and "app.py:10" shows the surroundings.
        "app.py::Cart.total"      A definition. "Cart.total" alone and a pytest id work too.
        a Match, Problem, Symbol  That place in its surroundings.
        "src"                     A map of the directory's files and top-level symbols.
        "a.ipynb", "a.ipynb::3"   A notebook's cells, or one of them, or a range such as 3-5.
        "shop.db"                 A SQLite file's tables.
        "shot.png"                A PNG, JPEG, GIF or WebP image, which you get as an image.

    All targets of a turn share the result's budget, and the large ones give way. After showing the good targets, it
    raises for a bad one.

    Example:
        view("app.py::Cart.total", grep("TODO"), "package.json")
    """
    failures: list[Exception] = []
    wanted = list(islice(_flattened(targets or ".", failures, 0), _MAX_TARGETS))
    with _Usage.lock:
        sites, repeats, ends_program = _calls_in_program()
        _Usage.calls += 1
        later = max(sites - _Usage.calls, 2 if repeats else 0)
        if wanted:
            others = channel.request(wire.OutputSize()) - _Usage.printed
            text, cost, problems = channel.request(
                wire.View(os.getcwdb(), wanted, _Usage.spent, others, later, ends_program)
            )
            _Usage.spent += cost
            _Usage.printed += len(text.encode())
            print(text, end="")
            failures += (errors.rebuild(*problem) for problem in problems)
        elif not failures:
            print(render("view.nothing"))
    if failures:
        for other in failures[1:5]:
            failures[0].add_note(f"{type(other).__name__}: {other}")
        if len(failures) > 5:
            failures[0].add_note(render("view.more-failures"))
        raise failures[0]


def _flattened(targets: Iterable[object], failures: list[Exception], depth: int) -> Iterator[wire.ViewTarget]:
    """The good targets. The errors of the others go into `failures`."""
    items = list(islice(targets, _MAX_TARGETS))
    match items:
        case [str() | os.PathLike() as path, int(line)] | [str() | os.PathLike() as path, int(line), str()]:
            items = [{"file": path, "line": line}]
        case [str() | os.PathLike() as path, int(line), int(end_line)]:
            items = [{"file": path, "line": line, "end_line": end_line}]
    for item in items:
        try:
            if isinstance(item, (str, bytes, os.PathLike)):
                yield wire.ViewTarget(_encoded(item))
            elif hasattr(item, "file") or (isinstance(item, Mapping) and "file" in item):
                yield _place(item)
            elif isinstance(item, Iterable) and depth < _MAX_DEPTH:
                yield from _flattened(item, failures, depth + 1)
            else:
                raise TypeError(render("view.bad-type", kind=type(item).__name__))
        except (TypeError, ValueError) as error:
            failures.append(error)


def _encoded(path: channel.AnyPath) -> bytes:
    raw = os.fsencode(path)
    if not raw.strip() or len(raw) > _MAX_TEXT or b"\0" in raw or (b"\n" in raw.strip() and not os.path.exists(raw)):
        raise ValueError(render("view.not-a-target", text=repr(path[:60] if isinstance(path, str) else raw[:60])))
    return channel.absolute(raw) if raw.startswith(b"/") else raw


def _place(item: object) -> wire.ViewTarget:
    file, line, end_line, name = (
        item.get(field) if isinstance(item, Mapping) else getattr(item, field, None)
        for field in ("file", "line", "end_line", "name")
    )
    if not file:
        raise ValueError(render("view.no-file", what=repr(name or item)[:100]))
    if not line:
        return wire.ViewTarget(_encoded(file))
    if not end_line:
        return wire.ViewTarget(_encoded(file), _number(line))
    return wire.ViewTarget(_encoded(file), _number(line), _number(end_line), name if isinstance(name, str) else "")


def _number(line: int | str) -> int:
    return max(1, min(int(line), _MAX_LINE))


@cache
def _calls_in_program() -> tuple[int, bool, bool]:
    """How many `view` calls the program's source has, whether one may repeat, and whether only they follow the first.

    Text cannot be taken back once it is printed, so this is how a call knows what room to leave for the rest.
    """
    try:
        tree = ast.parse("".join(linecache.getlines(wire.PROGRAM)))
    except (SyntaxError, ValueError, RecursionError):
        return 0, False, False
    repeats = any(_count_calls(node) for node in ast.walk(tree) if isinstance(node, _REPEATING))
    first = next((index for index, statement in enumerate(tree.body) if _count_calls(statement)), 0)
    only_calls = all(isinstance(statement, ast.Expr) and _is_call(statement.value) for statement in tree.body[first:])
    return _count_calls(tree), repeats, only_calls


def _count_calls(tree: ast.AST) -> int:
    return sum(map(_is_call, ast.walk(tree)))


def _is_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "view"
