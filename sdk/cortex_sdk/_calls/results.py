"""Messages for results."""

from cortex_sdk.wire import Call


class KeepOutput(Call):
    """The blob is output that the result shortens, to be kept for `Output`. Replies with the turn's number."""
