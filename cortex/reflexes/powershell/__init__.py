"""Work out what a PowerShell command would do, in the terms of `cortex.reflexes.shell`, for the same rules.

    reader      PowerShell's syntax: statements, expressions, quoting
    commands    finds out what a name runs, and models `pwsh` and `cmd` themselves
    cmdlets     each known cmdlet as the POSIX commands and file accesses that do the same
    members     properties, and the .NET methods that touch files or the network
    values      how values are represented

Both tree-sitter grammars for PowerShell reject everyday commands such as `git checkout -- .`, and PowerShell's own
parser takes too long to start for a hook.
"""
