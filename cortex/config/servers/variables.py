"""Fill in the variables of a server's entry, so that tokens can stay out of settings files.

A name is looked up in the environment, then among the tokens that `cortex tools import` has stored for the project and
for the user, then among the names that editors define, and last in the entry's own `env`.
"""

import json
import os
import re
from collections import ChainMap
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from cortex.config import logins
from cortex.config.paths import project_directory
from cortex.config.settings import MIB, Server
from cortex.config.sources import decoded
from cortex.types import CortexError

REFERENCE = (
    r"\$\{(?:(?:env:)?(?P<name>\w+|/)|input:(?P<input>[^}:]+))(?::-(?P<default>[^}]*))?\}"
    r"|\$\{file:(?P<file>[^}]+)\}|\$\{(?P<editor>command|config):[\w.-]+\}"
)
_ASSIGNMENT = r"""(?m)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))"""
_HELPER_SECONDS = 10  # as in Claude Code


def resolved(name: str, server: Server, root: str) -> Server:
    """The server as it is to be started. This runs its `headersHelper`. Raises ValueError, which quotes no value."""
    server = filled(server, root)
    if server.url and server.headersHelper:
        given = _run_helper(name, server, root)
        replaced = set(map(str.lower, given))
        kept = {key: text for key, text in server.headers.items() if key.lower() not in replaced}
        server = replace(server, headers=kept | given)
    return server


def filled(server: Server, root: str) -> Server:
    """The server with its variables and its `envFile` filled in. Nothing is run. Raises ValueError."""
    own = {name: text for name, text in server.env.items() if "${" not in text}
    values = ChainMap(own)
    if b"${" in msgspec.json.encode(server):
        layers = (os.environ, stored(root), stored(""), _editor_variables(root))
        values.maps[:0] = [{name: text for name, text in layer.items() if text} for layer in layers]

    def fill(text: str) -> str:
        return re.sub(REFERENCE, lambda found: _value(found, values, root), text)

    from_file = _read_env_file(fill(server.envFile), root) if server.envFile else {}
    values.maps.append(from_file)
    done = with_texts(server, lambda _, text: fill(text))
    # A variable that is only passed on, and is not set, stays unset. So does a header that it would have given.
    env, headers = (
        {name: text for name, text in table.items() if text or not re.fullmatch(r"\$\{\w+:-\}", given[name])}
        for table, given in ((done.env, server.env), (done.headers, server.headers))
    )
    return replace(done, env=from_file | env, headers=headers)


def problem(server: Server, root: str) -> str:
    """Why the server's variables cannot be filled in, or an empty string if they can."""
    try:
        filled(server, root)
    except ValueError as error:
        return str(error)
    return ""


def with_texts(server: Server, change: Callable[[str, str], str]) -> Server:
    """The server with `change(label, text)` for each text that may have variables.

    The label is the name of the variable or header, or the argument before an argument.
    """
    oauth = server.oauth
    return replace(
        server,
        command=change("command", server.command),
        args=tuple(map(change, ("", *server.args), server.args)),
        env={name: change(name, text) for name, text in server.env.items()},
        cwd=change("cwd", server.cwd),
        url=change("url", server.url),
        headers={name: change(name, text) for name, text in server.headers.items()},
        oauth=replace(
            oauth,
            clientId=change("clientId", oauth.clientId),
            clientSecret=change("clientSecret", oauth.clientSecret),
            scopes=tuple(change("scopes", scope) for scope in oauth.scopes),
        ),
    )


def name_of(found: re.Match[str]) -> str:
    """The variable that a match of `REFERENCE` stands for, if any."""
    return "MCP_INPUT_" + re.sub(r"\W", "_", found["input"]).upper() if found["input"] else found["name"] or ""


def stored(root: str) -> dict[str, str]:
    """The tokens that were stored for a project, or with an empty `root` for the user. Raises ValueError."""
    try:
        login = _store(root).read()
        return msgspec.json.decode(login.record, type=dict[str, str]) if login else {}
    except (CortexError, OSError) as error:
        raise ValueError(f"the stored tokens cannot be read: {error}") from None


def store(root: str, tokens: Mapping[str, str]) -> None:
    """Add to the stored tokens. They lie among the logins, which commands cannot read and results never show."""
    if root:
        project_directory(root, create=True)
    with (file := _store(root)).locked():
        merged = stored(root) | dict(tokens)
        file.write(logins.Login(logins.FORMAT, json.dumps(merged), tuple(merged.values())))


def _store(root: str) -> logins.LoginFile:
    return logins.LoginFile(f"variables:{os.path.basename(project_directory(root)) if root else ''}")


def _editor_variables(root: str) -> dict[str, str]:
    return {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot", "workspacePath", "cwd", "CLAUDE_PROJECT_DIR"), root),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": os.path.basename(root),
        "userHome": os.path.expanduser("~"),
    }


def _value(found: re.Match[str], values: Mapping[str, str], root: str) -> str:
    if found["file"]:
        return _read_text(found["file"], root).strip()
    if found["editor"]:
        raise ValueError(f"only VS Code can fill in {found[0]}")
    if (value := values.get(name := name_of(found)) or found["default"]) is not None:
        return value
    if found["input"]:
        raise ValueError(f"Cortex cannot ask for {found[0]}, as VS Code does; set the variable {name} instead")
    raise ValueError(f"the variable {name} is not set")


def _read_text(path: str, root: str) -> str:
    if not os.path.isfile(real := os.path.join(root, os.path.expanduser(path))):
        raise ValueError(f"it needs {path}, which is not a file")
    try:
        with open(real, "rb") as file:
            return decoded(file.read(MIB))
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None


def _read_env_file(path: str, root: str) -> dict[str, str]:
    escapes = {"n": "\n", "r": "\r", '"': '"', "\\": "\\"}
    return {
        name: re.sub(r"\\(.)", lambda found: escapes.get(found[1], found[0]), double)
        or single
        or re.sub(r"(?:^|\s)#.*", "", bare).strip()
        for name, double, single, bare in re.findall(_ASSIGNMENT, _read_text(path, root))
    }


def _run_helper(name: str, server: Server, root: str) -> dict[str, str]:
    """Run the shell command that prints a server's headers. Its output is never quoted, since it holds tokens."""
    import signal
    import subprocess

    env = {**os.environ, "CLAUDE_CODE_MCP_SERVER_NAME": name, "CLAUDE_CODE_MCP_SERVER_URL": server.url}
    null = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", server.headersHelper],
        cwd=root,
        env={"CLAUDE_PROJECT_DIR": root, **env},
        stdin=null,
        stdout=subprocess.PIPE,
        stderr=null,
        start_new_session=True,
    ) as helper:
        try:
            output, _ = helper.communicate(timeout=_HELPER_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(helper.pid, signal.SIGKILL)
            raise ValueError(f"its headersHelper did not end within {_HELPER_SECONDS} seconds") from None
    if helper.returncode:
        raise ValueError(f"its headersHelper ended with exit code {helper.returncode}")
    try:
        return msgspec.json.decode(output, type=dict[str, str])
    except ValueError:
        raise ValueError("its headersHelper must print a JSON object of names and texts") from None
