"""Opt-in rules that enforce a project's conventions: searching with ripgrep, and Conventional Commits."""

import re
import shlex

from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.model import Call, is_glob, is_known

_CONVENTIONAL_SUBJECT = (
    r"(?:feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert)(?:\([^()\n]+\))?!?: \S"
    r"|Merge |Revert |(?:fixup|squash|amend)! "
)
_FLAGS_SAME_IN_RG = {"-n", "-i", "-l", "-w", "-F", "-v", "-o", "-q", "-H"}


def _is_unconventional(call: Call) -> bool:
    """Whether the commit message is given in the command, and its subject breaks the convention."""
    messages = call.options.of("-m", "--message") or [call.stdin for name in call.options.of("-F") if name == "-"]
    return bool(messages) and is_known(messages[0][:1]) and not re.match(_CONVENTIONAL_SUBJECT, messages[0].lstrip())


def as_ripgrep(call: Call, path: str | None) -> str:
    """The `rg` command that is equivalent to a recursive `grep`.

    The result is empty if `rg` is not on `path`, the value of PATH, or if a flag or the pattern could mean something
    else to it.
    """
    from shutil import which

    flags = {flag for flag in call.options.flags if len(flag) == 2 or flag[1] == "-"} - {"-r", "-E"}
    pattern, *paths = call.operands or [""]
    is_portable = call.has("-F") or re.fullmatch(r"[\w .:=,/'\"-]+", pattern)
    are_plain = all(is_known(word) for word in call.args) and not any(is_glob(target) for target in paths)
    if flags <= _FLAGS_SAME_IN_RG and is_portable and are_plain and which("rg", path=path):
        return shlex.join(["rg", *sorted(flags), "--", pattern, *(paths or ["."])])
    return ""


# fmt: off
PREFER_RG = Rule(
    "prefer-rg", "recursive-grep", "deny",
    "This project searches with ripgrep, which is faster and skips what git ignores.",
    "Use `rg PATTERN PATH`, or `grep()` in a program.",
    when=("grep|egrep|fgrep -r|-R|--recursive",),
    stops=("grep -rn 'a\\|b' src",), passes=("grep -n TODO a.py", "ps | grep python"),
)
RULES = (
    PREFER_RG,
    Rule(
        "conventional-commits", "commit-subject", "deny",
        "The commit's subject does not follow Conventional Commits.",
        "Write it as `type(scope): summary`, with a type such as feat, fix, docs, refactor, test or chore.",
        when=("git commit",), test=_is_unconventional,
        stops=("git commit -m 'Update things'",),
        passes=("git commit -am 'fix(api): handle empty input'", "git commit --amend --no-edit"),
    ),
)
