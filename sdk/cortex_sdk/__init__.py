"""The code that runs inside the sandbox: the names that a program has, and the worker process that runs it.

It never imports `cortex`. To touch a file or start a process, it sends the host process a call, and the host decides.

    fs, data, patch, search, view,    the public names. `help(name)` in a program shows their docstrings to the
    symbols, structural, references,  model, so each must fit in one result
    shell, jobs, git, fetching,
    state, transaction, tools,
    programs, fabric, errors
    search_lines, _search/            the parts of `glob` and `grep`
    listing                           the base of the lists that print in a form of their own
    short_forms                       how a finished command is shown to the model
    checks/                           reads test results and diagnostics from a command's output
    text                              encodings and line ranges; the host uses it too
    pickling                          how values in `state` are saved
    wire, channel, devices            the protocol with the host, and the worker's end of it
    spin_wait                         how both ends wait for each other in a run of quick calls
    worker/                           the zygote and the worker, and the standard library's replaced functions
    kernel/                           Landlock, seccomp and other Linux calls

A program can put any result into `state`, which is pickled and outlives an upgrade. So the result classes keep their
modules, names and attributes. Each module that has such a class says so.
"""
