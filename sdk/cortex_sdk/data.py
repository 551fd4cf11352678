"""Declarations for data."""

from typing import Any


def load(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def update(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


def query(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
