"""`Session`, the entry point of the library. It checks arguments, and leaves the work to `SessionRunner`."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from inspect import iscoroutinefunction
from typing import Any, Self

from cortex.history.net_changes import PathPattern
from cortex.report.schema import inputs_by_name
from cortex.result import Request, Result, Undone
from cortex.session.runner import SessionRunner
from cortex.session.services import TurnRequest
from cortex.types import CortexError

_Path = str | os.PathLike[str]
_Inputs = Mapping[str, str] | list[dict[str, str]]


class Session:
    """Runs a model's programs on one project, one turn after another.

    A session owns processes, so close it, or use it in a `with` block. Its methods may be called from any thread;
    turns wait for each other and run in the order in which they were sent.

    Args:
        root: The project's directory. Paths in programs are relative to it.
        id: Names the session. The same root and id mean the same `state`, in any process. The default is a new id.
        approve: Answers an `ask`. It gets a `Request`, in a thread of its own, may block, and returns whether the
            operation may go ahead. Without it, whatever needs approval is refused.
        tools: Functions that programs can call as `tools.NAME(...)`. They run in this process, unconfined.

    Attributes:
        root: The project's directory, absolute and with links resolved.

    Raises:
        CortexError: An argument is wrong, or the project's settings or stored data cannot be used.

    Example:
        >>> with Session(".") as session:
        ...     session.run("state['total'] = 6 * 7").ok
        ...     session.run("state['total']").value
        True
        42
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        id: str | None = None,
        approve: Callable[[Request], bool] | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if approve is not None and (not callable(approve) or iscoroutinefunction(approve)):
            raise CortexError("approve must be a plain function; it is called in a thread of its own, and may block")
        self._runner = SessionRunner(root, id, approve, tools)
        self.root = self._runner.root

    @cached_property
    def id(self) -> str:
        """The session's id. Pass a generated one as `id` within `history.keep_days` to go on with its `state`."""
        self._runner.services.mark.note_id_seen()
        return self._runner.id

    def run(
        self, code: str, *, timeout: float | None = None, atomic: bool | None = False, inputs: _Inputs | None = None
    ) -> Result:
        """Run one program as a turn, and wait for its result.

        Args:
            code: Python source. Its last expression, or a top-level `return`, becomes `Result.value`. It has
                `view`, `read`, `write`, `edit`, `grep`, `sh`, `git`, `state` and more; `help(sh)` in it explains one.
            timeout: Seconds until the program is stopped; by default the setting `limits.timeout`. Time spent
                waiting for approval, or in a command that has a timeout of its own, does not count.
            atomic: If the turn does not end with the status `ok`, take back its changes to files and to `state`.
            inputs: Strings that the program reads as `inputs[name]`, so that they need no quoting in `code`. A list
                of `{"name": ..., "value": ...}`, as a model sends under the strict tool, means the same.

        Returns:
            The result. An exception, a refusal or a timeout in the program is a `Result.status`, and is not raised.

        Raises:
            CortexError: An argument is wrong, the session is closed, or the turn could not be started.

        Example:
            >>> with Session(".") as session:
            ...     result = session.run("write('a.txt', inputs['text']); 1 / 0", inputs={"text": "hi"}, atomic=True)
            >>> result.status, result.changed
            ('error', [])
        """
        return self._runner.run(_checked_request(code, timeout, atomic, inputs))

    async def arun(
        self, code: str, *, timeout: float | None = None, atomic: bool | None = False, inputs: _Inputs | None = None
    ) -> Result:
        """Like `run`, for asyncio. Cancelling the task cancels the turn."""
        return await self._runner.arun(_checked_request(code, timeout, atomic, inputs))

    def cancel(self) -> None:
        """Stop the turn that is running, if any. Its result has the status `cancelled`."""
        self._runner.cancel()

    def undo(
        self,
        turn: int | None = None,
        *,
        force: bool = False,
        to: int | None = None,
        only: _Path | Iterable[_Path] = (),
        keep: _Path | Iterable[_Path] = (),
        commits: bool = False,
        dry_run: bool = False,
    ) -> Undone:
        """Put back the files and git's state as they were before a turn. The undo is a turn too, and can be undone.

        Args:
            turn: A `Result.turn` of any session in the project. The default is this session's newest turn that
                changed something and is not undone yet.
            force: Also overwrite what has changed since that turn.
            to: Instead of `turn`: take back that turn and this session's later ones in one step, all or nothing.
            only: Restore only these files, directories or globs, relative to `root`. `.git` stands for git's state.
            keep: Leave these as they are.
            commits: Also take back the commits that the turns made. By default they stay.
            dry_run: Change nothing, and return what would be done. `Undone.turn` is then 0.

        Raises:
            CortexError: There is no such turn, later work is in the way, or a saved copy is damaged. The message names
                each path and who changed it. Nothing was changed.

        Example:
            >>> with Session(".") as session:
            ...     session.run("sh('echo hi > b.txt')").changed
            ...     session.undo().changed
            ...     session.run("fs.exists('b.txt')").value
            ['b.txt']
            ['b.txt']
            False
        """
        from cortex.history.undo.choosing import UndoRequest

        turn, to = _checked_turn("turn", turn), _checked_turn("to", to)
        chosen, kept = (
            [PathPattern(text, self.root) for text in _checked_paths(*given)]
            for given in (("only", only), ("keep", keep))
        )
        return self._runner.undo(UndoRequest(turn, self.id, force, to, chosen, kept, commits, dry_run))

    def diff(self, since: int | None = None, paths: _Path | Iterable[_Path] = ()) -> str:
        """This session's net change, as a patch for `git apply`. What has been undone or rolled back is not in it.

        It does not wait for a running turn. Lines that start with `#` name the files that are left out, such as secret
        ones, and those that somebody else changed between two of the turns.

        Args:
            since: A `Result.turn`. The diff starts from before that turn; by default, before the session's first.
            paths: Only these files, directories or globs, relative to `root`.

        Raises:
            CortexError: There is no such turn, or a path is outside the project.

        Example:
            >>> with Session(".") as session:
            ...     session.run("write('c.txt', 'one')").ok and session.run("write('c.txt', 'two')").ok
            ...     "+two" in session.diff(), "one" in session.diff()
            True
            (True, False)
        """
        return self._runner.diff(_checked_turn("since", since), _checked_paths("paths", paths))

    def close(self) -> None:
        """Cancel all turns, and end the session's processes and background jobs. For its `state`, see `id`."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked_request(code: object, timeout: object, atomic: object, inputs: object) -> TurnRequest:
    if not isinstance(code, str):
        raise CortexError(f"code must be a string, not {type(code).__name__}")
    if timeout is not None and (type(timeout) is bool or not isinstance(timeout, (int, float))):
        raise CortexError(f"timeout must be a number of seconds, not {timeout!r}")
    if timeout is not None and not 0 < timeout < math.inf:
        raise CortexError(f"timeout must be a positive number of seconds, not {timeout!r}")
    inputs = {} if inputs is None else inputs_by_name(inputs)
    if not isinstance(inputs, Mapping):
        raise CortexError(f"inputs must map names to strings, not be a {type(inputs).__name__}")
    for name, text in inputs.items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise CortexError(f"inputs must map names to strings; {name!r} has a {type(text).__name__}")
    exact = str.__str__  # a subclass of str cannot be sent to a worker
    return TurnRequest(exact(code), timeout, bool(atomic), {exact(name): exact(text) for name, text in inputs.items()})


def _checked_turn(name: str, turn: int | None) -> int | None:
    if turn is not None and type(turn) is not int:
        raise CortexError(f"{name} must be a turn's number, not {turn!r}")
    return turn


def _checked_paths(name: str, paths: _Path | Iterable[_Path]) -> list[str]:
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, (str, bytes)) else [paths]
    if not all(isinstance(path, (str, os.PathLike)) for path in given):
        raise CortexError(f"{name} must be a path or a list of paths, not {paths!r}")
    return list(map(os.fsdecode, given))
