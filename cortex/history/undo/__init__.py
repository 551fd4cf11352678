"""Take turns back.

undo       an undo, its preview and a rollback; words the result
choosing   finds the turns and the paths that a request means
conflicts  finds the later work that is in the way, and who did it
reversal   plans, checks the saved copies, saves what is there, and writes
planning   decides what each file should hold; `only_copies` tells which must stay
git_undo   decides which of git's state goes back, from `git_turns`; `git_files` turns that into files
restoring  writes what the plans want
"""
