"""Walk the commands that a task runner would run, as they stand in the project's files. Nothing is executed.

    package_scripts  `package.json`, for npm, pnpm, yarn and bun
    make             Makefiles; `make_variables` expands their variables and functions
    just             justfiles

Each module is imported only when its runner is called. A task's calls and file accesses are told from the agent's own
by `Scope.task`. The agent did not write these files, so a part that cannot be read is skipped, and gets no question.
"""

import os
from collections.abc import Iterator

from cortex.reflexes.shell.model import UNKNOWN, Call, Scope, Walker

_MAX_NESTING = 8


def look_inside(walker: Walker, call: Call) -> str:
    """The handler for every task runner."""
    if call.name == "make":
        from cortex.reflexes.shell.tasks.make import run
    elif call.name == "just":
        from cortex.reflexes.shell.tasks.just import run
    else:
        from cortex.reflexes.shell.tasks.package_scripts import run

    outer = list(call.scope.runners())
    is_recursive = any(
        (each.name, each.args, each.scope.cwd) == (call.name, call.args, call.scope.cwd) for each in outer
    )
    if len(outer) < _MAX_NESTING and not is_recursive:
        scope = call.scope.child()
        scope.task = call
        walker.within_task_budget(lambda: run(walker, call, scope))
    return UNKNOWN


def find_upwards(walker: Walker, scope: Scope, *names: str) -> Iterator[tuple[str, str]]:
    """The path and text of each file with one of the names, from the current directory up to the root."""
    directory = os.path.normpath(scope.cwd)
    while True:
        for name in names:
            if (text := walker.read(path := os.path.join(directory, name), scope)) != UNKNOWN:
                yield path, text
                break
        if directory == (directory := os.path.dirname(directory)):
            return
