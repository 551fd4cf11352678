"""Declarations for view."""

from typing import Any


def view(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
