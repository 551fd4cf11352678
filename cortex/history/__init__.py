"""What each turn did to files and to git's state, and how to take it back. It keeps its own copies of both.

How `sh("sed -i s/a/b/ x.py")` in turn 7 is checkpointed and undone:

1. Before the command starts, the gate calls `Tracker.before_command`. That opens a checkpoint for turn 7, and takes a
   snapshot of the workspace. Only files whose `stat` differs from the previous snapshot are read and copied.
2. When the turn ends, `History.finish` takes another snapshot and compares the two. It leaves out what others changed,
   and stores one `Change` for x.py, with the digests of its old and new content.
3. `cortex undo 7` checks that x.py still holds the new version, and writes the old one back. The undo is turn 8, with a
   checkpoint of its own, so it can be undone too.

A file operation such as `write` names its paths, so it needs no snapshot: `Tracker.before_change` copies only those.

    history               `History`, through which sessions and commands use the package
    store                 the objects that all of these modules share
    versions              what one path holds, and saving a copy of it
    snapshots, scanner    the whole workspace at one moment, and taking that
    latest, watch         what a process remembers between scans, and which directories a scan may skip
    coverage, targets     how much of an ignored directory is kept, and what is saved because a command names it
    git_state             what a snapshot of a git directory means, with `git_index` and `reftable`
    tracker, spans        follow a running turn, and tell its changes from those of others
    losses, diffs         what a turn's result says: what cannot be undone, and the counts of lines
    recovery              ends the checkpoints of killed processes and of hooks
    net_changes           the net change of several turns
    turn_search           finds turns by text, path, status, rule and session
    undo/, review/        take turns back, and show them as diffs
    jobs/, native/        the changes of background jobs, and of a harness's own commands
    pruning, references   hold the limits of age and size, and find what snapshots still need
    oversize              warns of a turn whose copies the limit has no room for
    collection            deletes the data of deleted projects and of anonymous sessions

The tables are in `cortex.store.changes` and `cortex.store.contents`.
"""
