"""`fetch`, called from real programs, against servers on loopback."""

import contextlib
import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from cortex import Session
from cortex.effects.http_requests import Request, as_curl, checked, from_curl
from cortex_sdk.fetching import Response
from support import cortex, free_port, make_files, value


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.send_response(int(query.get("status", 200)))
        content = json.dumps({"method": self.command, "body": body.decode("latin-1")}).encode()
        if "to" in query:
            self.send_header("Location", query["to"])
        if url.path == "/loop":
            self.send_header("Location", self.path)
        if url.path == "/packed":
            self.send_header("Content-Encoding", "gzip")
            content = gzip.compress(bytes(int(query["size"])))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while url.path == "/drip" and not self.server.done.wait(0.05):
                self.wfile.write(b".")
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.done, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.done.set()
            server.shutdown()


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with serving() as server:
        yield server


def test_requests(session, server, root):
    make_files(root, {".env": "KEY=1\n"})
    code = f"""
url = {server.url!r}
state.r = fetch(url + '/a b?status=404', json={{'é': [1]}}, headers={{'X-N': 1}})
fetch(url, data='@.env'), fetch(url, method='put', data=b'\\0\\xff'), fetch(url, method='GET', data={{'a': 'b c'}})"""
    value(session, code)
    assert [(method, path, body) for method, path, _, body in server.seen] == [
        ("POST", "/a%20b?status=404", '{"é": [1]}'.encode()),
        ("POST", "/", b"@.env"),
        ("PUT", "/", b"\0\xff"),
        ("GET", "/", b"a=b+c"),
    ]
    assert (server.seen[0][2]["Content-Type"], server.seen[0][2]["X-N"]) == ("application/json", "1")
    code = "r = state.r; r.status, r.ok, r.headers['CONTENT-type'], r.json()['method']"
    assert value(session, code) == [404, False, "application/json", "POST"]


def test_redirects_keep_credentials_within_one_origin(session, server):
    with serving() as other:
        url = f"{server.url}/?status=307&to=/%3Fstatus=302%26to={other.url}/end"
        code = f"fetch({url!r}, data='a', headers={{'Authorization': 'a', 'X-Api-Key': 'b', 'Accept': 'c'}}).url"
        assert value(session, code) == f"{other.url}/end"
    hops = [(method, h["Authorization"], h["X-Api-Key"], h["Accept"]) for method, _, h, _ in server.seen + other.seen]
    assert hops == [("POST", "a", "b", "c"), ("POST", "a", "b", "c"), ("GET", None, None, "c")]
    assert "only http and https" in session.run(f"fetch('{server.url}/?status=302&to=file:///a')").error
    assert "more than 20 times" in session.run(f"fetch('{server.url}/loop?status=302')").error


def test_limits_and_failures(root, server, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_FILE_MB", "1")
    with Session(root) as session:
        assert value(session, f"len(fetch('{server.url}/packed?size={1 << 20}').content)") == 1 << 20
        assert "limits.file_mb" in session.run(f"fetch('{server.url}/packed?size={2 << 20}')").error
        assert "ConnectionRefusedError" in session.run(f"fetch('http://127.0.0.1:{free_port()}')").error
        # The server never pauses for long, and the request outlasts the turn's own limit.
        assert "TimeoutError" in session.run(f"fetch('{server.url}/drip', timeout=1.2)", timeout=1).error


def test_the_proxy_variable_is_honoured(session, server):
    value(session, f"os.environ['http_proxy'] = {server.url!r}; fetch('http://127.0.0.1:{(port := free_port())}/a')")
    assert server.seen[0][1] == f"http://127.0.0.1:{port}/a"


def test_without_a_network(root, server, monkeypatch):
    monkeypatch.setenv("CORTEX_SHELL_NETWORK", "false")
    with Session(root) as session:
        error = session.run(f"fetch({server.url!r})").error
    assert "ConnectionError" in error and "shell.network" in error and not server.seen


def test_a_request_waits_for_its_approval(root, server):
    make_files(root, {".reflex/asks.py": 'def on_tool_call(ctx):\n    return {"action": "ask", "reason": "Sure?"}\n'})
    code, answers = f"fetch({server.url!r}, data='one')", [False, True]
    with Session(root, approve=lambda request: "--data-raw one" in request.description and answers.pop()) as session:
        assert session.run(code).ok
        permit = re.search(r"cortex allow (\w+)", session.run(code).error)[1]
        assert cortex(root, "allow", permit).returncode == 0
        assert [session.run(one).status for one in (code.replace("one", "two"), code)] == ["denied", "ok"]
    assert [body for *_, body in server.seen] == [b"one", b"one"]


def test_rules_see_a_curl_command(root, server):
    rule = """
def on_tool_call(ctx):
    if "blocked.invalid" in ctx.command.partition("?")[0]:
        return {"action": "deny", "reason": "Not that host."}
    for word, more in (("/tagged", " -H 'X-Tag: 1'"), ("/piped", " | head -1")):
        if word in ctx.command and more not in ctx.command:
            return {"action": "modify", "args": {"command": ctx.command + more}}
"""
    make_files(root, {".reflex/hosts.py": rule})
    token = "ghp_" + "a1B2" * 9
    with Session(root) as session:
        assert session.run("fetch('https://blocked.invalid/')").status == "denied"
        assert session.run(f"fetch('{server.url}/piped')").status == "denied"
        assert not server.seen
        assert session.run(f"fetch('{server.url}/?status=302&to=http://blocked.invalid/')").status == "denied"
        turn = session.run(f"fetch('{server.url}/tagged', data={token!r}).status").turn
    assert (server.seen[-1][2]["X-Tag"], server.seen[-1][3]) == ("1", token.encode())
    logged = cortex(root, "show", str(turn)).stdout
    assert f"curl -X POST {server.url}/tagged --data-raw" in logged and token not in logged


@pytest.mark.parametrize(
    "fields",
    [
        *({"url": url} for url in ("file:///a", "a.invalid", "-K a", "http://", "http://a:b", "http://a\\@b/")),
        {"url": "http://a.invalid/\r\nX: 1"},
        {"method": "GET / HTTP/1.1"},
        *({"headers": [pair]} for pair in (("A", "1\r\nB: 2"), ("A: 1\nB", "2"), ("@file", ""), ("A", "\0"))),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(fields):
    with pytest.raises(ValueError, match=r"needs a URL|not an HTTP method|is refused"):
        checked(Request("GET", "http://a.invalid/", [], None)._replace(**fields))


@pytest.mark.parametrize("body", [None, b"", b"@a", b"it's $(a)\n`b`", b"\xff\0", b"a" * 200_000], ids=range(6))
def test_a_request_survives_as_a_command(body):
    request = Request("PUT", "http://a.invalid/?a[]=1&b", [("A", "'b'")], body)
    assert checked(from_curl(*as_curl(request))) == request


@pytest.mark.parametrize("more", ["-o a", "-d @a", "; a", "\na", '-H "A: $B"', "http://b.invalid/", "-H"])
def test_a_command_that_does_more_is_no_request(more):
    assert from_curl(f"curl http://a.invalid/ {more}", None) is None


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("", "é".encode()),
        ("text/plain; charset=ISO-8859-1", b"\xe9"),
        ('text/plain; charset="no-such"', "é".encode()),
        ("application/json", "é".encode("utf-16")),
        ("application/json", "é".encode("utf-8-sig")),
        ("text/html", b"<meta charset=cp1252>\xe9"),
    ],
)
def test_charsets(kind, content):
    assert Response("", 200, [("Content-Type", kind)], content).text.rpartition(">")[2] == "é"


def test_a_response_is_shown_briefly():
    assert repr(Response("", 200, [], b"\x89PNG\0\0")) == "Response(status=200, content=6 bytes)"
    long = Response("", 502, [], b"<html>" * 1000)
    assert len(repr(long)) < 400
    with pytest.raises(json.JSONDecodeError, match=r"status=502.*<html>"):
        long.json()
