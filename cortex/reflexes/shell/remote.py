"""Handlers for the programs that run a command on another machine, or in a container."""

from cortex.reflexes.shell.model import NAME, UNKNOWN, Call, Handler, Mount, Scope, Walker
from cortex.reflexes.shell.options import VALUED, split

# The options that take a value.
_SSH = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w"
_DOCKER = "-H -c -f -p --host --context --file --project-name --profile --env-file --project-directory"
_DOCKER_RUN = (
    "-e -u -w -v -p -l -h -m --env --env-file --user --workdir --volume --publish --name --network --net --platform "
    "--entrypoint --mount --label --memory --cpus --add-host --restart --gpus --index --cap-add --device --pull"
)


def remote_scope(call: Call) -> Scope:
    """A scope on another machine. Its directories are not known, so it is taken to be laid out like this one."""
    scope = call.scope.child()
    scope.machine, scope.elevated, scope.cwd = "remote", False, scope.get("@root")
    return scope


def _ssh(walker: Walker, call: Call) -> str:
    after_host = split(call.args, _SSH, stop_at_operand=True)[1][1:]
    command = split(after_host, _SSH, stop_at_operand=True)[1]
    if not command:
        return walker.script(call.stdin, call, remote_scope(call))
    return walker.script(" ".join(command), call, remote_scope(call), call.stdin)


def _docker(walker: Walker, call: Call) -> str:
    """Walk the command of `exec` or `run`. Any other subcommand prints some names if it is filtered."""
    rest = split(call.args, _DOCKER, stop_at_operand=True)[1]
    is_compose = call.name == "docker-compose" or rest[:1] == ["compose"]
    if rest[:1] in (["compose"], ["container"]):
        rest = split(rest[1:], _DOCKER, stop_at_operand=True)[1]
    if rest[:1] not in (["exec"], ["run"]):
        is_narrowed = is_compose or call.has("--filter", "-f") or (rest[:1] == ["images"] and len(call.operands) > 1)
        return NAME if is_narrowed else UNKNOWN
    options, target = split(rest[1:], _DOCKER_RUN, stop_at_operand=True)
    scope = remote_scope(call)
    if rest[0] == "run" and not is_compose:
        volumes = [volume.split(":") for volume in options.of("-v", "--volume")]
        volumes += map(_bind_mount, options.of("--mount"))
        scope.mounts = tuple(
            Mount(parts[1].rstrip("/"), call.scope.locate(parts[0]))
            for parts in volumes
            if len(parts) > 1 and parts[0].startswith(("/", "."))
        )
        scope.machine, scope.cwd = "container", "/"
        for directory in options.of("-w", "--workdir"):
            scope.change_directory(directory)
    for setting in options.of("-e", "--env"):
        name, _, value = setting.partition("=")
        scope.assigned[name] = value
    return walker.command([*options.of("--entrypoint"), *target[1:]], scope, call.stdin, call.text, call)


def _bind_mount(mount: str) -> list[str]:
    """The source and the target of a `--mount`, in the order of a `-v`."""
    fields = dict(field.partition("=")[::2] for field in mount.split(","))
    target = fields.get("dst") or fields.get("target") or fields.get("destination")
    return [fields.get("src") or fields.get("source", ""), target] if target else []


def _given_by_option(walker: Walker, call: Call) -> str:
    """Programs that take the command as an option, such as `vagrant ssh -c` and `ansible -a`."""
    if call.name == "ansible":
        is_command = {module.rpartition(".")[2] for module in call.options.of("-m")} <= {"shell", "command", "raw"}
        sources = call.options.of("-a", "--args") if is_command else []
    elif "ssh" in call.operands[:3] or call.operands[:1] == ["exec"]:
        sources = split(call.args, "-c -C --command")[0].of("-c", "-C", "--command")
        if "--" in call.args and not sources:
            sources = [" ".join(call.args[call.args.index("--") + 1 :])]
    else:
        sources = []
    for source in sources:
        walker.script(source, call, remote_scope(call))
    return UNKNOWN


def _kubectl(walker: Walker, call: Call) -> str:
    if call.operands[:2] == ["config", "use-context"]:
        call.scope.assigned["KUBECONTEXT"] = call.operands[-1]
    if "exec" not in call.operands[:2] and "run" not in call.operands[:1]:
        return UNKNOWN
    if "--" in call.args:
        command = call.args[call.args.index("--") + 1 :]
    else:
        command = split(call.args, VALUED["kubectl"])[0].operands[2:]
    return walker.command(command, remote_scope(call), call.stdin, call.text, call)


def _heroku(walker: Walker, call: Call) -> str:
    if call.args[:1] != ["run"]:
        return UNKNOWN
    command = split(call.args[1:], "-a -r --app --remote", stop_at_operand=True)[1]
    return walker.script(" ".join(command), call, remote_scope(call))


HANDLERS: dict[str, Handler] = {
    "ssh": _ssh,
    "docker": _docker,
    "docker-compose": _docker,
    "kubectl": _kubectl,
    "oc": _kubectl,
    "heroku": _heroku,
    **dict.fromkeys(("ansible", "vagrant", "gcloud", "fly", "lxc", "incus", "multipass", "minikube"), _given_by_option),
}
