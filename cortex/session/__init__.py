"""Sessions and their turns.

| Module | Job |
|---|---|
| `session` | `Session`, the public class |
| `runner` | Runs a session's turns in order. `Session`, the MCP server and the command line all use it |
| `headless` | Runs a saved agent's programs and commands, with nobody to ask |
| `turn` | One turn, stage by stage. Start reading here |
| `services` | What a session keeps between turns: stores, policy and processes |
| `idle` | Finds the sessions that nobody is using, so that they give back processes, descriptors and caches |
| `network` | Joins the strict sandbox's proxy to the session's turns |
| `handlers/` | The host process's answer to each SDK call |
| `symbol_lookup`, `symbol_source` | Resolve a symbol's address; read and replace a definition |
| `references/` | `refs` and `rename` in a turn |
| `git_watch` | Tell the guard of git's hooks about a turn's commands, and collect its notes |
| `syntax_check` | Report the syntax errors that a turn leaves behind |
"""

from cortex.session.session import Session

__all__ = ["Session"]
