"""What each turn did to files, and the way back.

A file operation saves what it is about to overwrite. A command can change anything, so the workspace is compared
with a snapshot from before the turn's first one. Neither uses git, so both work the same with and without it.
"""
