"""What a command is for, by its words. A wrong guess here costs a hint, so this need not read the shell exactly."""

import re
from typing import NamedTuple

from cortex.monitor.events import CHECKS, Role

_LONGEST = 4000
_WRAPPERS = {"sudo", "time", "env", "timeout", "nice", "npx", "bunx", "uvx", "exec", "xargs", "do", "then", "command"}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "bundle"}
_WITH_VERBS = {"npm", "pnpm", "yarn", "bun", "deno", "make", "just", "cargo", "go", "dotnet", "mvn", "gradle"}
_DATABASES = {"sqlite3", "psql", "mysql"}
_TOOLS: dict[Role, str] = {
    "tests": "pytest py.test unittest jest vitest mocha tox nox rspec phpunit ctest runtests.py test nextest ava",
    "typecheck": "mypy pyright basedpyright tsc vue-tsc pyre ty",
    "lint": "ruff eslint flake8 pylint black isort prettier biome shellcheck golangci-lint rubocop pre-commit gofmt",
    "build": "cmake ninja gcc g++ clang cc javac rustc webpack vite esbuild build compileall py_compile",
    "look": "ls cat head tail grep egrep rg ag find fd wc tree pwd echo printf which file stat diff sort uniq cut "
    "awk sed jq less nl du df date true cd export source . set unset pushd popd done fi for if [ [[ tr type printenv",
    "chore": "rm rmdir mkdir touch cp mv ln chmod kill pkill tee git patch tar unzip",
    "wait": "sleep watch wait while until ps pgrep jobs lsof ss netstat ping nc pg_isready wait-on journalctl squeue",
}
_ROLES = {name: role for role, names in _TOOLS.items() for name in names.split()}
_VERBS: tuple[tuple[Role, str], ...] = (
    ("typecheck", r"type-?check|tsc|mypy|types$"),
    ("tests", r"test|spec|verify|^t$"),
    ("lint", r"lint|clippy|vet|fmt|format"),
    ("build", r"build|compile|check|^all$|^$|package"),
)
_GIT_LOOKS = {"status", "diff", "log", "show", "grep", "blame", "branch", "ls-files", "rev-parse"}
_GIT_EDITS = {"apply", "checkout", "restore", "stash", "merge", "rebase", "revert", "reset", "pull", "cherry-pick"}
_POLLED = {"gh", "glab", "kubectl", "docker", "podman", "systemctl", "aws", "gcloud", "az", "helm", "vercel", "fly"}
_POLLING = r"^(?:view|list|ls|get|ps|logs?|status|checks|watch|wait|inspect|show|api|is-active|describe|get-|batch-get)"
QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*\""""
_QUERY = r"""(?i)['" ](?:select |show |\.tables|\.schema|\\d)"""
_STATEMENT = r"(?i)\b(?:insert|update|delete|create|drop|alter|grant)\b|<"
_SCRATCH = r"^(?:/dev/|/tmp/|/var/tmp/|&)|\.(?:log|out|tmp)$"
_TRIMMING = r" 2>&1| ?\| ?(?:tail|head)(?: -n)?(?: -?\d+)?$"
_ORDER: tuple[Role, ...] = (*CHECKS, "run", "wait", "chore", "look")


class CommandKind(NamedTuple):
    role: Role
    changes: bool
    waits: bool
    hides_exit: bool  # the exit code is that of a later command, such as `tail`
    essence: str  # without what only trims or moves its output


def read(command: str) -> CommandKind:
    command = re.sub(r"(?m)^[ \t]*#.*\n", "", command) if "#" in command else command
    head = command[:_LONGEST]
    if "<<" in head:
        head = re.sub(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n(?s:.*?)(?:^\s*\1$|\Z)", r"\2", head, flags=re.M)
    bare = re.sub(QUOTED, "Q", head) if "'" in head or '"' in head else head
    pieces = re.split(r"(&&|\|\||[;|\n()])", bare.strip().rstrip(";"))
    calls = [_words(piece) for piece in pieces[::2]]
    roles = [_role(words) for words in calls]
    if re.search(_QUERY, head) and not re.search(_STATEMENT, head):
        roles = [
            "look" if _DATABASES.intersection(words[:1]) else role for words, role in zip(calls, roles, strict=True)
        ]
    role = min(roles, key=_ORDER.index)
    last = max(at for at, found in enumerate(roles) if found == role)
    hides_exit = any(mark not in ("&&", "(", ")") for mark in pieces[2 * last + 1 :: 2]) and "pipefail" not in bare
    first = roles.index(role) if role in (*CHECKS, "run") else len(roles)
    targets = re.findall(r">>?\s*(\S+)", "".join(pieces[: 2 * first]))
    changes = any(map(_edits, calls)) or any(not re.search(_SCRATCH, target) for target in targets)
    # In `sed -i ... && pytest`, the edit differs each time and the check is the same.
    essence = "".join(pieces[2 * first :]) if changes and first < len(roles) else command
    trimmed = re.sub(_TRIMMING, "", " ".join(essence[:_LONGEST].split()))
    return CommandKind(role, changes, "wait" in roles, hides_exit, trimmed + essence[_LONGEST:])


def _words(piece: str) -> list[str]:
    words = piece.split()[:12]
    while words:
        if words[0] in _RUNNERS and words[1:2] in (["run"], ["exec"]):
            del words[:2]
        elif words[0] in _WRAPPERS or "=" in words[0] or words[0][0] in "-{}!0123456789":
            del words[0]
        else:
            words[0] = words[0].rpartition("/")[2].replace("gradlew", "gradle").replace("mvnw", "mvn")
            if not (words[0].startswith("python") and words[1:2] == ["-m"]):
                break
            del words[:2]
    return words


def _role(words: list[str]) -> Role:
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
    name = words[0] if words else ""
    if name in ("sed", "perl"):
        return any(re.match(r"-\w*i|--in-place", word) for word in words[1:])
    if name == "git":
        return bool(_GIT_EDITS.intersection(words[1:4]))
    if name in ("rm", "mv", "cp", "tee"):
        return any(word[0] != "-" and not re.search(_SCRATCH, word) for word in words[1:])
    return name in ("patch", "apply_patch") or "--fix" in words or "--write" in words
