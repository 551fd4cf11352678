"""Detects when an agent is in a loop, whether it makes progress, and whether it looks done.

It uses no I/O, no clock and no model: `cortex.feedback` gives it events, and stores what it returns. Each `Event` is
reduced to a small `Observation`, and `scoring.judge` scores that against a bounded `Memory` of the session.

    events        `Event` and `Observation`
    observations  reduces the one to the other
    commands      guesses what a shell command is for
    fingerprints  hashes of outputs and errors that ignore times, addresses and the like
    loops         counts the repeats of each action
    stale         counts the results that bring nothing new, over the whole session
    baseline      follows stashes and reverts, so that a run without the agent's changes is no progress
    batches       recognises any command that is used as the check of a batch of edits
    speed         recognises work on speed by durations that fall
    check_status  follows tests, type checks, linters and builds
    failed_checks the checks that one turn left failing, for the list of turns
    selections    which tests a command asks for, so that `failed_checks` knows a rerun
    scoring       the four detectors (stuck, progress, completion and context), and the nudge and the stop
"""
