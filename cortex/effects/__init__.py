"""Perform operations, once the gate has authorized them. Nothing here judges or records.

| Module | Job |
|---|---|
| `reading`, `writing` | Files, by their real paths and without following links |
| `editing` | Replace text, and keep a file's encoding and line ends |
| `open_files` | Files that a program holds open for writing |
| `search/` | `glob` and `grep` |
| `shell` | A command's environment and sandbox profile, and hints when those may have made it fail |
| `commands`, `jobs` | Commands that end with the turn, and those that outlive it |
| `tools/` | Outside tools: Python callables and MCP servers |
"""
