"""Every child process of a session: how it is started, confined, and ended with its owner.

    host process
    |
    +-- supervisor               one for each session that is awake or has a job; not confined
    |   +-- network              only in the strict sandbox; holds the session's network namespace
    |   +-- launcher             one for each profile; confines itself, and so all that it starts
    |       +-- reaper           one for each command; adopts whatever the command leaves running
    |           +-- command      `sh(...)`, a job, a project rule, or a helper such as ripgrep
    |
    +-- zygote                   one for all sessions; has Python and the SDK loaded, and runs no program
        +-- worker               one for each turn, forked and confined ahead of time; runs the program

A worker starts no process and changes no file by itself. It asks the host, which judges the request, and then acts or
has a launcher start the command. Each child watches its parent or a socket to the host, so none outlives the host.

    backends/            what confines a process, and what that guarantees
    supervisor           the host's side of starting a command
    supervisor_process   the code of the supervisor, the launchers and the reapers
    spare_supervisor     starts a supervisor, and keeps one ready for the idle session that wakes next
    interpreters         starting one of our modules in a new Python
    child                the host's handle on one running command
    streams              a command's input and output
    host_git             git outside the sandbox, for two questions that run no other program
    ipc                  the messages among those processes
    process_tree         finding and killing descendants
    pool                 one session's workers
    zygote               the host's side of the zygote, whose own code is in `cortex_sdk.worker`
    worker_loop          serves one worker's calls, and enforces the turn's limits
    framing              the host's end of the protocol that `cortex_sdk.wire` defines

This file imports nothing, because a hook loads `backends` when a project has rules of its own.
"""
