"""Messages for `view`."""

from msgspec import Struct

from cortex_sdk.wire import Call


class ViewTarget(Struct, array_like=True):
    """With only `text`, a string as the program gave it. Otherwise `text` is a path, and the rest a place in it."""

    text: bytes
    line: int | None = None
    end_line: int | None = None  # None asks for the line's surroundings
    name: str = ""  # of a symbol, whose lines may have moved since


class OutputSize(Call):
    """Replies with the number of bytes that the turn has printed so far."""


class View(Call):
    """Replies with the text to print, the part of the result's budget that it takes, and an error for each bad target.

    The errors are as `errors.flatten` gives them. Images go straight to the turn's result.
    """

    directory: bytes
    targets: list[ViewTarget]
    spent: int  # of the budget, by the turn's earlier calls
    others: int  # bytes that the program has printed besides
    later: int  # how many more calls the program is likely to make
    is_last: bool  # the program shows nothing but these calls' text from here on
