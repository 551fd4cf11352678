"""Classify a shell command for the monitor: is it a test run, a look at a file, an edit, a wait?

The guess is made from the names of the programs. A wrong one costs only a hint, so nothing is expanded, and a command
that is broken or very long is classified by the part that can be read.
"""

import re

from msgspec import Struct

from cortex.bash.nodes import Block, Node, Pipeline, Redirect, Simple, Substitution, Token, Word
from cortex.monitor.events import CHECKS, Move, Role

_MAX_LENGTH = 4000  # characters of a command that are examined
_MAX_WORDS = 12  # of one simple command
_WRAPPERS = {"sudo", "time", "env", "timeout", "nice", "npx", "bunx", "uvx", "exec", "xargs", "command"}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "bundle"}
_WITH_VERBS = {"npm", "pnpm", "yarn", "bun", "deno", "make", "just", "cargo", "go", "dotnet", "mvn", "gradle"}
_DATABASES = {"sqlite3", "psql", "mysql"}
_TOOLS: dict[Role, str] = {
    "tests": "pytest py.test unittest jest vitest mocha tox nox rspec phpunit ctest runtests.py test nextest ava",
    "typecheck": "mypy pyright basedpyright tsc vue-tsc pyre ty",
    "lint": "ruff eslint flake8 pylint black isort prettier biome shellcheck golangci-lint rubocop pre-commit gofmt",
    "build": "cmake ninja gcc g++ clang cc javac rustc webpack vite esbuild build compileall py_compile",
    "look": "ls cat head tail grep egrep rg ag find fd wc tree pwd echo printf which file stat diff sort uniq cut "
    "awk sed jq less nl du df date true cd export source . set unset pushd popd read : [ tr type printenv",
    "chore": "rm rmdir mkdir touch cp mv ln chmod kill pkill tee git patch tar unzip",
    "wait": "sleep watch wait ps pgrep jobs lsof ss netstat ping nc pg_isready wait-on journalctl squeue",
}
_ROLES = {name: role for role, names in _TOOLS.items() for name in names.split()}
_KNOWN_PROGRAMS = {*_ROLES, *_RUNNERS, *_WITH_VERBS, "python", "python3", "node"}
_SHELL_SYNTAX = re.compile(r"[^\w ./:=,-]")
_VERBS: tuple[tuple[Role, str], ...] = (
    ("typecheck", r"type-?check|tsc|mypy|types$"),
    ("tests", r"test|spec|verify|^t$"),
    ("lint", r"lint|clippy|vet|fmt|format"),
    ("build", r"build|compile|check|^all$|^$|package"),
)
_GIT_LOOKS = {"status", "diff", "log", "show", "grep", "blame", "branch", "ls-files", "rev-parse"}
_GIT_EDITS = {"apply", "checkout", "restore", "stash", "merge", "rebase", "revert", "reset", "pull", "cherry-pick"}
_STASH_MOVES: dict[str, Move | None] = {"pop": "pop", "apply": "pop", "branch": "pop", "drop": "drop", "clear": "drop"}
_STASH_MOVES |= dict.fromkeys(("list", "show", "create", "store"))
_BASE_REF = r"(?:HEAD|@)(?:[~^]\d*)*$|(?:origin/)?(?:main|master)$"
_POLLED = {"gh", "glab", "kubectl", "docker", "podman", "systemctl", "aws", "gcloud", "az", "helm", "vercel", "fly"}
_POLLING = r"^(?:view|list|ls|get|ps|logs?|status|checks|watch|wait|inspect|show|api|is-active|describe|get-|batch-get)"
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*\""""
_QUERY = r"""(?i)['" ](?:select |show |\.tables|\.schema|\\d)"""
_STATEMENT = r"(?i)\b(?:insert|update|delete|create|drop|alter|grant)\b|<"
_SCRATCH = r"^(?:/dev/|/tmp/|/var/tmp/)|\.(?:log|out|tmp)$"
_TRIMMING = r" 2>&1| ?\| ?(?:tail|head)(?: -n)?(?: -?\d+)?$"
# A command that runs several programs takes the first of their roles in this order.
_ORDER: tuple[Role, ...] = (*CHECKS, "run", "wait", "chore", "look")
_SEPARATORS = ("&&", "||", ";", "|", "|&", "&", "\n", "(", ")")
_KEEP_EXIT_CODE = ("&&", "(", ")")  # a failure before these is still the failure of the whole command


class CommandKind(Struct, frozen=True):
    """What the monitor needs to know about a command."""

    role: Role
    changes: bool  # it edits files of the project
    waits: bool  # it sleeps or polls
    hides_exit: bool  # the exit code is that of a later command, such as `tail`
    normalized: str  # its text without what only trims its output; two runs of one check have the same normalized
    moves: list[Move] = []  # empty unless it stashes, reverts or applies changes


class _Step(Struct):
    """One program that a command runs, or one keyword."""

    token: int  # the index of the token that holds it
    role: Role
    words: list[str] = []  # from the program's name on
    written: list[str] = []  # the targets of its redirections


def read(command: str) -> CommandKind:
    """Classify a command. Any text is accepted."""
    command = re.sub(r"(?m)^[ \t]*#.*\n", "", command) if "#" in command else command
    head = command[:_MAX_LENGTH].strip().rstrip(";")
    tokens = _tokenize(head)
    while tokens and tokens[-1].kind == "\n":  # it ends a last here-document
        tokens.pop()
    steps = _steps(tokens, head) or [_Step(0, "look")]
    roles = [step.role for step in steps]
    role = min(roles, key=_ORDER.index)
    last = steps[-1 - roles[::-1].index(role)].token
    hides_exit = _hides_exit(tokens[last + 1 :]) and "pipefail" not in head
    # Where a check or a program sends its own output is no edit.
    first = roles.index(role) if role in (*CHECKS, "run") else len(steps)
    changes = any(_edits(step.words) for step in steps) or any(
        not re.search(_SCRATCH, target) for step in steps[:first] for target in step.written
    )
    normalized = command
    if changes and first < len(steps):
        # In `sed -i ... && pytest`, the edit differs each time and the check is the same.
        start = max((token.end for token in tokens[: steps[first].token] if token.kind in _SEPARATORS), default=0)
        normalized = re.sub(_QUOTED, "Q", head[start:])
    trimmed = re.sub(_TRIMMING, "", " ".join(normalized[:_MAX_LENGTH].split()))
    return CommandKind(role, changes, "wait" in roles, hides_exit, trimmed + normalized[_MAX_LENGTH:], _moves(steps))


def simple_commands(command: str) -> list[str]:
    """The words and redirections of each simple command in a command, with `Q` for what is quoted or computed."""
    lines = []
    for token in _tokenize(command):
        for simple in _simple_commands(token.command) if token.command else ():
            redirects = [f"{each.descriptor}{each.operator}{_text(each.target)}" for each in simple.redirects]
            lines.append(" ".join([*map(_text, simple.words), *redirects]))
    return lines


def _tokenize(source: str) -> list[Token]:
    """A known program with plain arguments needs no lexer. That is the usual case, and spares a hook the import."""
    if source.partition(" ")[0] in _KNOWN_PROGRAMS and not _SHELL_SYNTAX.search(source):
        return [Token("command", Simple([], [*source.split()], [], source), end=len(source))]
    from cortex.bash import lexer

    return lexer.tokenize(source)


def _steps(tokens: list[Token], source: str) -> list[_Step]:
    steps = []
    for index, token in enumerate(tokens):
        if token.command:
            for simple in _simple_commands(token.command):
                words = _unwrapped([_text(word) for word in simple.words[:_MAX_WORDS]])
                role = "look" if words and words[0] in _DATABASES and _only_queries(source) else _role(words)
                steps.append(_Step(index, role, words, _written(simple.redirects)))
        elif token.kind not in _SEPARATORS or token.redirects:
            role = "wait" if token.kind in ("while", "until") else "look"
            steps.append(_Step(index, role, [], _written(token.redirects)))
    return steps


def _simple_commands(node: Node) -> list[Simple]:
    """The simple commands of a tree, with those of substitutions. One in quotes only supplies text, and is left out."""
    if isinstance(node, Simple):
        found = [node]
        for word in node.words + [value for _, value in node.assignments]:
            if not isinstance(word, str):
                for part in word:
                    if isinstance(part, Substitution) and (part.is_file or not part.quoted):
                        found += _simple_commands(part.body)
        return found
    children = node.body if isinstance(node, Block) else node.stages if isinstance(node, Pipeline) else [node.body]
    return [simple for child in children for simple in _simple_commands(child)]


def _text(word: Word) -> str:
    """A word as text that is never empty, with `Q` for whatever is quoted or computed."""
    if isinstance(word, str):
        return word
    return "".join(part if isinstance(part, str) else "Q" for part in word) or "Q"


def _written(redirects: list[Redirect]) -> list[str]:
    return [_text(redirect.target) for redirect in redirects if redirect.operator.endswith((">", ">|"))]


def _only_queries(source: str) -> bool:
    return bool(re.search(_QUERY, source)) and not re.search(_STATEMENT, source)


def _hides_exit(following: list[Token]) -> bool:
    """Whether the tokens after a program give the whole command another exit code than the program's."""
    previous = ""
    for token in following:
        continues_line = token.kind == "\n" and previous == "&&"
        if token.kind in _SEPARATORS and token.kind not in _KEEP_EXIT_CODE and not continues_line:
            return True
        if not continues_line:
            previous = token.kind
    return False


def _unwrapped(words: list[str]) -> list[str]:
    """The words from the real program on, without wrappers such as `sudo`, `uv run` and `python -m`."""
    while words:
        if words[0] in _RUNNERS and words[1:2] in (["run"], ["exec"]):
            del words[:2]
        elif words[0] in _WRAPPERS or "=" in words[0] or words[0][0] in "-{0123456789":
            del words[0]
        else:
            words[0] = words[0].rpartition("/")[2].replace("gradlew", "gradle").replace("mvnw", "mvn")
            if not (words[0].startswith("python") and words[1:2] == ["-m"]):
                break
            del words[:2]
    return words


def _role(words: list[str]) -> Role:
    """The role of one program, by its name and its subcommand."""
    if not words:
        return "look"
    name, plain = words[0], [word for word in words[1:] if word[0] != "-"]
    if name == "git":
        return "look" if _GIT_LOOKS.intersection(plain[:2]) else "chore"
    if name == "test":
        return "look" if words[1:2] and words[1][0] == "-" else "tests"
    if name in _ROLES:
        return _ROLES[name]
    if name in _WITH_VERBS:
        verb = next((word for word in plain if word not in ("run", "exec", "x")), "")
        if name in ("go", "cargo", "bun", "deno") and ("run" in plain[:1] and (name[0] in "gc" or "." in verb)):
            return "run"
        if _ROLES.get(verb) in CHECKS:
            return _ROLES[verb]
        return next((role for role, pattern in _VERBS if re.search(pattern, verb)), "run")
    if "--test" in words or (plain and (plain[0].endswith(("runtests.py", "bin/test")) or plain[1:2] == ["test"])):
        return "tests"
    if name in ("curl", "wget", "http") or (name in _POLLED and any(re.search(_POLLING, word) for word in plain[:3])):
        return "wait"
    return "run"


def _edits(words: list[str]) -> bool:
    """Whether one program changes files other than scratch files."""
    name = words[0] if words else ""
    if name in ("sed", "perl"):
        return any(re.match(r"-\w*i|--in-place", word) for word in words[1:])
    if name == "git":
        return bool(_GIT_EDITS.intersection(words[1:4])) and words[1:3] not in (["stash", "list"], ["stash", "show"])
    if name in ("rm", "mv", "cp", "tee"):
        return any(word[0] != "-" and not re.search(_SCRATCH, word) for word in words[1:])
    return name in ("patch", "apply_patch") or "--fix" in words or "--write" in words


def _moves(steps: list[_Step]) -> list[Move]:
    """What a command does to the agent's changes, and where it runs something in between."""
    moves = [_move(step.words) for step in steps]
    if not any(moves):
        return []
    found: list[Move] = []
    for step, move in zip(steps, moves, strict=True):
        if move:
            found.append(move)
        elif step.role in (*CHECKS, "run"):
            found.append("run")
        elif _edits(step.words) and step.words[0] != "git":
            found.append("apply")
    return found


def _move(words: list[str]) -> Move | None:
    """What one call of `git` or `patch` does to the agent's changes."""
    if words[:1] == ["git"]:
        words = words[1:]
        while words and words[0][0] == "-":
            words = words[2 if words[0] in ("-C", "-c") else 1 :]
    elif words[:1] != ["patch"]:
        return None
    verb, *rest = words or [""]
    plain = [word for word in rest if word[0] != "-"]
    if verb == "stash":
        return _STASH_MOVES.get(rest[0] if rest else "", "stash")
    if verb in ("apply", "patch") and not {"--check", "--stat", "--dry-run", "--cached"}.intersection(rest):
        return "undo" if any(re.match(r"-[a-z0-9]*R|--reverse", word) for word in rest) else "apply"
    if verb == "reset" and "--hard" in rest:
        return "undo" if not plain or re.match(_BASE_REF, plain[0]) else "swap"
    if verb in ("checkout", "restore", "switch"):
        return _checkout_move(verb, rest, plain)
    return "swap" if verb == "revert" else "apply" if verb in ("cherry-pick", "am") else None


def _checkout_move(verb: str, rest: list[str], plain: list[str]) -> Move | None:
    if {"-b", "-B", "-c", "-C"}.intersection(rest) or ("--staged" in rest and "--worktree" not in rest):
        return None  # the files stay as they are
    source = next((word[9:] for word in rest if word.startswith("--source=")), "")
    if verb != "restore" and plain and "--" not in rest[: rest.index(plain[0])]:
        source = "" if re.search(r"^\.$|/$|\.[a-z]{1,4}$", plain[0]) else plain[0]
    paths = [word for word in plain if word != source]
    if not paths or (source and not re.match(_BASE_REF, source)):
        return "swap"
    return "undo" if "." in paths else "discard"
