"""Guesses what a task, a script or a command is for, and what it is aimed at, from the words in it."""

import re

from cortex.reflexes.shell.model import Call
from cortex.reflexes.shell.options import flag_set

_PACKAGE_MANAGERS = "npm|pnpm|yarn|bun|deno|composer|pdm|hatch|pipenv|lerna|turbo|nx|mise"
# For these tools, every operand names a task.
_BUILD_TOOLS = "make|just|task|rake|fab|invoke|inv|poe|mage|gulp|grunt|dep|nox"
TASK_RUNNERS = f"{_PACKAGE_MANAGERS}|{_BUILD_TOOLS}"

_PRODUCTION = r"(?i)(?<![a-z])(?<!non-)(?<!pre-)(?:prod|production|prd|live)(?![a-z])"
_TARGET_VARIABLES = flag_set(
    "KUBECONFIG KUBECONTEXT ENV ENVIRONMENT STAGE TARGET DEPLOY_ENV APP_ENV NODE_ENV RAILS_ENV AWS_PROFILE"
)


def task_words(call: Call) -> list[list[str]]:
    """For each task that a task runner is told to run, the words in its name: `db:migrate` gives `db`, `migrate`."""
    operands = call.operands
    if is_build_tool(call):
        names = [] if call.has("-n", "--list", "-l", "-T", "--show") else [name for name in operands if "=" not in name]
    elif runs := [at for at, word in enumerate(operands[:3]) if word in ("run", "run-script", "task")]:
        names = operands[runs[0] + 1 :][:1]
    elif operands[:1] == ["workspace"]:
        names = operands[2:3]
    elif call.name in ("pnpm", "yarn", "bun", "turbo", "nx"):
        first = next((at for at in range(len(operands)) if at not in call.options.doubtful), 0)
        names = [*operands[first : first + 1], *call.options.of("-t", "--target")]
        if call.name == "pnpm" and names == ["deploy"] and len(operands) > first + 1:
            names = []  # pnpm's own `deploy` copies a package into a directory
    else:
        names = []
    return [words_of(name) for name in names]


def is_build_tool(call: Call) -> bool:
    return call.name in _BUILD_TOOLS.split("|")


def script_words(call: Call) -> list[str]:
    """The words in the name of the script that is run, directly or by an interpreter."""
    if call.name not in ("bash", "sh", "zsh", "python", "node", "ruby", "tsx"):
        return words_of(call.name)
    return [] if (at := script_index(call)) is None else words_of(call.args[at].rpartition("/")[2])


def script_index(call: Call) -> int | None:
    """Where among an interpreter's arguments the script is, or None if it runs none."""
    if not call.operands or call.operands[0] not in call.args:
        return None
    at = call.args.index(call.operands[0])
    others = (
        ("-c", "-n", "-m", "--check") if call.name.endswith("sh") else ("-c", "-e", "-p", "-m", "--check", "--test")
    )
    return None if any(flag in others for flag in call.args[:at]) else at


def words_of(name: str) -> list[str]:
    return re.split(r"[-_:./]", name.lower())


def is_aimed_at_tests(call: Call) -> bool:
    """Whether a variable such as `RAILS_ENV=test` selects the test database."""
    return "test" in (call.scope.get(name) for name in ("RAILS_ENV", "MIX_ENV", "NODE_ENV", "APP_ENV"))


def targets_production(call: Call) -> bool:
    """Whether the command, or a variable that selects its environment, has a word such as `prod` or `live`."""
    texts = (call.name, *call.args, *call.options.of("-n"), *map(call.scope.get, _TARGET_VARIABLES))
    return any(re.search(_PRODUCTION, text) for text in texts)
