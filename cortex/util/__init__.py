"""Helpers that know nothing of sessions, rules or settings.

| Module | Job |
|---|---|
| `files`, `locks` | Atomic writes, format versions and `stat` stamps; locks between processes |
| `paths` | Resolve a path, and later act on exactly that file |
| `birth_time` | When a file was created |
| `threads`, `deadline` | Wait for code that may never return; call at intervals; a turn's time limit |
| `secrets`, `masking` | Which files and variables are secret; hide secrets in text |
| `secret_files`, `directory_watch` | Find a workspace's secret files; tell which directories have changed |
| `file_events`, `mappings` | inotify and fanotify; which files processes have mapped, whose writes raise no event |
| `secret_values`, `value_search` | Read the values out of a secret file; find them in text, in any usual encoding |
| `terminal` | Escape untrusted text |
| `lazy` | psutil, imported at its first use |
| `log` | The `cortex` logger |
"""
