"""Sessions and their turns.

| Module | Job |
|---|---|
| `session` | `Session`, the public class |
| `runner` | Runs a session's turns in order. `Session`, the MCP server and the command line all use it |
| `headless` | Runs a saved agent's programs and commands, with nobody to ask |
| `turn` | One turn, stage by stage. Start reading here |
| `services` | What a session keeps between turns: stores, policy and processes |
| `handlers/` | The host process's answer to each SDK call |
"""

from cortex.session.session import Session

__all__ = ["Session"]
