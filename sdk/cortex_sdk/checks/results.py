"""What a test runner, a type checker or a linter reported.

Saved `state` can hold these results, so the module path, class names and attributes must not change.
"""

from typing import Any

from msgspec import Struct

_SHOWN = 3


class Tests(Struct, frozen=True):
    """The test results in a command's output, as `sh(...).tests` gives them.

    Fields:
        runner    Such as "pytest". Several are joined by "+".
        passed    A count, as are `skipped` and `total`.
        failed    Includes errors, and suites that could not be loaded. Also called `errors`.
        failing   The names that the output gave. Also called `failures` and `failed_names`.
        ok        Nothing failed, and there was at least one test.
    """

    __test__ = False  # or pytest would try to collect it

    runner: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    failing: list[str] = []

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
        return {name: getattr(self, name) for name in (*self.__struct_fields__, "total", "ok")}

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
