"""MCP servers over HTTP: each failure gives its status and no secret, and only an expired session is given up."""

import contextlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cortex import Session
from support import free_port, value

SECRETS = ("path-secret", "query-secret", "header-secret")
EVENTS = {"Content-Type": "text/event-stream"}
JSON = {"Content-Type": "application/json"}
FAILURES = {
    "401": "HTTP 401 Unauthorized: bad request to",
    "403": "HTTP 403 Forbidden",
    "429": "HTTP 429 Too Many Requests (retry after 7 s)",
    "500": "HTTP 500 Internal Server Error",
    "503": "HTTP 503 Service Unavailable",
    "302": "HTTP 302 Found, to an address at http://127.0.0.1:",
    "200": "HTTP 200 OK, but with text/html",
}


class Handler(BaseHTTPRequestHandler):
    """A server of the older protocol. The path's first part is `http`, `sse`, or a status to fail with."""

    def do_GET(self):
        kind = self.path.split("/")[1]
        if kind != "sse":
            self.fail(kind if kind.isdigit() else "405")
            return
        self.answer(200, EVENTS, "event: endpoint\ndata: /messages/x\n\n")
        self.server.events = events = queue.SimpleQueue()
        self.server.calls = 0
        with contextlib.suppress(OSError):
            while message := events.get():
                self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, server, params = self.path.split("/")[1], self.server, message.get("params", {})
        if kind not in ("http", "messages"):
            return self.fail(kind if kind.isdigit() else "405")
        if kind == "http" and message["method"] == "initialize":
            server.session, server.calls = f"s{next(server.numbers)}", 0
        elif kind == "http" and self.headers["Mcp-Session-Id"] != server.session:
            error = {"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": -32000, "message": "No session"}}
            return self.answer(server.expired_status, JSON, json.dumps(error))
        if params.get("name") == "fail":
            return self.fail(params["arguments"]["status"])
        if "id" not in message:
            return self.answer(202, {}, "")
        reply = {"jsonrpc": "2.0", "id": message["id"], **self.outcome(message["method"], params)}
        if kind == "messages":
            server.events.put(reply)
            return self.answer(202, {}, "")
        return self.answer(200, EVENTS | {"Mcp-Session-Id": server.session}, f"data: {json.dumps(reply)}\n\n")

    def outcome(self, method, params):
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        if method == "tools/list":
            names = ("count", "fail", "complain", "large")
            return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
        if method == "ping":
            return {"result": {}}
        if params["name"] == "complain":
            return {"error": {"code": -32000, "message": "No browser session is open"}}
        self.server.calls += 1
        text = "x" * 2_000_000 if params["name"] == "large" else str(self.server.calls)
        return {"result": {"content": [{"type": "text", "text": text}]}}

    def fail(self, status):
        quoted = f"bad request to {self.path} with {self.headers['Authorization']}"
        headers = {
            "401": JSON,
            "429": {"Retry-After": "7"},
            "302": {"Location": f"http://127.0.0.1:{self.server.server_port}/404/path-secret?key=query-secret"},
        }.get(status, {"Content-Type": "text/html"})
        self.answer(int(status), headers, json.dumps({"error": quoted}))

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.session, made.numbers, made.expired_status, made.events = "", iter(range(100)), 404, queue.SimpleQueue()
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        yield made
        made.events.put(None)
        made.shutdown()


@pytest.fixture
def session(root, server, monkeypatch):
    def entry(kind, port=server.server_port, **more):
        url = f"http://127.0.0.1:{port}/{kind}/path-secret?key=query-secret"
        return {"url": url, "headers": {"Authorization": "Bearer header-secret"}, **more}

    servers = {f"at{status}": entry(status) for status in (*FAILURES, "404")}
    servers |= {"web": entry("http"), "old": entry("sse"), "only_http": entry("sse", transport="http")}
    servers |= {"only_sse": entry("503", transport="sse"), "closed": entry("http", free_port())}
    monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"mcpServers": servers}))
    with Session(root) as opened:
        yield opened


def error_of(session, call):
    """The message as the program gets it, before the result's text is masked."""
    message = value(session, f"try:\n    tools.{call}\nexcept Exception as error:\n    return str(error)")
    assert message and not any(secret in message for secret in SECRETS), message
    return message


def test_a_failure_to_connect_gives_its_status(session, capfd):
    expected = {f"at{status}": text for status, text in FAILURES.items()}
    expected |= {"at404": "HTTP 404", "only_http": "HTTP 405", "only_sse": "HTTP 503", "closed": "connection refused"}
    for name, text in expected.items():
        assert text in error_of(session, f"{name}.count()"), name
    assert "secret" not in capfd.readouterr().err


def test_a_failed_call_gives_its_status_and_keeps_the_servers_state(session):
    for name in ("web", "old"):
        assert value(session, f"tools.{name}.count()") == "1"
        for status, text in FAILURES.items():
            if (name, status) != ("old", "200"):  # an SSE server's answer comes on the stream
                assert text in error_of(session, f"{name}.fail(status='{status}')")
        assert error_of(session, f"{name}.complain()") == f"{name}.complain failed: No browser session is open"
        assert value(session, f"tools.{name}.count(), len(tools.{name}.large())") == ["2", 2_000_000]


def test_an_expired_session_is_replaced_and_the_model_is_told(session, server):
    assert value(session, "tools.web.count()") == "1"
    for status in (404, 400):
        server.session, server.expired_status = "forgotten", status
        result = session.run("tools.web.count()")
        assert result.value == "1" and f"had ended (HTTP {status})" in result.text
    server.session, server.expired_status = "forgotten", 200  # the call may have run, so it is not sent again
    assert "does not know this session" in error_of(session, "web.count()")
    assert value(session, "tools.web.count()") == "1"
    assert "HTTP 404" in error_of(session, "web.fail(status='404')")
    assert value(session, "tools.old.count(), tools.old.count()") == ["1", "2"]
    server.events.put(None)
    assert "1" in [session.run("tools.old.count()").value for _ in range(2)]  # the first may be under way as it ends


def test_variables_are_filled_in_at_each_start_and_a_bad_entry_says_why(root, server, monkeypatch):
    url = f"http://127.0.0.1:{server.server_port}/http"
    helper = """echo run >> runs; echo '{"Authorization": "Bearer header-secret"}'"""
    shown = {"command": "sh", "args": ["-c", 'echo "$0 $PORT $SAVED" >&2', "${workspaceFolder}"], "env": {"PORT": 80}}
    servers = {
        "web": {"httpUrl": url, "headersHelper": helper},
        "shown": shown | {"envFile": "${workspaceFolder}/vars"},
        "unset": {"serverUrl": url + "/${NOT_SET}"},
        "my-broken": {"url": 5},
        "off": {"url": url, "disabled": True},
    }
    (root / "vars").write_text("export SAVED='a b'\r\n")
    monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps(servers))
    with Session(root) as session:
        assert f"{root} 80 a b" in error_of(session, "shown.count()")
        assert "the variable NOT_SET is not set" in error_of(session, "unset.count()")
        assert "my-broken in CORTEX_MCPSERVERS cannot be used" in error_of(session, "my_broken.count()")
        assert "off is disabled" in error_of(session, "off.count()")
        assert value(session, "tools.web.count()") == "1"
        assert "HTTP 401" in error_of(session, "web.fail(status='401')")
        assert value(session, "tools.web.count()") == "1" and (root / "runs").read_text() == "run\nrun\n"
