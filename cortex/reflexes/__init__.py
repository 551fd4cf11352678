"""The rules that give an operation its verdict: pass, ask, deny or modify.

Judging by the built-in rules may read the disk, but runs and changes nothing.

- `policy` is the entry point. It collects the rules that fire into one verdict.
- `rule` defines a rule, `rules/` has the built-in ones, and `catalogue` says which are on.
- `paths` judges file operations. `commands` judges shell commands, with the analysis in `shell/`;
  `command_paths` judges the files that they touch, and `patterns` matches them against the settings.
  `command_targets` finds the files that undo must save first.
- `output_filter` masks the lines of secret files in a command's output.
- `abide` applies the working agreement in `.reflex/abide.yaml`, with `abide_conditions`. `instructions/` compiles
  plain sentences into its clauses.
- `listing` gives the status of each rule, for the command line and the web pages.

`project/` is different: it has a project's own rules, and starts processes, downloads rules and edits files.
"""
