"""What git itself says about a repository, for comparing its state before and after an undo."""

import subprocess
from pathlib import Path

from support import tree_of

OPERATIONS = (
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
)
QUESTIONS = (
    "rev-parse --symbolic-full-name HEAD HEAD",
    "rev-parse HEAD",
    "for-each-ref",
    "show-ref --dereference --tags",
    "ls-files --stage -v",
    "stash list --format=%H%gs",
    "config --local --list",
    "worktree list --porcelain",
    "--no-optional-locks status --porcelain --branch",
)


def git_state(directory):
    """Empty if there is no repository."""
    script = "git rev-parse --absolute-git-dir --path-format=absolute --git-common-dir || exit; "
    script += "; ".join(f"echo; echo '## {question}'; git {question}" for question in QUESTIONS)
    said = subprocess.run(["sh", "-c", script], cwd=directory, capture_output=True, text=True).stdout
    if not said:
        return {}
    places, *answers = said.split("\n## ")
    own, common = map(Path, places.splitlines())
    state = dict(answer.partition("\n")[::2] for answer in answers)
    return state | {
        "operations": [name for name in OPERATIONS if (own / name).exists()],
        "hooks": tree_of(common / "hooks"),
    }


def state_of(directory, *repositories):
    """The files of a directory, and git's state in it and in these others."""
    return tree_of(directory), [git_state(one) for one in (directory, *repositories) if one.is_dir()]


def shell(directory, script):
    """Runs a script as the user would, outside any turn."""
    return subprocess.run(["sh", "-ec", script], cwd=directory, check=True, capture_output=True, text=True).stdout
