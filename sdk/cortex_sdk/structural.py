"""Declarations for structural."""

from typing import Any


def code(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def rewrite(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
