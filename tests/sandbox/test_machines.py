"""Machines that lack something. The standard level runs and says what holds, and the strict level refuses."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cortex import CortexError, Session
from support import CHECKOUT, CORTEX, can_list_sockets, make_files, value

WHY = {
    "docker": "user namespaces are unavailable",
    "ubuntu": "user namespaces are unavailable",
    "listener": "already intercepts system calls",
}
REPORT = """
import msgspec, sys
from cortex.install.doctor import examine_project
print(msgspec.json.encode(examine_project(".")).decode())"""


def on(machine, root, *command):
    argv = [sys.executable, CHECKOUT / "tests/restricted_machine.py", machine, *command]
    return subprocess.run(argv, cwd=root, capture_output=True, text=True, timeout=120)


def report_on(machine, root):
    return json.loads(on(machine, root, sys.executable, "-c", REPORT).stdout)


@pytest.mark.parametrize("machine", WHY)
def test_standard_runs_and_the_doctor_says_what_holds(machine, repo, outside, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "off")
    make_files(outside, {"file": ""})
    make_files(repo, {"private": "", "cortex.toml": 'shell.hide = ["private"]'})
    commands = [
        "touch a && chmod 600 a && git add a",
        f"touch {outside}/new",
        f"chmod 600 {outside}/file",
        "cat private",
    ]
    result = json.loads(on(machine, repo, *CORTEX, "run", "--json", "-c", f"[sh(c).ok for c in {commands!r}]").stdout)
    can_hide = machine == "listener"
    assert result["value"] == [True, False, machine == "listener", not can_hide]
    assert ("Commands can read the files in shell.hide" in result["text"]) != can_hide
    report = report_on(machine, repo)
    assert report["guarantees"]["writes"] and report["guarantees"]["metadata"] == (machine != "listener")
    assert "strict cannot be enforced here" in report["sandbox"] and WHY[machine] in report["sandbox"]
    assert any("shell.hide" in finding["message"] for finding in report["findings"]) != can_hide


@pytest.mark.parametrize("machine", WHY)
def test_strict_refuses_and_says_why_but_undo_still_works(machine, repo):
    with Session(repo) as session:
        value(session, "write('earlier', '')")
    make_files(repo, {"cortex.toml": 'sandbox = "strict"'})
    done = on(machine, repo, *CORTEX, "run", "-c", "write('ran', '')")
    assert done.returncode and WHY[machine] in done.stderr and not (repo / "ran").exists()
    report = report_on(machine, repo)
    assert not report["guarantees"]["hidden_files"]
    assert [finding["level"] for finding in report["findings"] if WHY[machine] in finding["message"]] == ["problem"]
    assert on(machine, repo, *CORTEX, "undo").returncode == 0 and not (repo / "earlier").exists()


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"CONFINEMENT": "off"}, "confinement is set to off"),
        ({"LANDLOCK_ABI": "2"}, "Linux 6.2 or later"),
        ({"LANDLOCK_ABI": "8", "SHELL_ALLOW_SOCKETS": "/run/none.sock"}, "shell.allow_sockets is set"),
    ],
)
def test_strict_refuses_without_the_landlock_that_it_needs(root, monkeypatch, variables, why):
    for name, setting in {"SANDBOX": "strict", **variables}.items():
        monkeypatch.setenv(f"CORTEX_{name}", setting)
    with pytest.raises(CortexError, match=why):
        Session(root)


def test_an_older_landlock_closes_every_unix_socket(root, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    monkeypatch.setenv("CORTEX_LANDLOCK_ABI", "6")
    attempts = [
        "socket(AF_UNIX).connect('stream')",
        "socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagrams')",
        "socketpair(), create_server(('127.0.0.1', 0))",
    ]
    commands = [[sys.executable, "-c", f"from socket import *; {attempt}"] for attempt in attempts]
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        stream.bind("stream")
        stream.listen()
        datagrams.bind("datagrams")
        with Session(root) as session:
            assert value(session, f"[done.ok for done in sh.map({commands!r})]") == [False, False, True]


def test_a_project_can_turn_strict_on_at_once_and_off_only_with_trust(repo, home):
    make_files(repo, {".env": "A=1", "app.sh": "cat .env"})
    with Session(repo) as session:
        assert value(session, "sh('sh app.sh').ok")
        make_files(repo, {"cortex.toml": 'sandbox = "strict"'})
        assert not value(session, "sh('sh app.sh').ok")
    make_files(home, {"cortex/cortex.toml": 'sandbox = "strict"'})
    loosening = 'sandbox = "standard"\nlimits.min_free_mb = 1\nlimits.processes = 9999\nshell.allow_sockets = ["/a"]'
    make_files(repo, {"cortex.toml": f'{loosening}\nshell.allow_hosts = ["npm"]\nshell.hide = ["a"]'})
    with Session(repo) as session:
        result = session.run("sh('sh app.sh').ok")
    keys = [
        "sandbox",
        "limits.min_free_mb",
        "limits.processes",
        "shell.allow_sockets",
        "shell.allow_hosts",
        "shell.hide",
    ]
    assert result.value is False and [key for key in keys if f"{key} in cortex.toml" in result.text] == keys[:-1]


def test_an_ordinary_users_commands_also_have_the_kernels_bound_on_processes(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_PROCESSES", "100")
    argv = ["unshare", "--map-user=1000", "--map-group=1000", *CORTEX, "run", "-c", "int(sh('ulimit -Hu').stdout)"]
    bound = int(subprocess.check_output(argv, cwd=root, text=True).split()[0])
    running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    assert 4496 < bound < 4496 + running + 2000  # other tests start processes meanwhile


def test_a_listed_socket_may_come_and_go_but_a_commands_link_does_not_count(root, outside, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    monkeypatch.setenv("CORTEX_SHELL_ALLOW_SOCKETS", f'["listed", "{outside}/link"]')
    if not can_list_sockets():
        with pytest.raises(CortexError, match="ABI 9 is needed"):
            Session(root)
        return
    monkeypatch.chdir(outside)  # a socket's path must be short
    (outside / "link").symlink_to("service")
    code = f"import os, socket, sys; os.chdir('{outside}'); socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    attempts = f"[sh([*{[sys.executable, '-c', code]!r}, name]).ok for name in ('service', 'other')]"
    with Session(root) as session, socket.create_server("other", family=socket.AF_UNIX):
        (root / "listed").symlink_to(outside / "other")
        assert value(session, attempts) == [False, False]
        for _ in range(2):
            with socket.create_server("service", family=socket.AF_UNIX):
                assert value(session, attempts) == [True, False]
            (outside / "service").unlink()
