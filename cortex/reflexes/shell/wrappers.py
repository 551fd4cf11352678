"""Handlers for the programs that run another command, such as `sudo`, `uv run` and `bash -c`.

Each finds the inner command and has it walked, so the rules see it as a call of its own. `HANDLERS` also takes in those
of `finders`, `remote` and `interpreters`.
"""

import re

from cortex.reflexes.shell import finders, outputs, remote
from cortex.reflexes.shell.model import NAME, UNKNOWN, Call, Handler, Scope, Walker
from cortex.reflexes.shell.options import split

SHELLS = ("bash", "sh", "zsh", "dash", "ksh", "ash", "fish", "pwsh")
_INTERPRETERS = ("python", "node", "bun", "deno", "tsx", "ts-node", "ruby", "perl", "php", "lua", "Rscript", "awk")
_UV = (
    "-p -w --python --with --with-requirements --with-editable --project --directory --package --extra --group "
    "--env-file --from --index"
)

# For each wrapper: its options that take a value, and how many operands come before the command.
_PREFIXES = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "command", "busybox", "unbuffer", "chronic"), ("", 0)),
    **dict.fromkeys(("cross-env", "caffeinate", "corepack", "fakeroot", "torsocks", "proxychains"), ("", 0)),
    **dict.fromkeys(("timeout", "gtimeout"), ("-k -s --signal --kill-after", 1)),
    **dict.fromkeys(("npx", "bunx", "pnpx"), ("-p -c --package --call", 0)),
    **dict.fromkeys(("taskset", "chrt", "chroot", "gosu"), ("", 1)),
    **dict.fromkeys(("sudo", "doas", "pkexec"), ("-u -g -p -C -D -h -r -t -U --user --group --chdir", 0)),
    "env": ("-u -C -S --unset --chdir --split-string", 0),
    **dict.fromkeys(("microk8s", "k3s", "run0", "valgrind", "ltrace", "unshare", "firejail", "winpty"), ("", 0)),
    **dict.fromkeys(("sail", "ddev", "lando"), ("", 0)),
    "runuser": ("-u -g", 0),
    "shx": ("", 0),
    "screen": ("-S -c -t -p -X", 0),
    "systemd-run": ("-p -u -E --property --unit --setenv", 0),
    "entr": ("", 0),
    "exec": ("-a", 0),
    "time": ("-f -o --format", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "strace": ("-e -o -p -s", 0),
    "flock": ("-w -E --timeout", 1),
    "xvfb-run": ("-s -n --server-args", 0),
    "sshpass": ("-p -f", 0),
    "dotenv": ("-e -f -v", 0),
    "uvx": (_UV, 0),
}
# The same, for wrappers that are a subcommand.
_RUNNERS = {
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "rye run", "pixi run"), ("-e", 0)),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), ("-n -p --name --prefix", 0)),
    **dict.fromkeys(("npm exec", "npm x", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"), ("-p -c --package", 0)),
    **dict.fromkeys(("bundle exec", "composer exec", "rbenv exec", "pyenv exec", "asdf exec"), ("", 0)),
    **dict.fromkeys(("doppler run", "op run", "infisical run", "dotenvx run", "railway run"), ("-f -c -p -e", 0)),
    **dict.fromkeys(("direnv exec", "aws-vault exec", "rustup run"), ("", 1)),
    **dict.fromkeys(("mise exec", "mise x"), ("", 0)),
    "uv run": (_UV, 0),
    "pipx run": ("--spec", 0),
}
_RUNNER_OPTIONS = "-C -F -w --directory --project --filter --prefix --dir --cwd --workspace"
_TASK_RUNNERS = ("make", "just", "turbo", "lerna", "npm-run-all", "run-s", "run-p")
_ELEVATING = ("sudo", "doas", "pkexec", "su", "runuser", "run0")


def _run_wrapped(walker: Walker, call: Call, args: list[str], valued: str, skipped: int) -> str:
    """Walk the command that follows a wrapper's options and its first `skipped` operands."""
    options, argv = split(args, valued, stop_at_operand=True)
    argv = argv[skipped:]
    if call.name == "command" and options.has("-v", "-V"):
        return "\n".join(f"/usr/bin/{name}" for name in argv)
    if options.has("--help", "--version") or (call.name == "sudo" and options.has("-l")):
        return UNKNOWN
    scope = call.scope if call.name in ("command", "builtin") else call.scope.child()
    scope.elevated = scope.elevated or call.name in _ELEVATING
    for directory in options.of("--chdir", "--directory", "-C" if call.name == "env" else "-D"):
        scope.change_directory(directory)
    if call.name == "env" and (strings := options.of("-S", "--split-string")):
        return walker.script(" ".join((*strings, *argv)), call, scope, call.stdin)
    if call.name in ("npx", "npm") and (strings := options.of("-c", "--call")):
        return walker.script(strings[0], call, scope, call.stdin)
    if argv[:1] == ["-c"] and len(argv) > 1:
        return walker.script(argv[1], call, scope, call.stdin)
    if call.name == "uv" and argv[:1] and argv[0].startswith(("http://", "https://")):
        argv = ["python", *argv]
    if call.name == "mise" and "--" in argv:
        argv = argv[argv.index("--") :]
    argv = _after_assignments(walker, argv, scope)
    if call.name in _ELEVATING and not argv and options.has("-s", "-i"):
        argv = ["sh"]
    elif call.name == "sudo" and options.has("-e"):
        argv = ["sudoedit", *argv]
    if argv and call.name not in _ELEVATING:
        # Drop a package's version and extras, as in `npx prisma@5`.
        argv = [re.sub(r"(?<=\w)(?:\[[\w,]*\]|@|[=~<>]=)[^/]*$", "", argv[0][:4096]), *argv[1:]]
    return walker.command(argv, scope, call.stdin, call.text, call)


def _after_assignments(walker: Walker, argv: list[str], scope: Scope) -> list[str]:
    """Apply the leading `NAME=value` arguments, and return the command after them."""
    for at, arg in enumerate(argv):
        name, equals, value = arg.partition("=")
        if equals and name.isidentifier():
            walker.assign(name, value, scope)
        elif arg not in ("-", "--"):
            return argv[at:]
    return []


def _prefix(walker: Walker, call: Call) -> str:
    """Wrappers that are followed directly by the command."""
    args = call.args
    if call.name == "dotenv" and "run" in args:
        args = args[args.index("run") + 1 :]
    return _run_wrapped(walker, call, args, *_PREFIXES[call.name])


def _runner(walker: Walker, call: Call) -> str:
    """Tools with a subcommand that runs a command, such as `poetry run`."""
    rest = split(call.args, _RUNNER_OPTIONS, stop_at_operand=True)[1]
    if call.name == "uv" and rest[:2] == ["tool", "run"]:
        rest = rest[1:]
    if rest and (shape := _RUNNERS.get(f"{call.name} {rest[0]}")):
        return _run_wrapped(walker, call, rest[1:], *shape)
    if call.name == "yarn" and rest[:1] in (["workspace"], ["workspaces"]):
        # Its words are those of a plain `yarn`, for the rules that name yarn's commands. It runs in other directories.
        scope = call.scope.child()
        scope.change_directory(NAME)
        inner = split(rest[2:], "--from --include -j", stop_at_operand=True)[1]
        if inner[:1] in (["exec"], ["dlx"]):
            return walker.command(inner[1:], scope, call.stdin, call.text, call)
        walker.record(Call("yarn", inner, scope, call.stdin, call.text, call, "yarn"))
    if call.name in ("npm", "pnpm", "yarn"):
        return _package_manager(walker, call)
    return outputs.printed(walker, call)


def _tasks(walker: Walker, call: Call) -> str:
    from cortex.reflexes.shell.tasks import look_inside  # most commands do not pay for this import

    return look_inside(walker, call)


def _package_manager(walker: Walker, call: Call) -> str:
    """All but npm also run an installed program by its name, if no script has that name."""
    from cortex.reflexes.shell.tasks.package_scripts import program_of

    if call.name != "npm" and (argv := program_of(walker, call)):
        return _run_wrapped(walker, call, argv, "", 0)
    return _tasks(walker, call)


def unknown_program(walker: Walker, call: Call) -> None:
    """A program that may be a client runs the command in `run -- COMMAND`, perhaps elsewhere, or else may run SQL."""
    from cortex.reflexes.shell.given_files import load_queries  # most commands do not pay for this import

    at = call.args.index("--") if "--" in call.args[:-1] else 0
    if at and not {"run", "exec", "ssh"}.isdisjoint(call.args[:at]) and call.args[at + 1][:1] != "-":
        walker.command(call.args[at + 1 :], remote.remote_scope(call), call.stdin, call.text, call)
    else:
        load_queries(walker, call)


def _patcher(walker: Walker, call: Call) -> str:
    from cortex.reflexes.shell import given_files  # most commands do not pay for this import

    return (given_files.apply_diff if call.name in ("git", "patch") else given_files.apply_patch)(walker, call)


def _shell(walker: Walker, call: Call) -> str:
    """A shell runs the code after `-c`, or a script, or its input."""
    args = ["-o" if arg in ("+o", "+O") else arg for arg in call.args]
    options, rest = split(args, "-o -O --rcfile --init-file", stop_at_operand=True)
    if options.has("--help", "--version") or (options.has("-n") and "-norc" not in args):
        return UNKNOWN
    scope = call.scope.child()
    if options.has("-c"):
        scope.set_arguments(rest[2:])
        scope.assigned["0"] = rest[1] if len(rest) > 1 else call.name
        return walker.script(rest[0], call, scope, call.stdin) if rest else ""
    if rest and rest[0] not in ("-", "/dev/stdin") and not options.has("-s"):
        return walker.run_file(rest[0], call)
    scope.set_arguments(rest)
    return walker.script(call.stdin, call, scope)


def _with_command_option(walker: Walker, call: Call) -> str:
    """`su -c`, `script -c` and `nix-shell --run`."""
    scope = call.scope.child()
    scope.elevated = scope.elevated or call.name == "su"
    given = split(call.args, "-c --command --run")[0].of("-c", "--command", "--run")
    if call.name == "script" and not given and (argv := split(call.args, "-t", stop_at_operand=True)[1][1:]):
        return walker.command(argv, scope, call.stdin, call.text, call)  # as on macOS, after the log file
    return walker.script(given[0] if given else call.stdin, call, scope)


def _java(walker: Walker, call: Call) -> str:
    """`java -jar tool.jar` runs a program of that name."""
    if "-jar" not in call.args[:-1]:
        return UNKNOWN
    jar, *args = call.args[call.args.index("-jar") + 1 :]
    return walker.command([jar.rpartition("/")[2], *args], call.scope.child(), call.stdin, call.text, call)


def _gio(walker: Walker, call: Call) -> str:
    if call.args[:1] in (["trash"], ["remove"]):
        return walker.command(["trash", *call.args[1:]], call.scope, "", call.text, call)
    return UNKNOWN


def _expect(walker: Walker, call: Call) -> str:
    for source in split(call.args, "-c")[0].of("-c") or [call.stdin]:
        for spawned in re.findall(r"\bspawn +([^;\n]+)", source):
            walker.script(spawned, call, call.scope.child())
    return UNKNOWN


def _watch(walker: Walker, call: Call) -> str:
    options, rest = split(call.args, "-n --interval", stop_at_operand=True)
    if options.has("-x", "--exec"):
        return walker.command(rest, call.scope.child(), "", call.text, call)
    return walker.script(" ".join(rest), call, call.scope.child())


def _scripts(walker: Walker, call: Call) -> str:
    """Programs whose operands are each a command line."""
    options = split(call.args, "-p -s -c -n -w -r --prepare --setup --cleanup --names --warmup --runs")[0]
    for source in (*options.operands, *options.of("--prepare", "--setup", "--cleanup")):
        # To `concurrently`, `npm:build` is short for `npm run build`, and may be a glob.
        walker.script(re.sub(r"^(?:npm|pnpm|yarn|bun):(\S+)", r"run-p '\1'", source), call, call.scope.child())
    return UNKNOWN


def _tmux(walker: Walker, call: Call) -> str:
    operands = split(call.args, "-s -t -n -c -L -S")[0].operands
    if len(operands) > 1 and operands[0] in ("new", "new-session", "new-window", "split-window", "send-keys"):
        walker.script(" ".join(word for word in operands[1:] if word not in ("Enter", "C-m")), call, call.scope.child())
    return UNKNOWN


def _git(walker: Walker, call: Call) -> str:
    """The commands that git runs: those of `submodule foreach`, `bisect run`, aliases and `rebase --exec`."""
    for words in (["submodule", "foreach"], ["bisect", "run"]):
        if call.operands[:2] == words and words[1] in call.args:
            rest = split(call.args[call.args.index(words[1]) + 1 :], "", stop_at_operand=True)[1]
            return walker.script(" ".join(rest), call, call.scope.child())
    for setting in call.options.of("git -c"):
        if setting.startswith("alias."):
            alias = setting.partition("=")[2]
            walker.script(alias[1:] if alias.startswith("!") else f"git {alias}", call, call.scope.child())
    if call.operands[:1] in (["apply"], ["am"]):
        return _patcher(walker, call)
    if call.operands[:1] == ["rebase"]:
        for source in split(call.args, "-x --exec")[0].of("-x", "--exec"):
            walker.script(source, call, call.scope.child())
    return outputs.printed(walker, call)


def _interpreter(walker: Walker, call: Call) -> str:
    from cortex.reflexes.shell.interpreters import interpret  # most commands do not pay for this import

    if call.name == "bun" and not call.has("-e", "-p", "--eval", "--print"):
        _package_manager(walker, call)
    elif call.name == "node" and call.has("--run"):
        return _tasks(walker, call)
    return interpret(walker, call)


def _powershell(walker: Walker, call: Call) -> str:
    from cortex.reflexes.powershell import commands  # most commands do not pay for this import

    return commands.cmd(walker, call) if call.name == "cmd" else commands.powershell(walker, call)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_PREFIXES, _prefix),
    **dict.fromkeys((runner.partition(" ")[0] for runner in _RUNNERS), _runner),
    **dict.fromkeys(SHELLS, _shell),
    **dict.fromkeys(("su", "script", "nix-shell"), _with_command_option),
    **dict.fromkeys(_INTERPRETERS, _interpreter),
    **dict.fromkeys(("pwsh", "pwsh-preview", "powershell", "cmd"), _powershell),
    **dict.fromkeys(_TASK_RUNNERS, _tasks),
    **dict.fromkeys(("apply_patch", "applypatch", "patch"), _patcher),
    "watch": _watch,
    "gio": _gio,
    "java": _java,
    "expect": _expect,
    "hyperfine": _scripts,
    "concurrently": _scripts,
    "tmux": _tmux,
    "git": _git,
    "find": finders.find,
    "fd": finders.fd,
    "xargs": finders.xargs,
    "parallel": finders.parallel,
    **remote.HANDLERS,
}
