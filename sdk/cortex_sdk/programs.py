"""`programs`: keep a working program by name, and run it again in one line. The host stores them in the fabric."""

import builtins
import contextlib
import linecache
import os
from collections.abc import Iterator
from types import CodeType
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, wire
from cortex_sdk.errors import is_clean_exit
from cortex_sdk.fabric import Record
from cortex_sdk.worker import compiler, program

_MAX_DEPTH = 16


class Programs:
    """Saved programs, kept for the whole project: `save(name, code, description)`, `list()`, `run(name, **inputs)`.

    Example:
        programs.save("count", "len(grep(inputs['word']))", "How many lines have a word")
        programs.run("count", word="TODO")
    """

    def __init__(self, names: dict[str, Any], callers: tuple[str, ...] = ()) -> None:
        """`names` are a program's globals, and `callers` the saved programs that are running this one."""
        self.__names, self.__callers = names, callers

    def save(self, name: str, code: str, description: str = "") -> None:
        """Keep `code`, which finds its arguments in `inputs`. New code under an old name starts its counts afresh.

        Raises SyntaxError if the code does not compile, and ValueError for empty code or a bad name.
        """
        _require_text(name=name, code=code, description=description)
        if not (code := compiler.unfenced(code)).strip():
            raise ValueError(render("fabric.no_code"))
        _compiled(name, code)
        channel.request(wire.SaveProgram(name, description), channel.check_size(code.encode(), "The program"))

    def list(self) -> builtins.list[Record]:
        """Each one's `name`, `description`, `inputs`, `strength`, `hits` and `misses`, the most reliable first."""
        return [Record(summary) for summary in channel.request(wire.ListPrograms())]

    def run(self, name: str, /, **inputs: Any) -> Any:
        """Run a saved program in this turn, with its own variables and these `inputs`, and return its value.

        Raises LookupError for an unknown name. The program's own exception is passed on, and counts as a miss.
        """
        _require_text(name=name)
        chain = (*self.__callers, name)
        if len(chain) > _MAX_DEPTH:
            raise RecursionError(render("fabric.too_deep", depth=_MAX_DEPTH, chain=" > ".join(chain)))
        run, code, expected = channel.request(wire.BeginProgram(name))
        namespace = {**self.__names, "programs": Programs(self.__names, chain), "inputs": inputs}
        namespace.update(__name__="__main__", __file__=os.path.join(channel.ROOT, wire.PROGRAM))
        success: bool | None = False
        try:
            value = None
            with _clean_exit():
                value = program.evaluate_within(_compiled(name, code), namespace)
            success = True
            return value
        except KeyError as error:
            if error.args and error.args[0] in expected and error.args[0] not in inputs:
                success = None  # the caller left an input out, which is not the program's failure
                error.add_note(render("fabric.missing_input", name=repr(name), key=error.args[0]))
            raise
        finally:
            channel.request(wire.EndProgram(run, None if name in self.__callers else success))

    def __repr__(self) -> str:
        return "programs"


@contextlib.contextmanager
def _clean_exit() -> Iterator[None]:
    """`sys.exit(0)` ends the saved program, not its caller."""
    try:
        yield
    except SystemExit as leaving:
        if not is_clean_exit(leaving):
            raise


def _require_text(**values: object) -> None:
    for what, value in values.items():
        if not isinstance(value, str):
            raise TypeError(render("fabric.not_text", what=what, type=type(value).__name__))


def _compiled(name: str, source: str) -> CodeType:
    """Compile under a file name of its own, so that a traceback shows its lines and not its caller's."""
    filename = f"<saved program {name}>"
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)
    try:
        return _renamed(compiler.build(compiler.parse(source), source), filename)
    except SyntaxError as error:
        error.filename, error.text = filename, linecache.getline(filename, error.lineno or 0) or None
        raise


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = tuple(_renamed(item, filename) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=filename, co_consts=constants)
