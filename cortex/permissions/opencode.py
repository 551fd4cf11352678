from cortex.permissions.model import NONE, Harness, Permissions
from cortex.permissions.sources import Sources


def read(harness: Harness, sources: Sources) -> Permissions:
    return NONE
