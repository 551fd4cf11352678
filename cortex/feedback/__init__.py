"""Connects turns and hooks to the monitor and the fabric, and returns what they have to tell the model.

The monitor does no I/O, and the fabric knows nothing of commands. This package feeds both, and stores the results.

    service      `FeedbackService`, which a session or a hook calls after each step of the model
    turn_events  turns operations into the monitor's events
    error_hints  learns which commands fixed an error, and suggests them when it comes again
    traces       the monitor's stored records, and what is derived from them: trace files, statistics and replays
"""
