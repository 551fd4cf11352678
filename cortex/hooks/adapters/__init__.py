"""One module for each harness: its events, its tools, its replies, and what it lets a hook do.

The modules are `claude`, `codex`, `copilot`, `cursor`, `gemini`, `opencode` and `windsurf`. Some are short, but they
stay apart because a hook imports only the one that it needs.

To add a harness:

1. Write `NAME.py` here, with an `ADAPTER`. `cortex.hooks.adapter` has the types, and `cortex.hooks.payloads` the
   helpers for reading a payload. `windsurf.py` is the smallest example.
2. Add the name to `cortex.hooks.NAMES`. If its tools name their arguments in a new way, extend
   `cortex.hooks.tool_mapping`.
3. Teach `tests/hook_payloads.py` its payloads and replies. The tests of verdicts run for every name.
4. Say where its settings are, as `cortex.install` describes.
5. Add its settings files to those that the rules protect, in `cortex.reflexes.paths`.
"""
