"""A project's own rules. They are found in `.reflex/`, run confined in their own processes, and are asked in JSON.

- `discovery` finds them among the policy files, with what `scripts` can tell from their text.
- `launch` works out how to start and confine each.
- `reflex_set` asks them all and merges the answers. `events` turns an operation into what a rule sees.
- `runner` looks after one rule, and `pipes` talks to one of its processes.
- `python_host.py` and `node_host.mjs` run in those processes, and load a Python or JavaScript rule.
- `typescript` adds `node_loader.mjs` to a rule that needs `node_convert.mjs` or the helpers in `agentreflex.mjs`.
- `manage` creates, adds and removes rules for `cortex reflex`. `fetching` picks a rule's files out of one of the
  `sources`: a directory, a web server or a repository on GitHub.
"""
