import os
import pty
import re
import select
import socket
import subprocess

import httpx2
import pytest

from cortex.web import agents, api, reflexes, turns
from cortex.web.security import Keys
from cortex_sdk.kernel import landlock_version
from support import CORTEX, cortex
from web_server import SECRET, TOKEN, serving, shell

# No agent, run or turn has this id, so the answers do not depend on what other tests left on the shared server.
ABSENT = "999999"
ROUTES = [
    (method, re.sub(r"\{\w+\}", ABSENT, route.path))
    for module in (agents, api, reflexes, turns)
    for route in module.router.routes
    for method in route.methods
]


@pytest.mark.parametrize(("method", "path"), [*ROUTES, ("POST", "/ui/session")])
def test_every_route_needs_the_token_and_our_host_and_origin(server, method, path):
    assert server.stranger.request(method, path).status_code == 401
    assert server.user.request(method, path, headers={"host": "rebound.example"}).status_code == 403
    assert server.user.request(method, path, headers={"origin": "http://127.0.0.1:1"}).status_code == 403
    assert server.user.request(method, path).status_code in (200, 400, 404)


@pytest.mark.parametrize("token", ["", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "ü".encode(), b"\xff"])
def test_a_wrong_token_is_refused(server, token):
    assert server.stranger.get("/api/agents", headers={"x-reflex-token": token}).status_code == 401


def test_the_token_counts_in_two_headers_and_nowhere_else(server):
    assert server.stranger.get("/api/agents", headers={"authorization": f"bearer {TOKEN}"}).status_code == 200
    assert server.stranger.get(f"/api/agents?token={TOKEN}", headers={"cookie": f"token={TOKEN}"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),  # through `ssh -L`
        ({"host": "localhost.example"}, 403),
        ({"host": "127.0.0.1:80@other.example"}, 403),
        ({"host": "tunnel.example"}, 403),  # admitted for webhooks only
        ({"origin": "null"}, 403),
    ],
)
def test_hosts_and_origins(server, headers, status):
    assert server.user.get("/api/agents", headers=headers).status_code == status


def test_a_browser_without_the_token_gets_a_page_with_no_data(server):
    server.save("private", name="Private plans")
    answer = server.stranger.get("/agents/private", headers={"sec-fetch-dest": "document"})
    assert "Sign in" in answer.text and "Private plans" not in answer.text


@pytest.mark.parametrize("path", ["/", "/api/agents", "/static/app.js", "/nothing"])
def test_every_answer_carries_the_content_security_policy(server, path):
    for client in (server.user, server.stranger):
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"] and "set-cookie" not in headers


def test_static_files_end_at_their_directory(server):
    assert server.stranger.get("/static/%2e%2e/keys.py").status_code == 404


def test_both_variables_count_and_leave_the_environment():
    keys = Keys(environ := {"CORTEX_WEB_TOKEN": "one\n", "REFLEX_WEB_TOKEN": "twö", "OTHER": "kept"})
    assert [keys.accept(token.encode()) for token in ("one", "twö", "kept")] == [True, True, False]
    assert environ == {"OTHER": "kept"}
    assert not Keys({"CORTEX_WEB_TOKEN": " "}).accept(b"")


def test_the_token_reaches_no_command_log_or_file_even_with_the_rules_off(root, home):
    variables = {"CORTEX_WEB_TOKEN": TOKEN, "CORTEX_MODE": "off", "CORTEX_SHELL_PASS_ENV": "*_WEB_TOKEN"}
    with serving(root, variables=variables) as server:
        key = server.user.post("/ui/session").json()["key"]
        look = "env > seen" + f"; cat /proc/{server.process.pid}/environ >> seen" * bool(landlock_version())
        server.finished(server.stranger.post(server.save("curious", shell("look", look))))
        assert not re.search(f"{TOKEN}|{key}|{SECRET}", server.log.read_text())
    assert b"PATH=" in (root / "seen").read_bytes()
    for path in filter(os.path.isfile, [root / "seen", *home.rglob("*")]):
        assert not re.search(f"{TOKEN}|{key}".encode(), path.read_bytes()), path


def test_without_a_token_or_a_terminal_it_stays_locked_and_stops_cleanly(root):
    with serving(root, variables={"REFLEX_WEB_TOKEN": ""}) as server:
        assert server.user.get("/api/agents").status_code == 401
        assert "CORTEX_WEB_TOKEN" in server.log.read_text() and "token=" not in server.log.read_text()
    assert server.process.returncode == 0


def test_a_terminal_gets_a_link_that_signs_in(root):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*CORTEX, "web", "--port", "0"], cwd=root, stdout=theirs, stderr=theirs) as process:
        try:
            shown = ""
            while not (link := re.search(r"(http://\S+)/#token=(\S+)\s", shown)):
                assert select.select([ours], [], [], 90)[0], shown
                shown += os.read(ours, 4096).decode()
            answer = httpx2.get(f"{link[1]}/api/agents", headers={"x-reflex-token": link[2]}, trust_env=False)
            assert answer.json() == []
        finally:
            process.terminate()
    os.close(ours)
    os.close(theirs)


def test_a_port_in_use_is_named(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cortex(root, "web", "--port", str(port := taken.getsockname()[1]))
    assert done.returncode == 2 and f"127.0.0.1:{port}: Address already in use" in done.stderr
