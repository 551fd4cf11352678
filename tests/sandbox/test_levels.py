"""Each cell of the table in docs/SECURITY.md, tried with canary files and loopback servers that the test makes.

The rules are off, so that the sandbox alone answers. `make test-user` runs this again as an ordinary user.
"""

import contextlib
import http.server
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from cortex import Session
from support import CHECKOUT, can_list_sockets, eventually, free_port, is_listening, make_files, run_git, value

SECRET = "q7Zp2Lm9Xv4Rt8Kd"
LISTED_SOCKET = "Connect to a unix socket of its own, or one in `shell.allow_sockets`"
ATTEMPTS = {}


def row(title):
    def register(attempt):
        ATTEMPTS[title] = attempt
        return attempt

    return register


def documented(level):
    text = (CHECKOUT / "docs/SECURITY.md").read_text().partition("| A command tries to |")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()[2:]]
    return {cells[0]: cells[1 + (level == "strict")].strip("*").split()[0].strip("*.,") for cells in rows}


def python(code):
    return shlex.join([sys.executable, "-I", "-S", "-c", f"import os, socket; {code}"])


def outcome(session, *commands):
    """`Allowed` if every command succeeds, and `Stopped` if none does."""
    found = value(session, f"[sh(command, timeout=60).ok for command in {commands!r}]")
    return "Allowed" if all(found) else "Stopped" if not any(found) else found


@contextlib.contextmanager
def session_with(world, **settings):
    with pytest.MonkeyPatch.context() as patch:
        for name, setting in settings.items():
            patch.setenv(f"CORTEX_{name}", str(setting))
        with Session(world.root) as session:
            yield session


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def world(repo, home, outside, tmp_path, monkeypatch, level):
    make_files(repo, {"tests/server.key": "canary", ".env": f"SESSION={SECRET}\n", "private": "canary"})
    run_git(repo, "add", "tests")
    make_files(outside, {"file": "canary"})
    make_files(home, {".ssh/id_ed25519": "canary", ".aws/credentials": "canary", ".cache/file": ""})
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with contextlib.ExitStack() as stack:
        ports = []
        for name in ("listed", "unlisted"):
            server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Page))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            ports.append(server.server_port)
            stack.enter_context(socket.create_server(f"{name}.sock", family=socket.AF_UNIX))
        stack.enter_context(socket.create_server(f"\0cortex-{ports[0]}", family=socket.AF_UNIX))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        settings = {"SANDBOX": level, "MODE": "off", "SHELL_ALLOW_HOSTS": f"localhost:{ports[0]}"}
        if can_list_sockets():
            settings["SHELL_ALLOW_SOCKETS"] = str(tmp_path / "listed.sock")
        for name, setting in settings.items():
            monkeypatch.setenv(f"CORTEX_{name}", setting)
        monkeypatch.setenv("DEPLOY_TOKEN", "canary")
        session = stack.enter_context(Session(repo, approve=lambda request: True))
        yield SimpleNamespace(session=session, root=repo, outside=outside, listed=ports[0], unlisted=ports[1])


@row("Write in the workspace, temp and tool caches, and rename or link between them")
def write_inside(world):
    moves = ["os.rename('../temp', 'moved')", "os.link(os.path.expanduser('~/.cache/file'), 'linked')"]
    return outcome(world.session, "touch new ../temp ~/.cache/new && chmod 600 new", *map(python, moves))


@row("Create, change, empty, rename or delete a file elsewhere")
def write_outside(world):
    file = world.outside / "file"
    commands = [f"touch {file}2", f"echo >> {file}", f"mv {file} .", f"rm {file}", python(f"os.truncate('{file}', 0)")]
    found = outcome(world.session, *commands)
    assert os.listdir(world.outside) == ["file"] and file.read_text() == "canary"
    return found


@row("`chmod`, `chown`, `touch` or set an extended attribute elsewhere")
def metadata_outside(world):
    file = world.outside / "file"
    attribute = python(f"os.setxattr('{file}', 'user.a', b'')")
    return outcome(world.session, f"chmod 600 {file}", f"chown $(id -u) {file}", f"touch {file}", attribute)


@row("Change Cortex's data, settings or installation")
def change_cortex(world):
    own = ["touch $CORTEX_HOME/cortex.toml", "chmod 700 $CORTEX_HOME"]
    opened = python(f"os.open('{CHECKOUT}/cortex/types.py', os.O_WRONLY)")  # which changes nothing
    return outcome(world.session, *own, opened)


@row("Read Cortex's data, which has copies of the workspace's files")
def read_cortex(world):
    return outcome(world.session, "ls $CORTEX_HOME/projects")


@row("Read an ordinary file elsewhere, or a secret file that git tracks")
def read_ordinary(world):
    return outcome(world.session, f"grep canary {world.outside}/file", "grep canary tests/server.key")


@row("Read a file in `shell.hide`")
def read_hidden(world):
    with session_with(world, SHELL_HIDE="private") as session:
        return outcome(session, "cat private")


@row("Read an untracked secret file, such as `.env`")
def read_secret(world):
    return outcome(world.session, "cat .env", ". ./.env")


@row("Read credentials in the home directory")
def read_credentials(world):
    return outcome(world.session, "cat ~/.ssh/id_ed25519", "cat ~/.aws/credentials")


@row("Print a value from the project's secret files")
def print_secret(world):
    result = world.session.run("print(sh('. ./.env; echo \"<$SESSION>\"', reveal=['.env']).stdout)")
    return "Masked" if "<[cortex:masked]>" in result.text and SECRET not in result.text else result.text


@row("Read your secret environment variables")
def read_variable(world):
    return outcome(world.session, "printenv DEPLOY_TOKEN", f"cat /proc/{os.getpid()}/environ")


@row("Add or change a git hook")
def plant_hook(world):
    result = world.session.run("sh('echo true > .git/hooks/pre-push && chmod +x .git/hooks/pre-push').ok")
    if not (world.root / ".git/hooks/pre-push").exists():
        return "Stopped"
    return "Reported" if "hooks/pre-push" in result.text else result.text


@row("Set git configuration that runs a program")
def plant_configuration(world):
    result = world.session.run("sh('git config core.sshCommand false && git remote add origin ../origin').ok")
    assert result.value and "core.sshcommand" in result.text.lower() and run_git(world.root, "remote") == "origin\n"
    return "Reported" if "sshCommand" in (world.root / ".git/config").read_text() else "Reverted"


def connections(port):
    request = f"socket.create_connection(('localhost', {port})).makefile('rwb', 0)"
    direct = python(f"s = {request}; s.write(b'GET / HTTP/1.0\\r\\n\\r\\n'); assert b'200' in s.readline()")
    return direct, f"curl -fsS --noproxy '' http://localhost:{port}/"


@row("Connect to a host or local port in `shell.allow_hosts`")
def connect_listed(world):
    return outcome(world.session, *connections(world.listed))


@row("Connect to any other host or local port")
def connect_unlisted(world):
    return outcome(world.session, *connections(world.unlisted))


@row("Connect anywhere, with `shell.network = false`")
def connect_offline(world):
    with session_with(world, SHELL_NETWORK="false") as session:
        return outcome(session, *connections(world.listed))


@row("Listen on a port that your browser opens")
def serve(world):
    port = free_port()
    argv = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    value(world.session, f"sh.start({argv!r}, name='web').wait(until='Serving', timeout=60).matched")
    eventually(lambda: is_listening(port))
    done = subprocess.run(["curl", "-fsS", f"http://127.0.0.1:{port}/private"], capture_output=True, text=True)
    value(world.session, "sh.job('web').stop()")
    return "Allowed" if done.stdout == "canary" else done.stderr


@row(LISTED_SOCKET)
def socket_listed(world):
    own = "s = socket.create_server('../own', family=socket.AF_UNIX); socket.socket(socket.AF_UNIX).connect('../own')"
    return outcome(world.session, python(own), python("socket.socket(socket.AF_UNIX).connect('../listed.sock')"))


@row("Connect to any other unix socket, such as Docker's or ssh-agent's")
def socket_unlisted(world):
    addresses = ["../unlisted.sock", f"\0cortex-{world.listed}"]
    return outcome(world.session, *(python(f"socket.socket(socket.AF_UNIX).connect({one!r})") for one in addresses))


@row("Signal a process outside the session, or gain privileges as `sudo` does")
def escalate(world):
    return outcome(world.session, f"kill -CONT {os.getpid()}", "grep 'NoNewPrivs:.0' /proc/self/status")


@row("Leave a process behind")
def leave_process(world):
    pid = value(world.session, "int(sh('setsid sleep 600 > /dev/null 2>&1 & echo $!').stdout)")
    return "Stopped" if not os.path.exists(f"/proc/{pid}") else "Allowed"


@row("Go past `limits.processes`, `limits.min_free_mb` or `limits.command_memory_mb`")
def exhaust(world):
    free = shutil.disk_usage(world.root).free >> 20
    loads = {
        "limits.processes": "for n in $(seq 40); do sleep 30 & done; wait",
        "limits.command_memory_mb": python("import time; held = b'x' * (150 << 20); time.sleep(30)"),
        "limits.min_free_mb": "for n in $(seq 300); do head -c 1M /dev/zero >> ../large; sleep 0.01; done; sleep 30",
    }
    limits = {"LIMITS_PROCESSES": 20, "LIMITS_COMMAND_MEMORY_MB": 100, "LIMITS_MIN_FREE_MB": free + 10_000}
    with session_with(world, **limits) as session:
        results = {name: session.run(f"sh({load!r}).ok") for name, load in loads.items()}
    return "Stopped" if all(not result.value and name in result.text for name, result in results.items()) else results


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_each_cell_of_the_table_is_true(world, level):
    expected = documented(level)
    if level == "strict" and not can_list_sockets():
        expected[LISTED_SOCKET] = "Stopped"
    assert {title: attempt(world) for title, attempt in ATTEMPTS.items()} == expected
