from cortex.permissions.model import NONE, Harness, Permissions, Setting
from cortex.permissions.sources import Sources


def read(harness: Harness, sources: Sources) -> Permissions:
    is_read_only = harness.call.get("sandbox_mode") == "read-only"
    return Permissions(read_only=Setting("read-only", "Codex")) if is_read_only else NONE
