"""Settings, where they come from, and the directories that they give a meaning to.

- `settings` defines every setting and its default.
- `sources` parses and checks one file or the environment, and `loading` merges them all.
- `recovery` reads the restrictions out of settings that have an error.
- `servers` reads the entries of `mcpServers`, in the dialects of other MCP clients too.
- `trust` keeps what the user has agreed to, which decides whether a project's own files count.
- `directories` has Cortex's own, and `paths` finds the project's root and its data.
- `projects` tells which stored data belongs to a project that was renamed, replaced or deleted.
- `zones` sorts paths into workspace, temporary, granted, Cortex's own and outside.
- `file_limits` narrows those to what a harness's own sandbox allows.
- `tool_directories` lists the caches, locks and logs of everyday tools, which are granted without a setting.
- `hosts` reads the entries of `shell.allow_hosts`, and has the presets.
- `advice` gives the line of settings that would allow a refused write, socket or host.
- `installation` gives the command that reinstalls Cortex, for error messages.
"""
