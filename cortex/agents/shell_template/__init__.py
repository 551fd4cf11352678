"""`{{value}}` in a command: it stays text, or the command is refused when it is loaded."""

from cortex.agents.shell_template.quoting import UnsafeCommand
from cortex.agents.shell_template.render import Filled, check, filled

__all__ = ["Filled", "UnsafeCommand", "check", "filled"]
