"""Learned reflexes: answers that have worked often enough to need no model. Only the names below are public."""

from cortex.fabric.fabric import Fabric, NoAnswer, project_fabric
from cortex.fabric.features import message_features
from cortex.fabric.storage import FabricError
from cortex.fabric.strength import Hit, Reflex

__all__ = ["Fabric", "FabricError", "Hit", "NoAnswer", "Reflex", "message_features", "project_fabric"]
