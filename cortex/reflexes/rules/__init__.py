"""The built-in rules. Each of the first eight modules has a table, `RULES`, which `reflexes.catalogue` collects.

files             deleting, reading and writing files
git               force-pushes and lost work
system            disks, services, accounts, downloaded code and credentials
self_protection   commands that would weaken Cortex itself
databases         dropping data, and migrations
infrastructure    containers, clusters, clouds and hosted repositories
releases          deploying and publishing
conventions       opt-in rules about style of work

The others hold tests that cover the many tools which no table lists.

heuristics        what a task or a script is for, and whether a command is aimed at production
subcommands       whether a program's subcommands and flags are destructive
requests          whether an HTTP request deletes something
queries           whether a query drops or empties something

A `Rule` starts with its group, its id, its verdict, the reason and the safer alternative. It fires when a command
matches a pattern in `when` (see `reflexes.shell.matching`) and its `test`, if any, returns true. A rule without
`when` is applied by other code, which imports it by name. The commands in `stops` and `passes` are examples that the
tests run.

After changing a rule, run `python tests/reflexes/test_manual.py` to update docs/REFLEXES.md.
"""
