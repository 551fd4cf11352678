"""The message of `fetch`."""

from cortex_sdk.wire import Call


class Fetch(Call):
    """The blob is the request's body. Replies with the last URL, the status, the headers as pairs, and the body."""

    method: str
    url: str
    headers: list[tuple[str, str]]
    has_body: bool  # an empty one differs from none
    timeout: float | None
    cwd: bytes
    env: dict[bytes, bytes]
