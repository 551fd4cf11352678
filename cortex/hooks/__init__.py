"""`cortex hook`: judge and record the calls of a harness's own tools. A harness starts one process for each event.

| Step | Module |
|---|---|
| Have the hook server take the steps below, if one runs | `main`, `client`, `server`, `loaded_code` |
| Parse the payload, and word the reply | `replying`, with the harness's module in `adapters/`; `adapter`, `payloads` |
| Find the project and its policy, and open its stores | `context`, `resources` |
| Turn the tool call into operations | `tool_mapping`, `apply_patch` |
| Decide, and fit that to what the harness can express | `response` |
| Record the call, once | `recording`, `dedup` |
| Save files for undo, and tell the monitor | `checkpoints`, `monitoring` |
| Follow a command that may write | `shell_calls`, `catch_up` |
| Note what went wrong | `error_log` |

`dispatch` takes an event through these steps. Without a server, imports are most of a hook's time, so what a call may
not need is imported late, and `fast_imports` shortens the rest.
"""

TYPE_CHECKING = False  # the client has no time to import `typing`
if TYPE_CHECKING:
    from cortex.hooks.adapter import Adapter

NAMES = ("claude", "codex", "gemini", "copilot", "opencode", "cursor", "windsurf")


def adapter_for(name: str) -> "Adapter":
    """Only the one that is asked for is loaded, since a hook pays for every import."""
    from importlib import import_module

    if name not in NAMES:
        raise LookupError(f"there is no agent {name!r}; the names are {', '.join(NAMES)}")
    found: Adapter = import_module(f"cortex.hooks.adapters.{name}").ADAPTER
    return found
