"""The `git` object. Every call runs a command like any other, so it is confined and the same rules judge it.

Saved `state` can hold a `Status` or a `Commit`, so the module path, class names and attributes must not change.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct, structs

from cortex_prompts import abbreviate_list, render
from cortex_sdk import channel, fs, wire
from cortex_sdk.shell import Completed, sh
from cortex_sdk.text import UTF8

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_IDENTITIES = ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")
# These overrule whatever in the user's configuration would change the shape of the output.
PLAIN_WORDS = ("git", "--no-pager", "--no-optional-locks", "-c", "core.quotepath=false")
_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--relative")
_PLAIN_LOG = ("--no-color", "--no-show-signature", "--encoding=UTF-8")
# By the kind of record in `git status --porcelain=v2`: changed, renamed, unmerged, untracked.
_FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1}
_PATHS_SHOWN = 20


class _Record(Struct, frozen=True):
    """A result whose fields can also be read as `result["name"]`."""

    def _asdict(self) -> dict[str, Any]:
        return structs.asdict(self)

    def __getitem__(self, key: str) -> Any:
        return self._asdict()[key]


class Status(_Record, frozen=True):
    """What `git.status()` returns.

    `branch` is None on a detached head. `staged`, `modified`, `untracked` and `conflicted` are sorted paths; `modified`
    has the changes that are not staged, deletions included. `renamed` maps new paths to old. `is_clean` says that all
    are empty.
    """

    branch: str | None
    staged: list[str]
    modified: list[str]
    untracked: list[str]
    conflicted: list[str]
    renamed: dict[str, str]  # from the new path to the old
    is_clean: bool

    def __repr__(self) -> str:
        parts = [f"branch={self.branch!r}"]
        for name in ("staged", "modified", "untracked", "conflicted"):
            if paths := self[name]:
                more = f" + {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
                parts.append(f"{name}={paths[:_PATHS_SHOWN]!r}{more}")
        return f"Status({', '.join(parts)}, is_clean={self.is_clean})"


class Commit(_Record, frozen=True):
    """A commit: `hash`, `author`, `email`, `date` (the author's, in ISO 8601), `message`, and its first line,
    `subject`.
    """

    hash: str
    author: str
    email: str
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    def __repr__(self) -> str:
        return f"Commit({self.hash[:10]!r}, {self.author!r}, {self.date[:10]!r}, {self.subject[:100]!r})"


class Git:
    """The workspace's repository: status, diff, log, branch, branches, show, add, commit, and git("any", "args").

    The methods raise CommandFailed when git fails, and Denied when a rule refuses the command. Paths in their results
    are relative to the workspace.

    Example:
        if not git.status().is_clean:
            print(git.diff())
    """

    def __call__(
        self,
        *args: Paths | int,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> Completed:
        """Run any git command, one word for each argument. The options and the result are those of `sh`.

        Example:
            git("tag", "--list").stdout
        """
        words = _words(str(word) if isinstance(word, int) else word for word in args)
        return sh(["git", *words], cwd=cwd, env=env, input=input, timeout=timeout, check=check)

    def __repr__(self) -> str:
        return "git"

    def status(self) -> Status:
        """The `branch`, the paths that are `staged`, `modified`, `untracked` or `conflicted`, `renamed` and `is_clean`.

        Example:
            git.status().untracked
        """
        output = _git("status", "--porcelain=v2", "-z", "--branch", "--untracked-files=all", "--renames", "--", ".")
        at_top = os.path.lexists(os.path.join(channel.ROOT, ".git"))
        prefix = "" if at_top else os.fsdecode(_git("rev-parse", "--show-prefix")).removesuffix("\n")
        return _read_status(iter(os.fsdecode(output).split("\0")[:-1]), prefix)

    def diff(self, *what: Paths, staged: bool = False, path: Paths = ()) -> str:
        """The patch of what is not staged, or with `staged` of what is. `what` takes revisions and paths.

        Example:
            git.diff("HEAD", "src")
        """
        words = _words(what)
        paths = _words([path])
        if "--" in words:
            words, paths = words[: words.index("--")], paths + words[words.index("--") + 1 :]
        paths += [word for word in words if _is_path(word)]
        others = [word for word in words if word not in paths]
        options = [*_PLAIN_DIFF, "--cached"] if staged else _PLAIN_DIFF
        return _text(_git("diff", *options, *others, "--", *map(_pathspec, paths)))

    def log(self, n: int | None = 10, path: Paths = (), *, rev: str | None = None) -> list[Commit]:
        """The last `n` commits (None for all) that lead to `rev` and touch `path`, newest first.

        Each has `hash`, `author`, `email`, `date`, `message` and `subject`.

        Example:
            [commit.subject for commit in git.log(5, "app.py")]
        """
        if n is not None and (not isinstance(n, int) or n < 0):
            raise ValueError(render("search.git-count", value=repr(n)))
        count = [] if n is None else [f"--max-count={min(n, 1 << 30)}"]
        start = ["--ignore-missing", "HEAD"] if rev is None else [_revision(rev, "log")]
        form = "--format=tformat:%H%x00%an%x00%ae%x00%aI%x00%B"
        output = _git("log", *_PLAIN_LOG, "-z", form, *count, *start, "--", *map(_pathspec, _words([path])))
        fields = [field.rstrip("\n") for field in _text(output).split("\0")[:-1]]
        return [Commit(*fields[first : first + 5]) for first in range(0, len(fields), 5)]

    def branch(self) -> str | None:
        """The name of the current branch; None on a detached head.

        Example:
            git.branch() == "main"
        """
        return _text(_git("branch", "--show-current")).removesuffix("\n") or None

    def branches(self) -> list[str]:
        """The names of the local branches.

        Example:
            "main" in git.branches()
        """
        return _text(_git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")).split("\n")[:-1]

    def show(self, rev: str | Commit = "HEAD", path: Path | None = None) -> str:
        """A commit with its patch; or, given a path, that file's text as of the commit.

        Example:
            git.show("HEAD", "app.py")
        """
        name = _revision(rev, "show")
        if path is not None:
            name += ":./" + os.path.relpath(os.fsdecode(channel.absolute(path)), channel.ROOT)
        output = _git("show", *_PLAIN_LOG, *_PLAIN_DIFF, "--format=medium", "--date=iso", "--no-decorate", name, "--")
        return fs.decode(output, name) if ":" in name else _text(output)

    def add(self, *paths: Paths) -> None:
        """Stage files, directories or patterns; "." stages everything. Raises ValueError if none is given.

        Example:
            git.add("app.py", "src")
        """
        if not paths:
            raise ValueError(render("search.git-nothing-to-add"))
        specs = [_pathspec(path) for path in _words(paths)]
        for first in range(0, len(specs), 2000):  # a command line has a limited length
            _git("add", "--", *specs[first : first + 2000])

    def commit(self, message: str, *, all: bool = False) -> Commit:
        """Commit what is staged, or with `all` every change to a tracked file. Returns the new commit, as `log` does.

        Example:
            edit("app.py", "retries = 1", "retries = 3")
            git.commit("Retry three times", all=True).hash
        """
        options = ["--all"] if all else []
        done = sh(["git", "commit", "--cleanup=whitespace", *options, "--file=-"], cwd=channel.ROOT, input=message)
        # git exits with 1 for a hook's refusal too, and words its own messages in the user's language.
        if done.exit_code == 1 and not (status := self.status()).staged and not (all and status.modified):
            done.stdout = ""
            done.stderr = render(
                "search.git-nothing-staged" if status.modified else "search.git-nothing-changed",
                new=abbreviate_list(status.untracked, 5) or "none",
            )
        elif done.exit_code == 128 and any(not self("var", name).ok for name in _IDENTITIES):
            # git's own advice is to change the user's global settings.
            done.stderr = render("search.git-no-identity", flags="-am" if all else "-m")
        done.check_returncode()
        if all and (untracked := self.status().untracked):
            channel.request(wire.Note(render("search.git-left-out", new=abbreviate_list(untracked, 5))))
        return self.log(1)[0]


git = Git()


def _git(*words: str) -> bytes:
    return sh([*PLAIN_WORDS, *words], cwd=channel.ROOT, check=True).stdout_bytes


def _text(output: bytes) -> str:
    """Decode git's output. A patch holds each file's lines in that file's encoding, so it is decoded file by file."""
    if UTF8.fits(output):
        return output.decode()
    return "".join(map(_decode_patch, re.split(rb"(?m)^(?=diff --)", output)))


def _decode_patch(patch: bytes) -> str:
    """Decode one file's patch line by line, since that of a converted file mixes UTF-8 with another encoding."""
    lines = patch.splitlines(keepends=True)
    legacy = b"".join(line for line in lines if not UTF8.fits(line)).replace(b"\0", b"\n")  # a log has NULs
    codec = found.codec if legacy and (found := fs.guess_encoding("", legacy)) and found.unit == 1 else "utf-8"
    return "".join(line.decode("utf-8" if UTF8.fits(line) else codec, "replace") for line in lines)


def _words(given: Iterable[Paths]) -> list[str]:
    """Flatten arguments that may each be a word or a list of words."""
    words: list[str] = []
    for item in given:
        words += map(os.fsdecode, [item] if isinstance(item, str | bytes | os.PathLike) else item)
    return words


def _revision(rev: str | Commit, command: str) -> str:
    """The revision's name. Raises ValueError for what git would take for an option."""
    name = rev.hash if isinstance(rev, Commit) else rev
    if not isinstance(name, str) or not name or name.startswith("-"):
        raise ValueError(render("search.git-revision", value=repr(rev), command=command))
    return name


def _pathspec(path: str) -> str:
    """The path as git should get it. The name of a file that exists is literal, even if it holds `*` or `[`."""
    if not path or (path.startswith(":") and not os.path.lexists(channel.absolute(path))):
        return path
    whole = os.fsdecode(channel.absolute(path))
    relative = os.path.relpath(whole, channel.ROOT)
    special = relative.startswith(":") or any(character in relative for character in "*?[\\")
    return f":(literal){relative}" if special and os.path.lexists(whole) else relative


def _is_path(word: str) -> bool:
    """Whether an argument of `diff` names a file, on disk or in git.

    Anything else goes to git as a revision or an option, so that a misspelling is an error and not an empty diff.
    """
    if os.path.lexists(channel.absolute(word)):
        return True
    if word.startswith(("-", "HEAD")):
        return False
    listings = ([*PLAIN_WORDS, "ls-files", *tree, "--", _pathspec(word)] for tree in (["--with-tree=HEAD"], []))
    return any(sh(argv, cwd=channel.ROOT).stdout_bytes for argv in listings)


def _read_status(records: Iterator[str], prefix: str) -> Status:
    """Parse the records of `git status --porcelain=v2`. `prefix` is the workspace's path within the repository."""
    branch = None
    staged, modified, untracked, conflicted, renamed = [], [], [], [], {}
    for record in records:
        if record.startswith("# branch.head ") and record != "# branch.head (detached)":
            branch = record.removeprefix("# branch.head ")
        kind = record[0]
        if kind not in _FIELDS_BEFORE_PATH:
            continue
        path = record.split(" ", _FIELDS_BEFORE_PATH[kind])[-1].removeprefix(prefix) or "."
        if kind == "?":
            untracked.append(path)
        elif kind == "u":
            conflicted.append(path)
        else:
            if record[2] != ".":
                staged.append(path)
            if record[3] != ".":
                modified.append(path)
            if kind == "2":
                renamed[path] = next(records).removeprefix(prefix)
    is_clean = not (staged or modified or untracked or conflicted)
    return Status(branch, sorted(staged), sorted(modified), sorted(untracked), sorted(conflicted), renamed, is_clean)
