"""Declarations for fetching."""

from typing import Any


def fetch(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
