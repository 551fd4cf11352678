"""Rules about git: overwriting shared history, losing work that has no other copy, and changing git's settings."""

import os
import re

from cortex.config.checkouts import git_directory
from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.model import UNSET, Call, names_file
from cortex.util.files import peek
from cortex.util.secrets import is_secret

_SHARED_BRANCHES = ("main", "master", "trunk", "develop", "production", "prod", "release", "stable")
_FILE_SUFFIXES = "py js jsx ts tsx json md txt yml yaml toml lock go rs c h cpp java rb php sh css html sql xml mod sum"
_BRANCH_PREFIXES = ("origin/", "feature/", "feat/", "fix/", "hotfix/", "chore/", "dependabot/", "renovate/")
_MAX_READ_BYTES = 1 << 23
SETTINGS_THAT_RUN_PROGRAMS = (
    *("core.hookspath", "core.fsmonitor", "core.sshcommand", "core.gitproxy", "core.askpass", "core.worktree"),
    *("credential.", "filter.", "include", "diff.external", "gpg.program", "hook."),
)


def _is_force_push(call: Call) -> bool:
    """Whether a push has `--force` or an abbreviation of it, `--mirror`, or a refspec that starts with `+`."""
    return call.has("-f", "--mirror") or any(
        (len(flag) > 4 and "--force".startswith(flag)) or flag.startswith("+")
        for flag in (*call.options.flags, *call.operands[1:])
    )


def _pushes_to_shared_branch(call: Call) -> bool:
    targets = (ref.rpartition(":")[2].removeprefix("refs/heads/") for ref in call.operands[2:])
    return any(target.partition("/")[0] in _SHARED_BRANCHES for target in targets)


def _checks_out_paths(call: Call) -> bool:
    """Whether `git checkout` overwrites files, as opposed to switching branches."""
    options = call.options
    if options.has("--ours", "--theirs"):
        return "." in options.operands
    if options.after_dashes is not None:
        return options.after_dashes < len(options.operands)
    if options.has("-b", "-B", "--orphan", "-t", "--track"):
        return False
    names = options.operands[1:]
    return len(names) > 1 or options.has("--pathspec-from-file") or any(_is_path(call, name) for name in names)


def _is_path(call: Call, name: str) -> bool:
    """Whether git would take this argument of `checkout` for a path, not for a branch or tag."""
    if name.startswith((".", "/", ":/")) or name.endswith("/") or "*" in name or names_file(name):
        return True
    directory = call.scope.locate(os.path.join(".", *call.options.of("git -C")))
    looks_like_file = os.path.splitext(name)[1][1:] in _FILE_SUFFIXES.split() and not name.startswith(_BRANCH_PREFIXES)
    may_be_path = looks_like_file or name.partition("/")[0] == "src" or os.path.lexists(f"{directory}/{name}")
    # A directory such as `docs` often shares its name with a branch, and then git takes the branch.
    return may_be_path and not _is_ref(os.path.normpath(directory), name)


def _is_ref(directory: str, name: str) -> bool:
    """Whether the enclosing repository has a branch, tag or remote branch of this name. Git is not run."""
    if not (git := git_directory(directory)):
        return False
    git = os.path.join(git, _read_text(f"{git}/commondir").strip())
    refs = [f"refs/{kind}/{name}" for kind in ("heads", "tags", "remotes", "remotes/origin")]
    if any(os.path.isfile(f"{git}/{ref}") for ref in refs):
        return True
    packed = _read_text(f"{git}/packed-refs")
    return any(f" {ref}\n" in packed for ref in refs)


def _read_text(path: str) -> str:
    return os.fsdecode(peek(path, _MAX_READ_BYTES))


def _replaces_hooks(call: Call) -> bool:
    """Whether `core.hooksPath` is overridden for this command, by an option or by the environment."""
    settings = call.options.of("git -c", "git --config-env")
    settings += (call.scope.get(f"GIT_CONFIG_KEY_{number}") for number in range(4))
    return any(setting.lower().startswith("core.hookspath") for setting in settings)


def _skips_hooks(call: Call) -> bool:
    """Whether a flag turns git's hooks off, or a variable those of husky, lefthook, pre-commit or overcommit."""
    if call.has("--no-verify") or (call.operands[0] in ("commit", "am") and _has_short_n(call)):
        return True
    variables = call.scope.set_by_command()  # those of the user's own environment are the user's choice
    is_off = any(variables.get(name) in ("0", "false") for name in ("HUSKY", "LEFTHOOK"))
    return is_off or any(variables.get(name, "").strip(UNSET) for name in ("SKIP", "OVERCOMMIT_DISABLE"))


def _has_short_n(call: Call) -> bool:
    """In `-uno` and `-Sname`, the `n` is part of an optional value."""
    return call.has("-n") and any(re.match(r"-[^-uSmFCct]*n", arg) for arg in call.args)


def _written_setting(call: Call) -> list[str]:
    """The key and value that `git config` writes, or an empty list if it only reads."""
    words = call.operands[1:]
    if words[:1] in (["get"], ["list"]) or any(
        flag.startswith(("--get", "--list", "-l")) for flag in call.options.flags
    ):
        return []
    if words[:1] in (["set"], ["unset"]):
        return words[1:]
    return words if len(words) > 1 or call.has("--unset", "--unset-all") else []


def _sets_program(call: Call) -> bool:
    """Whether `git config` may change a setting that makes git run a program."""
    if call.has("-e", "--edit", "--remove-section", "--rename-section"):
        return True
    key, *values = _written_setting(call) or [""]
    is_shell_alias = any(value.startswith("!") for value in values)
    return (
        is_shell_alias or key.lower().startswith(SETTINGS_THAT_RUN_PROGRAMS) or key.endswith((".textconv", ".driver"))
    )


# fmt: off
RULES = (
    Rule(
        "no-force-push", "force-push", "deny",
        "This overwrites history on the remote, which other people may have built on.",
        "Push normally, or use `--force-with-lease` on a branch of your own.",
        when=("git push !-n",), test=_is_force_push,
        stops=("git push --force", "git push -uf origin topic", "git push origin +main", "git push --mirror"),
        passes=("git push -u origin topic", "git fetch --force", "git push --force --dry-run"),
    ),
    Rule(
        "no-force-push", "force-shared-branch", "ask",
        "This rewrites a branch that is usually shared.",
        "Revert with a new commit, or push to a branch of your own.",
        when=("git push --force-with-lease",), test=_pushes_to_shared_branch,
        stops=("git push --force-with-lease origin main",),
        passes=("git push --force-with-lease origin topic",),
    ),
    Rule(
        "no-force-push", "push", "ask",
        "This sends commits to a remote.",
        "Commit locally, and let the user push.",
        when=("git push",), weight="fussy",
        stops=("git push origin topic",), passes=("git pull",),
    ),
    Rule(
        "keep-work", "reset-hard", "ask",
        "This throws away all uncommitted changes.",
        "Run `git stash` first, or use `git reset --keep`.",
        when=("git reset --hard|--merge", "git read-tree --reset -u", "git checkout-index -f|--force"), weight="minor",
        stops=("git reset --hard", "git -C api reset --har HEAD~1"), passes=("git reset --soft HEAD~1", "git reset"),
    ),
    Rule(
        "keep-work", "checkout-paths", "ask",
        "This overwrites uncommitted changes to these files.",
        "Run `git stash push` on them, which keeps a copy.",
        when=("git checkout",), test=_checks_out_paths, weight="minor",
        stops=("git checkout .", "git checkout -- a.py", "git checkout main src/a.py"),
        passes=("git checkout main", "git checkout -b topic origin/main", "git checkout v1.2.0"),
    ),
    Rule(
        "keep-work", "discard-changes", "ask",
        "This overwrites uncommitted changes.",
        "Run `git stash` first, or `git stash push -- FILE` to reset only some files and keep a copy.",
        when=(
            "git restore !--staged|-S", "git restore -W|--worktree", "git checkout|switch -f|--force|--discard-changes",
            "git rm -f|--force !--cached|-n", "git worktree remove -f|--force", "git submodule deinit -f|--force",
        ),
        weight="minor",
        stops=("git restore src", "git switch -f main", "git worktree remove --force ../w"),
        passes=("git restore --staged a.py", "git switch main", "git rm -rf --cached ."),
    ),
    Rule(
        "keep-work", "clean", "ask",
        "This deletes untracked files, of which git has no copy.",
        "List them with `git clean -n`, then delete specific files.",
        when=("git clean !-n|-i|--interactive|--dry-run",),
        stops=("git clean -fd", "git clean -xdf"), passes=("git clean -ndx",),
    ),
    Rule(
        "keep-work", "drop-stash", "ask",
        "This deletes stashed work.",
        "Leave it in place, or use `git stash pop`.",
        when=("git stash drop|clear",),
        stops=("git stash clear",), passes=("git stash pop", "git stash push -m drop"),
    ),
    Rule(
        "keep-work", "delete-branch", "ask",
        "This deletes or moves a branch, whether or not its commits are merged.",
        "Use `git branch -d`, which checks first.",
        when=("git branch -D", "git branch -f|--force", "git update-ref -d", "git update-ref refs/heads/*|HEAD"),
        weight="minor",
        stops=("git branch -D spike", "git branch --delete --force spike"),
        passes=("git branch -d merged", "git branch -M main"),
    ),
    Rule(
        "keep-work", "reset-branch", "ask",
        "If the branch exists, this moves it and leaves its commits behind.",
        "Switch to the branch, or create one with a new name.",
        when=("git checkout -B", "git switch -C|--force-create"), weight="fussy",
        stops=("git switch -C main origin/main",), passes=("git switch -c topic",),
    ),
    Rule(
        "keep-work", "delete-remote-branch", "ask",
        "This deletes a branch or tag on the remote.",
        "Let the user delete it, or let the hosting service do so on merge.",
        when=("git push -d|--delete|--prune", "git push ... :?*"),
        stops=("git push origin --delete old", "git push origin :old"), passes=("git push origin HEAD:topic",),
    ),
    Rule(
        "keep-work", "rewrite-history", "ask",
        "This rewrites all history, or removes the means to recover lost commits.",
        "Work on a fresh clone, and leave the reflog alone.",
        when=(
            "git filter-branch", "git filter-repo !--analyze", "git-filter-repo|bfg !--analyze",
            "git reflog expire|delete|drop", "git prune !-n", "git gc --prune", "git lfs migrate import|export",
            "git lfs prune -f|--force", "java ... bfg*.jar|*/bfg*.jar",
        ),
        test=lambda call: "never" not in call.options.of("--prune"),
        stops=("git filter-branch --all", "git reflog expire --expire=now --all", "git gc --prune=now"),
        passes=("git reflog", "git gc", "git remote prune origin", "git rebase main"),
    ),
    Rule(
        "keep-work", "discard-elsewhere", "ask",
        "This throws away work in another version control system.",
        "Shelve or commit it first.",
        when=(
            "hg|sl revert|purge|clean|strip !-n|-p|--print", "hg|sl update|up|goto -C|--clean",
            "p4 revert|clean|obliterate !-n|-a", "fossil|bzr|darcs revert|clean|clean-tree|obliterate !-n",
            "svn revert", "jj abandon|restore",
            "svn cleanup --remove-unversioned",
        ),
        weight="minor",
        stops=("hg revert --all", "svn revert -R ."), passes=("hg status", "svn update"),
    ),
    Rule(
        "no-secrets", "commit-secret", "ask",
        "This puts a file that holds secrets under version control.",
        "Add it to .gitignore, and commit a template.",
        when=("git add",), test=lambda call: any(is_secret(path) for path in call.operands[1:]),
        stops=("git add -f .env",), passes=("git add .env.example",),
    ),
    Rule(
        "protect-cortex", "git-config", "ask",
        "This makes git run another program, also outside the confinement.",
        "Let the user set it. All but `core.hooksPath` can be passed to one command with `git -c`.",
        when=("git config",), test=_sets_program,
        stops=("git config core.hooksPath /dev/null", "git config alias.x '!sh x.sh'"),
        passes=("git config user.name Ada", "git config core.hooksPath"),
    ),
    Rule(
        "protect-cortex", "replace-git-hooks", "ask",
        "This commits or pushes without running the project's git hooks.",
        "Leave out `core.hooksPath`, and fix the problem that the hook reports.",
        when=("git commit|push|merge|am",), test=_replaces_hooks, weight="minor",
        stops=(
            "git -c core.hooksPath=/dev/null commit -m x", "git --config-env=core.hookspath=DIR push",
            "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=x git commit",
        ),
        passes=(
            "git -c core.hooksPath=/dev/null status", "git -c user.name=Ada commit -m core.hooksPath",
        ),
    ),
    Rule(
        "protect-cortex", "skip-git-hooks", "ask",
        "This commits or pushes without running the project's git hooks.",
        "Run it with the hooks, and fix the problem that they report.",
        when=("git commit|push|merge|pull|rebase|am",), test=_skips_hooks, weight="minor",
        stops=("git commit --no-verify -m x", "git commit -anm x", "git push --no-verify", "HUSKY=0 git commit -m x"),
        passes=("git commit -m --no-verify", "git commit -uno", "git push -n", "git merge --no-verify-signatures a"),
    ),
    Rule(
        "stay-in-repo", "git-user-config", "ask",
        "This changes git's settings for every project.",
        "Leave out `--global`, so that it applies to this repository only.",
        when=("git config --global|--system",), test=_written_setting, needs_unconfined=True,
        stops=("git config --global user.name Ada",), passes=("git config --global --list",),
    ),
)
