"""`{{value}}` in a command: it stays text, or the command is refused when it is loaded."""

from cortex.agents.commands.filling import Filled, check, filled
from cortex.agents.commands.quoting import UnsafeCommand

__all__ = ["Filled", "UnsafeCommand", "check", "filled"]
