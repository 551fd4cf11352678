"""The host process's half of `glob` and `grep`: list files as git would, and find the lines that could match.

searcher     the entry point, with the caches of one session
selection    applies a call's include and exclude patterns
tree         walks directories, leaving out what git ignores
stamps       tells by inotify which directories need no new `stat`
repository   asks git for its exclude files and tracked files
ignores      parses one ignore file
wildcards    translates git's wildcards to regular expressions
ripgrep      narrows a `grep` down to candidate lines

The other half is `cortex_sdk.search`, which runs the program's real pattern over those candidates.
This file imports nothing, because a hook loads `tree` for its snapshots.
"""
