"""The worker, a confined process that runs one program, and the zygote from which workers are forked.

    zygote          loads everything once, and forks a worker for each turn
    forking         makes that fork cheap
    bootstrap       builds a program's globals, and installs the replacements below
    confinement     how a worker confines itself with Landlock and seccomp
    seatbelt        how it does so on macOS
    unconfined      what it does instead on a system without either
    program         runs the program, and reports how it ended
    running_line    the line that a program had reached when it was stopped, or ran out of memory
    compiler        source to code: forgives common slips, and refuses introspection
    javascript      advice for a program that was written in JavaScript
    results         the program's value and traceback, as the model reads them

A confined worker cannot open a workspace's file or start a process. So that ordinary Python still works, these modules
replace functions of the standard library with ones that ask the host:

    open_files      `open`, `os.open` and file objects
    files           the other file functions of `os`, and `shutil.rmtree`
    commands        `subprocess`, `os.system` and `os.kill`
    blocked_calls   what has no replacement, and fails with advice
"""
