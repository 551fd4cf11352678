"""The base of the SDK's lists that print in a form of their own, such as the matches of `grep`."""

from typing import Any, TypeVar

Item = TypeVar("Item")


class Listing(list[Item]):
    """A slice of it, and the sum of two of a kind, are of that kind too, so that they print alike."""

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return type(self)(found) if isinstance(key, slice) else found

    def __add__(self, other: list[Any]) -> list[Any]:
        joined = super().__add__(other)
        return type(self)(joined) if isinstance(other, type(self)) else joined
