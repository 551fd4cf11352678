"""`view`. The host finds the targets and fits them into the result's budget; this module names them and prints."""

import ast
import linecache
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, wraps
from itertools import islice

from cortex_prompts import abbreviate_list, render
from cortex_sdk import channel, errors, wire
from cortex_sdk.checks.digests import TEST_FILE
from cortex_sdk.checks.results import Problem

__all__ = ["view"]

_MAX_TARGETS = 100_000  # a generator may be endless
_MAX_PROBLEM_PLACES = 6
_MAX_DEPTH = 50
_MAX_TEXT = 4096
_MAX_LINE = 1 << 40
_REPEATING = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.GeneratorExp, ast.FunctionDef, ast.AsyncFunctionDef)
_SHORT_CALLS = {
    *("edit", "write", "patch", "rewrite", "len", "fs.update", "os.chdir"),
    *("git.status", "git.branch", "git.add", "git.commit"),
}
_SHORT_OUTPUT = 150  # characters
_LOGGED_COMMITS = 10  # the default of `git.log`


class _Usage:
    """What the turn's calls have taken so far."""

    lock = threading.Lock()
    calls = spent = printed = 0


def _explaining_keywords(function: Callable[..., None]) -> Callable[..., None]:
    """Models pass the keywords of `read` and of other tools. Python's own error would not say what to write."""

    @wraps(function)
    def call(*targets: object, **keywords: object) -> None:
        if keywords:
            raise TypeError(render("view.keywords", target=_intended(targets, keywords)))
        function(*targets)

    return call


def _intended(targets: tuple[object, ...], keywords: dict[str, object]) -> str:
    def given(*names: str) -> object:
        return next((keywords[name] for name in names if keywords.get(name) is not None), "")

    path = targets[0] if targets else given("path", "file", "file_path", "target")
    if not path or not isinstance(path, (str, os.PathLike)):
        return 'grep("word", context=5)' if "context" in keywords else '"a.py:10-40"'
    first, last = given("start_line", "start", "offset", "line"), given("end_line", "end")
    match given("lines", "view_range", "range"), given("limit"), first or 1:
        case [start, end], _, _:
            first, last = start, "" if end == -1 else end
        case _, int(limit), int(start):
            last = start + limit - 1
    if part := given("symbol", "cell"):
        return f'"{path}::{part}"'
    if "line" in keywords and not last:
        return f'"{path}:{first}"'
    return f'"{path}:{first or 1}-{last}"' if first or last else f'"{path}"'


@_explaining_keywords
def view(*targets: object) -> None:
    """Print code with line numbers, and return None. The text after a line's number and colon is the file's own.

    A target is any of these, or a list of them:
        "app.py"                  A file. One that is too long shows its outline, its start, or both.
        "app.py:10-40"            Those lines. "app.py:10-" goes to the end, and "app.py:10" shows the surroundings.
        "app.py::Cart.total"      A definition. "Cart.total" alone and a pytest id work too.
        a Match, Problem, Symbol  That place in its surroundings, which are smaller for many matches.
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
        _Usage.calls += 1
        later, outputs = _still_to_come(_Usage.calls)
        if wanted:
            sizes = [_expected_size(output) for output in outputs]
            others = channel.request(wire.OutputSize()) - _Usage.printed + sum(filter(None, sizes))
            text, cost, problems = channel.request(
                wire.View(os.getcwdb(), wanted, _Usage.spent, others, later, None not in sizes)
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
        case [Problem(), *_] if all(isinstance(item, Problem) for item in items):
            items = [*_telling([item for item in items if isinstance(item, Problem)])]
    for item in items:
        try:
            if isinstance(item, (str, bytes, os.PathLike)):
                yield wire.ViewTarget(_encoded(item))
            elif hasattr(item, "file") or (isinstance(item, Mapping) and "file" in item):
                yield from _places(item)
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


def _telling(problems: list[Problem]) -> list[Problem]:
    """One mistake can fail hundreds of tests, so of many places only a few are shown, those in the source first.

    Failures in one file tend to be alike, so the files take turns.
    """
    places = dict.fromkeys((problem.file, problem.line) for problem in problems)
    if len(places) <= _MAX_PROBLEM_PLACES:
        return problems
    seen: Counter[str] = Counter()
    ranks = {}
    for file, line in places:
        seen[file] += 1
        ranks[file, line] = (bool(re.search(TEST_FILE, file)), seen[file])
    ranked = sorted(ranks, key=ranks.__getitem__)
    kept, others = ranked[:_MAX_PROBLEM_PLACES], [f"{file}:{line}" for file, line in ranked[_MAX_PROBLEM_PLACES:]]
    note = render("view.more-problems", shown=len(kept), count=len(places), others=abbreviate_list(others, 3))
    channel.request(wire.Note(note))
    return [problem for place in kept for problem in problems if (problem.file, problem.line) == place]


def _places(item: object) -> Iterator[wire.ViewTarget]:
    """A name goes with a Symbol's lines, or with the line at which the test of that name failed."""
    file, line, end_line, name, text, before, after = (
        item.get(field) if isinstance(item, Mapping) else getattr(item, field, None)
        for field in ("file", "line", "end_line", "name", "text", "before", "after")
    )
    if not file:
        raise ValueError(render("view.no-file", what=repr(name or item)[:100]))
    path, name = _encoded(file), name if isinstance(name, str) else ""
    if not line:
        yield wire.ViewTarget(path, 0 if name else None, None, name)
        return
    first = _number(line)
    last = first + (text.rstrip().count("\n") if isinstance(text, str) else 0)
    if end_line:
        yield wire.ViewTarget(path, first, _number(end_line), name)
    elif before or after:  # the search has said how much context it wants
        yield wire.ViewTarget(path, _number(first - len(before or ())), last + len(after or ()))
    else:
        yield wire.ViewTarget(path, first, None, name)
        if last > first:
            yield wire.ViewTarget(path, first, last)


def _number(line: int | str) -> int:
    return max(1, min(int(line), _MAX_LINE))


def _still_to_come(calls: int) -> tuple[int, list[ast.expr]]:
    """How many `view` calls are likely to follow the first `calls`, and the other expressions that may yet print.

    Text cannot be taken back once it is printed, so this is how a call knows what room to leave for the rest.
    """
    statements = _statements()
    if not (sites := sum(count for count, _, _ in statements)):  # it was called under another name
        return 0, [ast.Name("unknown")]
    repeats = any(may_repeat for _, may_repeat, _ in statements)
    outputs, passed = [], 0
    for count, _, expressions in statements:
        if (passed := passed + count) >= (1 if repeats else min(calls, sites)):
            outputs += expressions
    return max(sites - calls, 2 if repeats else 0), outputs


@cache
def _statements() -> list[tuple[int, bool, list[ast.expr]]]:
    """For each top-level statement: its `view` calls, whether one may repeat, and its other bare expressions."""
    try:
        tree = ast.parse("".join(linecache.getlines(wire.PROGRAM)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        (
            _count_calls(statement),
            any(_count_calls(node) for node in ast.walk(statement) if isinstance(node, _REPEATING)),
            [node.value for node in ast.walk(statement) if isinstance(node, ast.Expr) and not _is_call(node.value)],
        )
        for statement in tree.body
    ]


def _expected_size(node: ast.expr) -> int | None:
    """About how many characters an expression shows at most, or None if its source does not say."""
    match node:
        case ast.Call(ast.Name("print"), parts) | ast.JoinedStr(parts):
            sizes = [_expected_size(part) for part in parts]
            return None if None in sizes else max(filter(None, sizes), default=0)
        case ast.Call(ast.Attribute(ast.Name("git"), "log"), arguments, keywords):
            match [*arguments[:1], *(keyword.value for keyword in keywords if keyword.arg == "n")]:
                case []:
                    return _LOGGED_COMMITS * _SHORT_OUTPUT
                case [ast.Constant(int(commits))] if commits <= _LOGGED_COMMITS:
                    return commits * _SHORT_OUTPUT
        case ast.Call(function) if ast.unparse(function) in _SHORT_CALLS:
            return _SHORT_OUTPUT
        case ast.FormattedValue(value):
            return _expected_size(value)
        case ast.Constant() | ast.Attribute(attr="ok"):
            return _SHORT_OUTPUT
    return None


def _count_calls(tree: ast.AST) -> int:
    return sum(map(_is_call, ast.walk(tree)))


def _is_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "view"
