"""Declarations for symbols."""

from typing import Any


def outline(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def symbols(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def read_symbol(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def write_symbol(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
