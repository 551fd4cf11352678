"""Show changes as diffs.

review          a session's net change
patches         git's diff format, to read or to apply
binary_patches  git's format for any bytes
renames         pairs deleted files with new ones
secret_copies   recognises a secret file's content under another name
"""
