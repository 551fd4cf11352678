"""The notes on what the sandbox refused: they name the right thing, their line works, and other errors get none."""

import os
import re
import socket
import sys
import tomllib

import pytest

from cortex import Session
from cortex.effects import error_output
from support import can_list_sockets, free_port, make_files, needs, value


@pytest.fixture
def user(outside, monkeypatch):
    """A home directory outside temp, so that the sandbox protects it."""
    (directory := outside / "home").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("CORTEX_MODE", "off")
    return directory


def notes(session, command):
    return session.run(f"_ = sh({command!r})").text


def entries(text, key):
    """The entries of the line for a setting, parsed as TOML."""
    found = re.search(rf"shell\.{key} = .*", text)
    return tomllib.loads(found[0])["shell"][key] if found else []


def python(source):
    return f'{sys.executable} -I -S -c "{source}"'


def test_pasting_the_line_makes_the_command_work(root, user, home):
    (other := user.parent / 'o "ther').mkdir()
    make_files(user, {"code/lib/a": "", ".local/share/kept": "", ".history": ""})
    commands = {
        "mkdir -p ~/.foo/a/b": "~/.foo",
        "mkdir -p ~/.foo.log/a": "~/.foo.log/",
        "mkdir -p ~/.local/share/'my tool'/a 2>&1 | cat": "~/.local/share/my tool",
        "echo > ~/report.txt || true": "~/report.txt",
        "echo >> ~/.history": "~/.history",
        "cd ~/code/lib && touch b": "~/code/lib",
        f"echo > '{os.path.relpath(other, root)}/a b'": str(other),
        python("import os; os.makedirs(os.path.expanduser('~/.py/a'), exist_ok=True)"): "~/.py",
    }
    with Session(root) as session:
        texts = [notes(session, command) for command in commands]
    assert [entries(text, "writable") for text in texts] == [[entry] for entry in commands.values()]
    assert str(home / "cortex/cortex.toml") in texts[0]
    lists = (re.search(r"shell\.writable = \[(.*)\]", text)[1] for text in texts)
    make_files(home, {"cortex/cortex.toml": f"shell.writable = [{', '.join(lists)}]"})
    with Session(root) as session:
        assert value(session, f"[(r.ok, r.stdout + r.stderr) for r in map(sh, {list(commands)})]") == [[True, ""]] * 8


def test_the_wordings_of_other_tools(root, user, monkeypatch):
    make_files(user, {".a b/kept": "", ".cargo/bin/kept": ""})
    monkeypatch.setenv("PATH", f"{user}/.cargo/bin:{os.environ['PATH']}")
    messages = {
        "Error: EACCES: permission denied, copyfile '/usr/bin/env' -> 'H/.t/x'": "~/.t",
        "go: creating work dir: mkdir H/.a b/x y: permission denied": "~/.a b",
        "error: failed to open `H/.cargo/other/x`\n\nCaused by:\n  Permission denied (os error 13)": "~/.cargo/other",
        'cause: Permission denied (os error 13) at path "H/.t/.tmp1"': "~/.t",
        "npm error log H/.npm/a\nnpm error code EACCES\nnpm error syscall open\nnpm error path H/.t/x": "~/.t",
        "java.io.FileNotFoundException: H/.t/x.lock (Permission denied)": "~/.t",
        "java.nio.file.AccessDeniedException: H/.a b/x": "~/.a b",
        "/usr/lib/f.rb:4:in `mkdir': Permission denied @ dir_s_mkdir - H/.a b/x (Errno::EACCES)": "~/.a b",
        "You don't have write permissions for the H/.a b/gems directory.": "~/.a b",
        "mkdir: cannot create directory \u2018H/.t\u2019: Operation not permitted": "~/.t",
        "error: could not lock config file ~/.t/config: Permission denied": "~/.t",
        "/bin/sh: 1: cannot create H/.t/x: Read-only file system": "~/.t",
        "\x1b[31merror\x1b[0m: \x1b[1mH/.t\x1b[0m is not writable": "~/.t",
    }
    with Session(root) as session:
        for message, entry in messages.items():
            make_files(root, {"message": message.replace("H/", f"{user}/")})
            assert entries(notes(session, "cat message; false"), "writable") == [entry], message
        text = notes(session, "touch ~/.cargo/bin/new")
        assert entries(text, "writable") == ["~/.cargo/bin"] and "holds programs on PATH" in text


def test_no_line_where_it_would_not_help_or_would_open_too_much(root, user, home):
    make_files(root, {"script": "", "log": f"touch: cannot touch '{user}/x': Permission denied"})
    make_files(user, {"tools/script": ""})
    commands = (
        *("./script", "~/tools/script", "cat log", "echo 'Error: EACCES: permission denied' >&2; false"),
        *("mkdir ~/tools", "mkdir ~/missing/a", "echo 1 > /proc/version", "touch ~", "mkdir ~/.config"),
        "git config --global a.b c",
        "mkdir d && touch d/a && chmod -R 600 d; cat d/a; chmod 700 d; false",
    )
    with Session(root) as session:
        assert [command for command in commands if "shell.writable =" in notes(session, command)] == []
        assert "belongs to Cortex" in notes(session, f"touch {home}/cortex/a")


def test_the_network_that_is_off(root, monkeypatch):
    monkeypatch.setenv("CORTEX_SHELL_NETWORK", "false")
    with Session(root) as session:
        assert "shell.network = true" in notes(session, f"echo > /dev/tcp/127.0.0.1/{free_port()}")
        assert "shell.network = true" in notes(session, f"echo > /dev/tcp/127.0.0.1/{free_port()} || true")
        assert "shell.network" not in notes(session, "false")


@needs("ssh-add")
def test_sockets_hidden_files_and_hosts_in_strict(root, user, home, monkeypatch):
    make_files(root, {".env": "TOKEN=abcdefgh12345678\n"})
    make_files(user, {".aws/credentials": "secret"})
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    monkeypatch.setenv("SSH_AUTH_SOCK", path := str(user / "s"))
    with socket.create_server(path, family=socket.AF_UNIX), socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')")
        local = f"echo > /dev/tcp/127.0.0.1/{port}"
        with Session(root) as session:
            for command in (connect, "ssh-add -l"):
                text = notes(session, command)
                assert entries(text, "allow_sockets") == ["~/s"] if can_list_sockets() else "open ~/s alone" in text
                assert "shell.writable" not in text
            for command in ("cat .env | wc", "rm .env", python("open('.' + 'env')")):
                text = notes(session, command)
                assert 'reveal=[".env"]' in text and "shell.writable" not in text, command
            assert 'reveal=["~/.aws"]' in notes(session, "ls ~/.aws")
            assert entries(notes(session, local), "allow_hosts") == [f"localhost:{port}"]
        sockets = 'shell.allow_sockets = ["~/s"]\n' if can_list_sockets() else ""
        make_files(home, {"cortex/cortex.toml": f'{sockets}shell.allow_hosts = ["localhost:{port}"]'})
        with Session(root) as session:
            assert value(session, f"sh({connect!r}).ok, sh({local!r}).ok") == [can_list_sockets(), True]
            make_files(root, {"message": "ssh: Could not resolve hostname a.test: Name or service not known"})
            text = notes(session, "cat message; false")
            assert entries(text, "allow_hosts") == ["a.test"] and "HTTPS_PROXY" in text


@pytest.mark.parametrize(
    ("output", "command", "expected"),
    [
        ("curl: (6) Could not resolve host: a.test", "curl https://a.test:8443/x", ("a.test", 8443)),
        ("Error: getaddrinfo EAI_AGAIN a.test", "node x.js", ("a.test", 0)),
        ("Error: connect ENETUNREACH 192.0.2.1:6379", "node x.js", ("192.0.2.1", 6379)),
        ("dial tcp: lookup a.test on 127.0.0.53:53: no such host", "./x", ("a.test", 0)),
        ("java.net.UnknownHostException: a.test", "java X", ("a.test", 0)),
        ("ssh: connect to host a.test port 22: Network is unreachable", "git push", ("a.test", 22)),
        ('connection to server at "db" (192.0.2.1), port 5432 failed: Network is unreachable', "", ("db", 5432)),
        ('could not translate host name "db.test" to address', "psql -h db.test -p 5433", ("db.test", 5433)),
        (
            "gaierror: [Errno -3] Temporary failure in name resolution",
            "create_connection(('a.test', 25))",
            ("a.test", 25),
        ),
    ],
)
def test_hosts_are_read_from_the_output_and_the_command(output, command, expected):
    assert error_output.failed_destinations(output, command) == [expected]


def test_the_line_fits_a_file_that_has_the_table(root, home, outside):
    make_files(home, {"cortex/cortex.toml": "[shell]\npass_env = []\n"})
    code = f"import sqlite3;sqlite3.connect('{outside}/new.db')"
    program = f"sh({[sys.executable, '-c', code]!r}).ok"
    with Session(root) as session:
        result = session.run(program)
        assert result.value is False and "under [shell]" in result.text
        with open(home / "cortex/cortex.toml", "a") as file:
            file.write(result.text.partition("if it is there: ")[2].splitlines()[0])
        assert session.run(program).value is True


def test_a_socket_is_named_although_the_error_does_not(root, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    path = str(tmp_path_factory.mktemp("s") / "s")
    code = f"import socket\nADDRESS={path!r}\nsocket.socket(socket.AF_UNIX).connect(ADDRESS)"
    make_files(root, {"client.py": code})
    commands = [[sys.executable, "-c", code], [sys.executable, "client.py"], f"curl -sS --unix-socket {path} http://x/"]
    with socket.create_server(path, family=socket.AF_UNIX), Session(root) as session:
        for command in commands:
            hint = f'shell.allow_sockets = ["{path}"]' if can_list_sockets() else f"cannot open {path} alone"
            assert hint in session.run(f"sh({command!r})").text


def test_a_kernel_that_cannot_list_sockets_gets_a_hint_that_works(root, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    monkeypatch.setenv("CORTEX_LANDLOCK_ABI", "6")
    path = str(tmp_path_factory.mktemp("s") / "s")
    command = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')")
    with socket.create_server(path, family=socket.AF_UNIX), Session(root, approve=lambda request: True) as session:
        text = notes(session, command)
        assert "unconfined=True" in text and "allow_sockets" not in text
        assert value(session, f"sh({command!r}, unconfined=True).ok")


def test_a_refused_signal_gets_the_way_to_stop_a_job(session):
    assert "sh.job(name).stop()" in session.run(f"sh('kill -0 {os.getpid()}')").text
