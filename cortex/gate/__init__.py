"""The only way to an effect: resolve, judge, approve, checkpoint, perform, record."""

from cortex.gate.guard import Guard

__all__ = ["Guard"]
