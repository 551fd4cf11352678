"""Declarations for references."""

from typing import Any


def refs(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def rename(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
