"""The messages of `search.code` and `rewrite`."""

from cortex_sdk.wire import Call, Scope


class SearchCode(Call):
    """Replies with a row for each file with matches: the index of its scope, its name there, and the matches.

    A file that is searched by itself has the empty name. A match is its line, that line's text and its captures.
    """

    scopes: list[Scope]
    pattern: str


class RewriteCode(Call):
    """Replies with the number of replacements."""

    scopes: list[Scope]
    pattern: str
    replacement: str
