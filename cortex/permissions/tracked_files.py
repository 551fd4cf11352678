"""The files that a git command reads without naming them: `git grep`, `git archive` and `git ls-files | xargs`."""

import os

from cortex.reflexes.shell.model import Call
from cortex.sandbox.host_git import run_git
from cortex.util import log

_MAX_OUTPUT = 1 << 26


def read_by(call: Call, root: str) -> list[str]:
    """Absolute paths. Git is asked for them, so that an ignored `.env` does not stop every search."""
    git, verbs = (call, ("grep", "archive")) if call.name == "git" else (call.supplier, ("ls-files",))
    if not git or git.name != "git" or git.scope.machine != "local":
        return []
    if (verb := next(iter(git.operands), "")) not in verbs:
        return []
    directory = os.path.realpath(os.path.join(git.scope.cwd, *git.options.of("git -C")))
    words = git.args[git.args.index(verb) + 1 :]
    others = ["--others"] if {"--untracked", "--no-index", "--others"} & set(words) else []
    argv = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", *others]
    with log.log_errors("git cannot list its files", OSError, ValueError):
        listed = run_git(root, [*argv, "--", *_pathspecs(verb, words, directory)], directory, _MAX_OUTPUT).stdout
        return [os.path.normpath(os.path.join(directory, name)) for name in os.fsdecode(listed).split("\0")[:-1]]
    return []


def _pathspecs(verb: str, words: list[str], directory: str) -> list[str]:
    """Without `--`, they are the existing files that follow the pattern or the revision."""
    if "--" in words:
        return words[words.index("--") + 1 :]
    if verb == "ls-files":
        return [word for word in words if not word.startswith("-")]
    found: list[str] = []
    for before, word in zip(reversed(words[:-1]), reversed(words), strict=False):
        if before.startswith("-") or before.isdecimal() or not os.path.lexists(os.path.join(directory, word)):
            break
        found.append(word)
    return found
