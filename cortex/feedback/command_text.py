"""Tell from a command's text whether it changes the code under test, only keeps git's records, or sets a project up.

A check also passes once the failing test is deleted, or the changes are stashed, so such commands must teach nothing.
Only the text is used, since stored responses are judged too. A path that cannot be read is taken for a source file.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from cortex.monitor import commands
from cortex.util.rebuildable import INSTALLED, has_rebuildable_name

# `edit` changes or deletes source files, `move` takes changes out or goes to other code, and `bookkeeping` is a git
# command that leaves the files as they are, such as `git commit`.
Effect = Literal["edit", "move", "bookkeeping"]

_WRAPPERS = (
    r"^(?:(?:sudo|time|env|timeout|nice|nohup|npx|bunx|exec|command|xargs|(?:uv|poetry|pdm|pipenv) run|bundle exec"
    r"|-\S*|\w+=\S*|\d\w*|\{\}) )+"
)
_REDIRECTION = r"(?:^| )\d*(&?>>?[|&]?|<+-?)(\S*)"
_QUOTED_WORD = r"""(['"])([\w./*?@+$~{}-]+)\1"""
_SHELL_SCRIPT = r"""\b(?:ba|z|da)?sh -\w*c (['"])(.*?)\1"""
_INTERPRETER = r"(?:ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|source|\."

_GIT_MOVES = {"merge", "rebase", "pull", "bisect", "reset"}  # besides those that the monitor knows
_GIT_SET_UP = {"submodule", "lfs"}
_GIT_FIXES = _GIT_SET_UP | {"fetch", "config", "init", "clone", "remote", "sparse-checkout", "gc", "prune", "clean"}
_UPDATES_SNAPSHOTS = r"(?i)update[-_:]?snap|snapshots?[-_:]update|\b(?:jest|vitest|(?:npm|pnpm|yarn) test)\b.* -u\b"
_INLINE = r"\b(?:python[\d.]* (?:-\w+ )*-c|node -[ep]|(?:ruby|perl) -e) "
_INLINE_DELETES = r"unlink|remove\(|rename|\brm(?:tree|dir|Sync)?\b"
_INLINE_WRITES = r"write|truncate|open\([^)]*, *\\?['\"][wax]"

_SOURCE_FILE = (
    r"(?:\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|rs|go|java|kts?|scala|rb|php|cs|swift|[ch](?:pp)?|cc|exs?|lua|sh|sql|s?css"
    r"|html|snap|toml|ini|cfg|json|ya?ml|xml|gradle)|Makefile|Q)$"  # `Q` stands for what is computed
)
_SOURCE_DIRECTORY = r"src|lib|tests?|specs?|__tests__"
_TEMPLATE = r"[._-](?:example|sample|template|dist|default)\b"
_LEFTOVER_FILE = r"\.(?:lock|lck|pid|sock|log|out|tmp|swp|flag|stamp|py[co]|o|so|class|tsbuildinfo)$"
_LEFTOVER_NAME = (
    r"(?i)(?:.*[._-])?(?:cache|lock|lockfile|tmp|temp|out|log|generated|coverage|egg-info)s?"
    r"(?:\.(?:json|yaml|db|pkl|bin))?|\.\w+cache"
)
_SET_UP_WORD = (
    r"(?i)(?<![a-z])(?:install|sync|ci|venv|virtualenv|set-?up|bootstrap|prepare|configure|generate|codegen|gen|migrate"
    r"|download|deps|up)(?![a-z])"
)


@lru_cache(maxsize=512)
def effects(command: str) -> frozenset[Effect]:
    """What the parts of a command do that no fix or set-up may do."""
    found: set[Effect] = {effect for _, script in re.findall(_SHELL_SCRIPT, command) for effect in effects(script)}
    directory = ""
    for piece, words in _pieces(command):
        if words[0] == "cd":
            directory = posixpath.join(directory, words[-1])
        elif words[0] == "git" and (effect := _git_effect(piece, words)):
            found.add(effect)
        elif words[:3] == ["gh", "pr", "checkout"]:
            found.add("move")
        elif words[0] in ("patch", "apply_patch") or _updates_snapshots(piece):
            found.add("edit")
        altered, written = (
            [posixpath.normpath(posixpath.join(directory, path)) for path in paths]
            for paths in (_altered(words, command), _written(piece, words, command))
        )
        if not all(map(_is_disposable, [*altered, *filter(_is_source, written)])):
            found.add("edit")
    return frozenset(found)


def is_idle_inline_code(piece: str, command: str) -> bool:
    """Whether this part of a command runs code from the command line that does not appear to change anything."""
    changes = f"{_INLINE_DELETES}|{_INLINE_WRITES}|mkdir|makedirs|touch|system|subprocess|shutil"
    return bool(re.search(_INLINE, piece)) and not re.search(changes, command)


def is_named_like_set_up(command: str) -> bool:
    """Whether a program, its script or a subcommand has a name such as `install`. The files that it is given do not."""
    for piece, words in _pieces(command):
        if words[0] == "git":
            if _git_arguments(words)[0] in _GIT_SET_UP:
                return True
            continue
        plain = _operands(words)
        script = posixpath.basename(plain[0]) if plain and re.fullmatch(_INTERPRETER, words[0]) else ""
        if script == "activate":
            return True
        if script or commands.read(piece).role not in ("look", "chore"):
            names = [words[0], script, *(word for word in plain if not re.search(r"[./]", word))]
            if any(re.search(_SET_UP_WORD, name) and not re.search(r"^test_|repro|debug", name) for name in names):
                return True
    return False


def _pieces(command: str) -> Iterator[tuple[str, list[str]]]:
    """Each simple command, and its words from the program's name on, without redirections."""
    for piece in commands.simple_commands(re.sub(_QUOTED_WORD, r"\2", command)):
        program, *rest = re.sub(_WRAPPERS, "", re.sub(_REDIRECTION, "", piece)).split() or [":"]
        yield piece, [posixpath.basename(program), *rest]


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if word[0] != "-"]


def _git_arguments(words: list[str]) -> list[str]:
    """The words from the subcommand on."""
    rest = words[1:]
    while rest and rest[0][0] == "-":
        rest = rest[2 if rest[0] in ("-C", "-c") else 1 :]
    return rest or [""]


def _git_effect(piece: str, words: list[str]) -> Effect | None:
    verb, *rest = _git_arguments(words)
    # `git checkout -b NAME` leaves the files alone, but not if a start point follows.
    is_branch_elsewhere = verb in ("checkout", "switch") and len(_operands([verb, *rest])) > 1
    if verb in _GIT_MOVES or is_branch_elsewhere or commands.read(" ".join(words)).moves:
        return "move"
    is_look = verb != "branch" and commands.read(piece).role == "look"
    return None if is_look or verb in _GIT_FIXES else "bookkeeping"


def _updates_snapshots(piece: str) -> bool:
    return bool(re.search(_UPDATES_SNAPSHOTS, piece)) and commands.read(piece).role != "look"


def _altered(words: list[str], command: str) -> list[str]:
    """The paths that one program deletes, renames or changes in place. `Q` if it does not name them."""
    if words[0] == "git":
        words = _git_arguments(words)
        if words[0] == "clean":
            return _operands(words) or ["Q"]
    name, plain = words[0], _operands(words)
    if name in ("rm", "unlink", "shred", "trash"):
        # The names come from a pipe, as in `find . -name '*.pyc' | xargs rm`.
        return plain or next((_found_by(other) for _, other in _pieces(command) if other[0] == "find"), ["Q"])
    if name == "mv":
        return [path for path in plain[:-1] if not re.search(_TEMPLATE, path)]
    if name == "truncate":
        return plain[-1:]
    if name in ("sed", "gsed", "perl", "ruby") and any(re.match(r"-[a-zE0-9]*i|--in-place", word) for word in words):
        return plain[1:] or ["Q"]
    if name == "find" and re.search(r" -(?:delete|exec(?:dir)? (?:rm|mv|unlink|sed -i|perl -\w*i))", " ".join(words)):
        return _found_by(words)
    if re.match(_INLINE, " ".join(words)) and re.search(_INLINE_DELETES, command):
        return _inline_paths(command) or ["Q"]
    return []


def _found_by(words: list[str]) -> list[str]:
    """Patterns for the paths that a `find` selects."""
    top = next(iter(_operands(words)), ".")
    names = re.findall(r"(?<!-not)(?<!!) -i?(?:name|path) (\S+)", " ".join(words))
    return [f"{top}/{name}" for name in names or ["Q"]]


def _written(piece: str, words: list[str], command: str) -> list[str]:
    """The paths that one program creates or overwrites. A generator's output and a template's copy are left out."""
    name, plain = words[0], _operands(words)
    if name in ("touch", "tee"):
        return plain
    if len(plain) > 1 and re.search(_TEMPLATE, plain[-2]) and name in ("cp", "mv", "ln"):
        return []
    if name in ("cp", "mv", "ln"):
        return plain[-1:]
    if re.match(_INLINE, " ".join(words)) and re.search(_INLINE_WRITES, command):
        return _inline_paths(command)
    targets = [target for operator, target in re.findall(_REDIRECTION, piece) if ">" in operator]
    return targets if targets and commands.read(" ".join(words)).role == "look" else []


def _inline_paths(command: str) -> list[str]:
    """The strings with which the calls in code on the command line begin."""
    return re.findall(r"""(?<!require)(?<!write)\(\\?['"]([\w./*-]+)\\?['"]""", command)


def _is_source(path: str) -> bool:
    names = path.split("/")
    # The project itself may lie below a `src`.
    own = names[-1:] if path.startswith(("/", "~")) else names
    return bool(re.search(_SOURCE_FILE, path)) or any(re.fullmatch(_SOURCE_DIRECTORY, name) for name in own)


def _is_disposable(path: str) -> bool:
    """Whether it is a lock file, a cache, build output or the like."""
    names = path.split("/")
    if re.search(_LEFTOVER_FILE, path) or not INSTALLED.isdisjoint(names):
        return True
    is_absolute = path.startswith(("/", "~"))
    if is_absolute and _is_source(path):  # the project itself may lie below `/tmp` or a `build`
        names = names[-1:]
    for name in names:
        if not is_absolute and re.fullmatch(_SOURCE_DIRECTORY, name):
            return False
        if has_rebuildable_name(name) or re.fullmatch(_LEFTOVER_NAME, name):
            return True
    return False
