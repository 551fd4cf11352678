"""Learned responses: answers that have worked often enough to be given without asking a model.

A `Fabric` counts the hits and misses of each response to a situation, and serves one once it is strong enough. Only the
names in `__all__` are public.

    fabric          `Fabric`, `project_fabric` and `message_features`
    strength        `Reflex`, `Hit`, and the rules by which a response is served, hardens and decays
    storage         the SQLite file and its queries
    served          finds the rows for a lookup, in memory once lookups are frequent
    canonical_json  the encoding and the hashes by which equal features are found
    saved_programs  programs that are kept under a name
    import_export   the file format of `cortex fabric export`
"""

from cortex.fabric.fabric import Fabric, NoAnswer, message_features, project_fabric
from cortex.fabric.storage import FabricError
from cortex.fabric.strength import Hit, Reflex

__all__ = ["Fabric", "FabricError", "Hit", "NoAnswer", "Reflex", "message_features", "project_fabric"]
