"""Connects turns and hooks to the monitor and the fabric, and returns what they have to tell the model.

The monitor does no I/O, and the fabric knows nothing of commands. This package feeds both, and stores the results.

    service           `FeedbackService`, which a session or a hook calls after each step of the model
    turn_events       turns operations into the monitor's events
    details           what the fabric must know of an event besides, such as whether it was refused
    traces            the monitor's stored records, and what is derived from them: trace files, statistics and replays

These are loaded only when there may be something to learn or to suggest:

    failures          reads an output for a refusal, a service that is down, or a command that cannot start
    learning          passes records to each kind of learning, live and in `cortex fabric train`
    actions           a session's records without the refusals, and which commands could be a fix
    command_text      whether a command edits source files, moves to other code, or is named like set-up
    knowledge         the fabric, with the rules applied to what is learned and to what is suggested
    error_hints       types E and I: what fixed an error, and what brought a service back
    project_commands  types R and P: the commands for the project's checks, and the set-up before them
    recurring         type C: programs and series of commands that recur
    program_text      the operations that a program spells out
    approvals         type M: the commands that the user always approves
    wording           a learned response in words, for people
"""
