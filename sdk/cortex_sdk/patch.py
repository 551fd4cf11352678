"""Declarations for patch."""

from typing import Any


def patch(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
