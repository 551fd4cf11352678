"""Messages for patch."""

from cortex_sdk.wire import Call


class ApplyPatch(Call):
    """The blob is the patch, as UTF-8. Replies with the paths of the files that changed."""

    directory: bytes  # that its paths are relative to
