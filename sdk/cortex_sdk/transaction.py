"""`transaction()`: try changes, and take them back. The host restores the files, and the worker restores `state`."""

from types import TracebackType
from typing import Any, Self

from cortex_prompts import render
from cortex_sdk import channel, state, wire
from cortex_sdk.errors import is_clean_exit


class Transaction:
    """The `t` of `with transaction() as t`. Its methods raise RuntimeError before the block has been entered.

    `diff()` shows what the block has changed so far, and `rollback()` takes that back.
    """

    def __init__(self) -> None:
        self._savepoint: int | None = None
        self._state: Any = None
        self._is_open = False

    def __enter__(self) -> Self:
        if self._is_open:
            raise RuntimeError(render("history.entered_twice"))
        _flush()
        self._state = state.snapshot()
        self._savepoint = channel.request(wire.Savepoint())
        self._is_open = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is not None and not _is_normal_exit(error):
                self.rollback()
            else:
                self._check_dropped_files()
        finally:
            self._is_open = False
            channel.request(wire.Release(self._require_savepoint()))

    def diff(self) -> str:
        """A unified diff of the files, from the start of the block to now."""
        savepoint = self._require_savepoint()
        _flush()
        return str(channel.request(wire.DiffSince(savepoint)))

    def rollback(self) -> list[str]:
        """Put files and `state` back as they were at the start of the block, which goes on. Returns the paths."""
        savepoint = self._require_savepoint()
        _flush()
        try:
            return list(channel.request(wire.RollBack(savepoint)))
        finally:
            state.restore(self._state)

    def __repr__(self) -> str:
        return "<transaction>"

    def _check_dropped_files(self) -> None:
        """Roll back if a write to a file that nobody closed was refused.

        That error is raised late, and still belongs to this block.
        """
        try:
            channel.catch_up()
        except OSError:
            self.rollback()
            raise

    def _require_savepoint(self) -> int:
        if self._savepoint is None:
            raise RuntimeError(render("history.not_entered"))
        return self._savepoint


def transaction() -> Transaction:
    """A block whose changes to files and `state` are rolled back if an exception leaves it. Blocks nest.

    Inside it, `t.diff()` gives a unified diff so far. `t.rollback()` restores at once and returns the paths, and the
    block goes on. What commands changed in the workspace is included.

    Example:
        with transaction() as t:
            edit("app.py", "retries = 1", "retries = 3")
            if not sh("make test").ok:
                t.rollback()
    """
    return Transaction()


def _is_normal_exit(error: BaseException) -> bool:
    return isinstance(error, GeneratorExit) or is_clean_exit(error)


def _flush() -> None:
    """Write out the program's open files, so that the host sees their content."""
    from cortex_sdk.worker import open_files

    open_files.flush_all()
