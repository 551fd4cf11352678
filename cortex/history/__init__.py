"""What each turn did to files, and how to take it back. None of it uses git's objects, index or refs.

How `sh("sed -i s/a/b/ x.py")` in turn 7 is checkpointed and undone:

1. Before the command starts, the gate calls `Tracker.before_command`. That opens a checkpoint for turn 7, and takes a
   snapshot of the workspace. Only files whose `stat` differs from the previous snapshot are read and copied.
2. When the turn ends, `History.finish` takes another snapshot and compares the two. It leaves out what others changed,
   and stores one `Change` for x.py, with the digests of its old and new content.
3. `cortex undo 7` checks that x.py still holds the new version, and writes the old one back. The undo is turn 8, with a
   checkpoint of its own, so it can be undone too.

A file operation such as `write` names its paths, so it needs no snapshot: `Tracker.before_change` copies only those.

    history    `History`, through which sessions and commands use the package
    tracker    follows a running turn, and tells its changes from those of others
    snapshots  the whole workspace at one moment, and the scanner that takes it
    versions   what one path holds, and saving a copy of it
    net_changes  the net change of several turns
    undo       plans and performs an undo or a rollback
    diffs      matches lines, and counts them
    patches    writes diffs, with `binary_patches`, `renames` and `secret_copies`
    review     a session's net change
    recovery   ends the checkpoints of killed processes and of hooks
    job_writes, job_attribution, job_turns
               record what background jobs write, tell that from others' work, and fit it into an undo
    commands   shares out changes among harnesses' own commands, with `command_turns` and `command_processes`
    pruning    forgets old turns, and drops large copies
    references the contents that stored snapshots refer to
    collection  deletes the data of deleted projects and of anonymous sessions
    store      the objects that all of these share

The tables are in `cortex.store.changes` and `cortex.store.contents`.
"""
