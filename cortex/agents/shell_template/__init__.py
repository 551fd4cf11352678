"""Put a `{{value}}` into a shell command so that it stays text, or refuse the command when its agent is loaded.

quoting    how each value is quoted where it stands, and the contexts that are refused
injection  follows each value through the command, to see whether a program would run it as code
render     writes the values in; `check` and `filled` are the entry points
"""

from cortex.agents.shell_template.quoting import UnsafeCommand
from cortex.agents.shell_template.render import Filled, check, filled

__all__ = ["Filled", "UnsafeCommand", "check", "filled"]
