"""Install Cortex in a harness's settings, remove it again, and check that it works. No hook imports this package.

A harness is a coding agent's program, such as Claude Code. It gets the MCP server, and hooks that call `cortex hook`.

| Module                      | Subject                                                          |
|-----------------------------|------------------------------------------------------------------|
| `harnesses`                 | Where each harness keeps its settings, and in what shape         |
| `commands`                  | The command lines that are written into those settings           |
| `installer`                 | Plans an install or an uninstall, file by file                   |
| `entries`                   | Adds and removes Cortex's entries within one file                |
| `plan`                      | Holds the changes in memory, then writes all of them or none     |
| `toml`                      | Edit a TOML file and leave the rest of its text as it was        |
| `manifest`                  | Remembers what was there before, so that an uninstall keeps it   |
| `opencode.js`               | The plugin that OpenCode gets in place of hooks and a server     |
| `doctor`, `findings`        | Build the report of `cortex doctor`                              |
| `diagnostics`               | Finds settings that make a harness skip the hooks or the server  |
| `probes`, `trial`, `stores` | Try the server and the hook, run a program, and check the stores |

CONTRIBUTING.md has the steps to add a harness.
"""
