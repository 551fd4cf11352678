"""What a test runner, a type checker or a linter reported.

Saved `state` can hold these results, so the module path, class names and attributes must not change.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from cortex_sdk.listing import Listing

_SHOWN = 3
_LONGEST = 2200  # characters of a printed list of problems


class Problem(Struct, frozen=True):
    """Why one test failed. It unpacks into `name`, `file`, `line` and `message`.

    `file` and `line` are those of the deepest frame in the project's own code; "" and 0 if the output names none.
    """

    name: str
    file: str
    line: int
    message: str

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__}

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __getitem__(self, key: str | int) -> Any:
        return self._asdict()[key] if isinstance(key, str) else tuple(self)[key]


class Problems(Listing[Problem]):
    """A list of problems that prints each place once, with its first message and the tests that failed there."""

    def __repr__(self) -> str:
        if not self or not all(isinstance(problem, Problem) for problem in self):
            return super().__repr__()
        places: dict[object, list[Problem]] = {}
        for problem in self:
            places.setdefault((problem.file, problem.line or problem.message), []).append(problem)
        share = max(_LONGEST // len(places), 200)
        shown = []
        for first, *others in list(places.values())[: _LONGEST // share]:
            place = f"{first.file}:{first.line}: " if first.line else ""
            names = f"{place}{first.name[:100]}" + (f" and {len(others):,} more" if others else "")
            text = "\n  ".join([names, *first.message.splitlines()[:8]])
            shown.append(text if len(text) <= share else text[:share] + "…")
        return "\n".join(shown + [f"… {len(places) - len(shown):,} more places"] * (len(places) > len(shown)))


class Tests(Struct, frozen=True):
    """The test results in a command's output, as `sh(...).tests` gives them.

    Fields:
        runner    Such as "pytest". Several are joined by "+".
        passed    A count, as are `skipped` and `total`.
        failed    Includes errors, and suites that could not be loaded. Also called `errors`.
        failing   The names that the output gave. Also called `failures` and `failed_names`.
        problems  For each failing test, its `name`, `file`, `line` and `message`.
        ok        Nothing failed, and there was at least one test.
    """

    __test__ = False  # or pytest would try to collect it

    runner: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    failing: list[str] = []
    _problems: Problems | None = None  # None where only the names were read, as in a result that an older version saved

    @property
    def problems(self) -> Problems:
        if self._problems is None:
            return Problems(Problem(name, "", 0, "") for name in self.failing)
        return self._problems

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.skipped

    @property
    def ok(self) -> bool:
        """Nothing failed, and there was at least one test."""
        return not self.failed and self.total > 0

    @property
    def failed_names(self) -> list[str]:
        return self.failing

    @property
    def failures(self) -> list[str]:
        return self.failing

    @property
    def errors(self) -> int:
        return self.failed

    def _asdict(self) -> dict[str, Any]:
        names = "runner", "passed", "failed", "skipped", "failing", "total", "ok"
        return {name: getattr(self, name) for name in names}

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str) or not hasattr(self, name):
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        names = [repr(name) for name in self.failing[:_SHOWN]]
        if len(self.failing) > _SHOWN:
            names.append("…")
        failing = f", failing=[{', '.join(names)}]" if names else ""
        return f"Tests({self.runner!r}, passed={self.passed}, failed={self.failed}, skipped={self.skipped}{failing})"

    def __str__(self) -> str:
        if not self._problems:
            return repr(self)
        return f"{Tests(self.runner, self.passed, self.failed, self.skipped)!r}\n{self._problems!r}"


class Diagnostic(Struct, frozen=True):
    """One error or warning. `file` and `code` are empty, and `line` is 0, where the tool gave none."""

    file: str
    line: int
    code: str
    message: str


class Diagnostics(Struct, frozen=True):
    """One tool's report. The counts are the tool's own where it gave them, so they can exceed the `items`."""

    tool: str
    errors: int = 0
    warnings: int = 0
    items: list[Diagnostic] = []
