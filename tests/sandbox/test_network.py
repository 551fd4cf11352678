"""The strict sandbox's network, with real clients. Every server is the test's own, and every name is made up."""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import tarfile
import threading
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from cortex import CortexError, Session
from cortex.config.directories import settings_directory
from cortex.effects.network import dialing
from cortex.gate import connections
from cortex.session.services import open_history
from support import cortex, eventually, free_port, is_listening, make_files, needs, run_git, value

PASSWORD = "upstream-p@ssword-7"
LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
# For scripts that run as commands.
PRELUDE = """
import json, os, socket, sys
PROXY = ("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2]))
def talk(address, data):
    with socket.create_connection(address) as peer:
        peer.sendall(data.encode())
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read().decode()
"""
ECHO_SERVER = """
import socket, sys, threading
def serve(listener):
    while True:
        with listener.accept()[0] as peer:
            while data := peer.recv(1 << 16):
                peer.sendall(data)
for host, port in zip(sys.argv[1::2], sys.argv[2::2]):
    listener = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    threading.Thread(target=serve, args=[listener]).start()
print("ready", flush=True)
"""


class Site(http.server.SimpleHTTPRequestHandler):
    """Serves files, and a few paths of its own. As a proxy it wants `LOGIN`, and leads every name to itself."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        if not self.path.startswith("/") and self.headers["Proxy-Authorization"] != LOGIN:
            self.send_error(407, explain=str(self.headers))
            return False
        if self.command != "CONNECT":
            self.path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
        return True

    def translate_path(self, path):
        self.directory = str(self.server.directory)
        return super().translate_path(path)

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        port = self.server.tls_port if self.path.endswith(":443") else self.server.port
        with socket.create_connection(("127.0.0.1", port)) as server:
            join(self.connection, server)
        self.close_connection = True

    def do_GET(self):
        if self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello ")
            self.wfile.write(self.rfile.read())
            self.close_connection = True
        elif self.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
            self.close_connection = True
        elif self.path == "/forbidden":
            self.send_error(403)
        else:
            super().do_GET()

    def do_POST(self):
        """Echoes the body while it still arrives."""
        left = int(self.headers["Content-Length"])
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % left)
        while left and (data := self.rfile.read1(left)):
            left -= len(data)
            self.wfile.write(data)


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that wants a password, and leads every name to `server.target`."""

    def handle(self):
        read = self.rfile.read
        read(read(2)[1])
        self.wfile.write(b"\5\2")
        login = read(read(2)[1]), read(read(1)[0])
        self.wfile.write(b"\1\0")
        self.server.seen.append((*login, read(read(5)[4]), int.from_bytes(read(2))))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", self.server.target)) as server:
            join(self.connection, server)


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.seen.append("connection")
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


def join(one, other):
    with contextlib.suppress(OSError):
        while data := (source := select.select([one, other], [], [])[0][0]).recv(1 << 16):
            (other if source is one else one).sendall(data)


@pytest.fixture
def serve():
    """Starts a server on loopback, for the length of the test."""
    with contextlib.ExitStack() as stack:

        def start(handler, tls=None, **attributes):
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.socket.listen(128)
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            vars(server).update(attributes, seen=[], port=server.server_address[1])
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def site(serve, tmp_path):
    make_files(tmp_path / "site", {"page": "hello"})
    return serve(Site, directory=tmp_path / "site")


@pytest.fixture
def tls(tmp_path):
    """A server's context for `*.made-up.test` and 127.0.0.1. Its certificate is `ca.pem` in `tmp_path`."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout k -out ca.pem -subj /CN=test"
    names = "subjectAltName=DNS:*.made-up.test,IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-addext", names], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "k")
    return context


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that the host process has resolved. All lead to loopback, so no test can reach another machine."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.lower().startswith(("pip_", "npm_config_")):
            monkeypatch.delenv(name)
    asked, real = [], socket.getaddrinfo

    def resolve(host, *args, **options):
        if isinstance(host, bytes):
            asked.append(host.decode())
        return real("::1" if host == "::1" else "127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


def configure(*hosts, more='sandbox = "strict"'):
    make_files(settings_directory(), {"cortex.toml": f"{more}\nshell.allow_hosts = {json.dumps(hosts)}\n"})


def script(source, *arguments):
    return [sys.executable, "-I", "-c", source, *map(str, arguments)]


def run_script(session, source):
    """Runs Python as a command. Returns what it printed, as JSON data, and the turn's result."""
    result = session.run(f"done = sh({script(PRELUDE + source)!r})\nassert done.ok, done.stderr\ndone.stdout")
    assert result.ok, result.text
    return json.loads(result.value), result


def rows(session, turn):
    found = session._runner.services.journal.entries(turn)
    return [(entry.target, entry.action, entry.outcome) for entry in found if entry.kind == "connect"]


def echoes(address, data=b"ping"):
    with socket.create_connection(address, timeout=30) as peer:
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read() == data


def make_packages(directory):
    """A wheel, an npm package and a git repository, all called `thing`."""
    wheel, tarball = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("thing-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 1\n")
        archive.writestr("thing-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    version = {"name": "thing", "version": "1.0.0"}
    make_files(directory, {"package/package.json": json.dumps(version)})
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        archive.add(directory / "package", "package")
    version["dist"] = {"tarball": "https://npm.made-up.test/thing.tgz"}
    files = {
        "simple/thing/index.html": '<a href="/thing-1-py3-none-any.whl">thing-1-py3-none-any.whl</a>',
        "thing-1-py3-none-any.whl": wheel.getvalue(),
        "thing": json.dumps({"name": "thing", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}),
        "thing.tgz": tarball.getvalue(),
    }
    make_files(directory, files)
    for arguments in ("init -q", "add .", "commit -qm first", "update-server-info"):
        run_git(directory / "package", *arguments.split())


@needs("npm")
def test_everyday_clients_work_behind_the_users_proxy_and_never_see_its_password(
    root, serve, site, tls, tmp_path, monkeypatch, lookups
):
    make_packages(site.directory)
    site.tls_port = serve(Site, tls, directory=site.directory).port
    for name in ("http_proxy", "HTTPS_PROXY", "Ftp_Proxy"):
        monkeypatch.setenv(name, f"http://me:{PASSWORD.replace('@', '%40')}@127.0.0.1:{site.port}")
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    configure("*.made-up.test", more='sandbox = "strict"\nshell.pass_env = ["Ftp_Proxy"]')
    urllib = "import urllib.request as u; print(u.urlopen('https://urllib.made-up.test/page').read().decode())"
    commands = [
        "curl -fsS http://plain.made-up.test/page https://curl.made-up.test/page",
        'curl -fsS -x "socks5h://${http_proxy#*//}" https://socks.made-up.test/page',
        script(urllib),
        "git clone -q https://git.made-up.test/package/.git clone",
        f"{sys.executable} -m pip download -q --disable-pip-version-check -i https://pip.made-up.test/simple thing",
        "npm install --prefix . --no-audit --no-update-notifier --registry https://npm.made-up.test/ thing",
        "env",
    ]
    with Session(root) as session:
        result = session.run(
            f"done = [sh(command) for command in {commands!r}]\nassert all(one.ok for one in done), done\n"
            "[fetch(f'{scheme}://fetch.made-up.test/page').text for scheme in ('http', 'https')], "
            "[one.stdout for one in done], 'ssword-7' in done[-1].stdout",
            timeout=150,
        )
        assert result.ok, result.text
        fetched, printed, shows_password = result.value
        assert fetched == ["hello"] * 2 and printed[:3] == ["hellohello", "hello", "hello\n"] and not shows_password
        made = ("clone/package.json", "thing-1-py3-none-any.whl", "node_modules/thing/package.json")
        assert all((root / name).exists() for name in made)
        clients = ("curl", "socks", "urllib", "git", "pip", "npm", "fetch")
        targets = {"plain.made-up.test:80", "fetch.made-up.test:80", *(f"{one}.made-up.test:443" for one in clients)}
        assert set(rows(session, result.turn)) == {(target, "pass", "") for target in targets}
    assert lookups == []
    assert "pass   connect git.made-up.test:443" in cortex(root, "show", str(result.turn)).stdout


def test_other_kinds_of_upstream_proxy_and_their_failures(root, serve, site, tls, tmp_path, monkeypatch):
    socks, secure = serve(Socks, target=site.port), serve(Site, tls, directory=site.directory)
    monkeypatch.setattr(dialing, "_tls", lambda: ssl.create_default_context(cafile=tmp_path / "ca.pem"))
    (site.directory / "large").write_bytes(large := os.urandom(1 << 22))
    configure("a.test")
    both = "[sh(f'curl -s {option} http://a.test/large | sha256sum').stdout[:64] for option in ('', '-p')]"
    for url in (f"socks5h://me:{{}}@127.0.0.1:{socks.port}", f"https://me:{{}}@127.0.0.1:{secure.port}"):
        monkeypatch.setenv("ALL_PROXY", url.format(PASSWORD.replace("@", "%40")))
        secure.port = site.port  # where its tunnels lead
        with Session(root) as session:
            assert value(session, both) == [hashlib.sha256(large).hexdigest()] * 2
    assert socks.seen == [(b"me", PASSWORD.encode(), b"a.test", 80)] * 2

    monkeypatch.setenv("ALL_PROXY", f"http://me:wrong-password@127.0.0.1:{site.port}")
    with Session(root) as session:
        result = session.run("[sh(f'curl -si {option} http://a.test/').stdout for option in ('', '-p', '-X TRACE')]")
        assert [text[9:12] for text in result.value] == ["502", "502", "400"]
        assert "the proxy in ALL_PROXY, outside the sandbox, refused it (status 407)" in result.text
        assert "Basic" not in "".join(result.value) and "wrong-password" not in result.text
        assert "ConnectionError: a.test:80 is allowed, but could not" in session.run("fetch('http://a.test/')").error


def test_an_unlisted_host_is_refused_with_the_line_that_allows_it(root, site, lookups):
    configure()
    here, line = f"127.0.0.1:{site.port}", f'shell.allow_hosts = ["localhost:{site.port}"]'
    with Session(root) as session:
        for mode in ("off", "observe", "enforce"):  # and each turn is told anew
            configure("listed.test", more=f'sandbox = "strict"\nmode = "{mode}"')
            result = session.run("sh('curl -s https://Other.test./ >/dev/null 2>&1; true'); None")
            assert "other.test:443" in result.text and 'shell.allow_hosts = ["other.test"]' in result.text
            assert rows(session, result.turn) == [("other.test:443", "deny", "refused")]
        assert "allow_hosts" not in session.run("sh('true')").text

        # Directly, through the proxy, and by a listed name that leads there.
        for options in (here, f"localhost:{site.port}", f"--noproxy '' {here}", f"listed.test:{site.port}"):
            result = session.run(f'sh("curl -fs {options}/page >/dev/null 2>&1").ok')
            assert result.value is False and line in result.text
            assert [row[1:] for row in rows(session, result.turn)] == [("deny", "refused")]
        assert lookups == ["listed.test"]

        for url in ("http://other.test/", "https://other.test/", f"http://{here}/"):
            result = session.run(f"fetch({url!r})")
            assert result.status == "denied" and result.text.count("shell.allow_hosts = [") == 1, result.text
        assert site.seen == []

        configure(*tomllib.loads(line)["shell"]["allow_hosts"])
        code = f"fetch('http://{here}/page').text, fetch('http://{here}/forbidden').status"
        assert value(session, f"{code}, sh('curl -s listed.test:{site.port}').ok") == ["hello", 403, True]


def test_each_plain_request_is_judged_and_rewritten(root, site, serve):
    other = serve(Site, directory=site.directory)
    configure(f"localhost:{site.port}")
    good, bad = f"localhost:{site.port}", f"localhost:{other.port}"
    get = "GET http://{}/page HTTP/1.1\r\nHost: {}\r\nProxy-Authorization: x\r\nX-Mine: 1\r\n\r\n".format
    requests = {
        get(good, bad) + get(f"LOCALHOST.:{site.port}", good) + get(bad, good): [200, 200, 403],
        get(f"{good}@{bad}", good): [403],
        get(f"0x7f.1:{other.port}", good): [403],
        get(f"{bad}\\@{good}", good): [400],
        f"CONNECT {good}@{bad} HTTP/1.1\r\nHost: {good}\r\n\r\n": [400],
        f"CONNECT {bad} HTTP/1.1\r\nHost: {good}\r\n\r\n": [403],
        f"CONNECT {bad} HTTP/1.1\r\n\r\n": [403],
        f"CONNECT {good} HTTP/1.0\r\n\r\nGET /page HTTP/1.0\r\n\r\n": [200, 200],
        f"POST http://{bad}/ HTTP/1.1\r\nHost: {good}\r\nContent-Length: 30000\r\n\r\n{'x' * 30000}": [403],
        f"GET http://{good}/page HTTP/1.0\r\n\r\n": [200],
        f"GET /page HTTP/1.1\r\nHost: {good}\r\n\r\n": [400],
        "nonsense\r\n\r\n": [400],
    }
    upgrade = f"GET http://{good}/socket HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nthere"
    with Session(root) as session:
        answers, _ = run_script(session, f"print(json.dumps([talk(PROXY, one) for one in {[*requests, upgrade]!r}]))")
        statuses = [[int(part[:3]) for part in answer.split("HTTP/1.1 ")[1:]] for answer in answers]
        assert statuses == [*requests.values(), [101]] and answers[-1].endswith("hello there")
        assert site.seen[0] == ("GET", "/page", {"Host": good, "X-Mine": "1"}) and other.seen == []

        (root / "large").write_bytes(os.urandom(1 << 24))
        curl = f"curl -s --noproxy '' http://{good}"
        commands = [f"{curl}/ -H 'Expect: 100-continue' --data-binary @large | cmp - large", f"{curl}/cut"]
        assert value(session, f"[sh(command).exit_code for command in {commands!r}]") == [0, 18]


def test_the_proxy_checks_the_certificate_for_a_client_that_leaves_tls_to_it(
    root, serve, site, tls, tmp_path, monkeypatch
):
    secure = serve(Site, tls, directory=site.directory)
    monkeypatch.setattr(dialing, "_tls", lambda: ssl.create_default_context(cafile=tmp_path / "ca.pem"))
    configure(f"localhost:{secure.port}")
    requests = [f"GET https://{host}:{secure.port}/page HTTP/1.0\r\n\r\n" for host in ("127.0.0.1", "localhost")]
    with Session(root) as session:
        (named, other), _ = run_script(session, f"print(json.dumps([talk(PROXY, one) for one in {requests!r}]))")
    assert named.endswith("hello") and "502 Bad Gateway" in other and "certificate" in other


def test_a_server_inside_is_on_the_hosts_loopback_until_it_ends(root, site):
    configure()
    ports = {host: free_port() for host in ("0.0.0.0", "127.0.0.1", "::1")}
    server = script(ECHO_SERVER, *(word for pair in ports.items() for word in pair), "127.0.0.1", site.port)
    with Session(root) as session:
        result = session.run(f"sh.start({server!r}, name='server').wait('ready'); None")
        assert all(echoes((host, port)) for port in ports.values() for host in ("127.0.0.1", "::1"))
        ours = {one.laddr for one in psutil.Process().net_connections() if one.status == "LISTEN"}
        assert {address.ip for address in ours if address.port in ports.values()} == {"127.0.0.1", "::1"}
        assert f"cannot open the sandbox's server on localhost:{site.port}" in result.text

        # Commands reach it directly, or through the proxy if they insist, and that is no way out.
        connect = f"CONNECT localhost:{site.port} HTTP/1.0\r\n\r\nb"
        answers, result = run_script(
            session, f"print(json.dumps([talk(('127.0.0.1', {site.port}), 'a'), talk(PROXY, {connect!r})[-1]]))"
        )
        assert answers == ["a", "b"] and site.seen == [] and rows(session, result.turn) == []
        assert "cannot open" not in result.text

        value(session, "sh.job('server').stop()")
        assert not any(map(is_listening, ports.values()))
        eventually(lambda: "cortex-ports" not in [thread.name for thread in threading.enumerate()])

        # One that a job opens between turns.
        late = f"until [ -e go ]; do sleep 0.02; done; exec {sys.executable} echo.py 127.0.0.1 {ports['::1']}"
        (root / "echo.py").write_text(ECHO_SERVER)
        value(session, f"sh.start({late!r}); None")
        (root / "go").touch()
        eventually(lambda: is_listening(ports["::1"]))
    assert not is_listening(ports["::1"])


def test_a_listed_local_port_takes_raw_connections_while_it_is_listed(root, serve):
    database, other, unused = serve(Echo), serve(Echo), free_port()
    configure(f"localhost:{database.port}", f"127.0.0.1:{unused}")
    with Session(root) as session:
        answers, result = run_script(
            session,
            f"socket.create_server(('127.0.0.1', {unused})).close()\n"
            f"print(json.dumps([*(talk((host, {database.port}), 'hi') for host in ('localhost', '::1')), "
            f"socket.socket().connect_ex(('127.0.0.1', {other.port})) != 0]))",
        )
        assert answers == ["hi", "hi", True] and other.seen == []
        passed, refused = (f"localhost:{database.port}", "pass", ""), (f"127.0.0.1:{other.port}", "deny", "refused")
        assert sorted(rows(session, result.turn)) == [refused, passed, passed]

        hold = f"exec 3<>/dev/tcp/127.0.0.1/{database.port}; echo open >&3; cat <&3; echo closed"
        value(session, f"sh.start({hold!r}, name='client').wait('open'); None")
        configure(f"localhost:{unused}")
        again = f"sh('echo >/dev/tcp/127.0.0.1/{database.port}').ok"
        assert value(session, f"sh.job('client').wait('closed'); {again}") is False

        configure("localhost")
        assert run_script(session, f"print(json.dumps(talk(('127.0.0.1', {other.port}), 'hi')))")[0] == "hi"


def test_a_job_is_judged_between_turns(root, site):
    configure(f"localhost:{site.port}")
    job = f"until [ -e go ]; do sleep 0.02; done; curl -s localhost:{site.port}/page other.test; sleep 100"
    with Session(root) as session:
        turn = session.run(f"sh.start({job!r}); None").turn
        (root / "go").touch()
        expected = [("other.test:80", "deny", "refused"), (f"localhost:{site.port}", "pass", "")]
        eventually(lambda: sorted(rows(session, turn), reverse=True) == expected)
        assert 'shell.allow_hosts = ["other.test"]' in session.run("1").text


def test_project_rules_see_connections(root, site, monkeypatch):
    rule = """
def on_tool_call(ctx):
    if ctx.tool == "Connect" and (action := ctx.raw["tool_input"]["host"].split(".")[0]) in ("deny", "ask"):
        return {"action": action, "reason": f"Not port {ctx.raw['tool_input']['port']}."}
"""
    make_files(root, {".reflex/hosts.py": rule})
    monkeypatch.setenv("http_proxy", f"http://me:{PASSWORD.replace('@', '%40')}@127.0.0.1:{site.port}")
    configure("*.test")
    asked = []
    with Session(root, approve=lambda request: asked.append(request) or len(asked) == 1) as session:
        result = session.run("[sh(f'curl -fs {name}.test/page').stdout for name in ('a', 'deny', 'ask', 'ask')]")
        assert result.value == ["hello", "", "hello", ""] and len(site.seen) == 2
        assert [(request.kind, request.description[:22]) for request in asked] == [
            ("connect", "connect to ask.test:80")
        ] * 2
        assert "A connection to deny.test:80 was refused by hosts: Not port 80." in result.text
        assert result.text.count("refused by the user") == 1
        outcomes = [("pass", ""), ("deny", "refused"), ("ask", "approved"), ("ask", "refused")]
        assert [row[1:] for row in rows(session, result.turn)] == outcomes


def test_a_flood_leaves_few_notes_and_rows_and_a_name_shows_no_secret(root, monkeypatch):
    monkeypatch.setattr(connections, "_MAX_ROWS", {"made": 0, "refused": 10})
    monkeypatch.setattr(connections, "_MAX_COUNTING_ROWS", 2)
    monkeypatch.setenv("SERVICE_TOKEN", "MixedCase-Value-12345")
    configure()
    hosts = ["MixedCase-Value-12345.test", *(f"h{number}.test" for number in range(99))]
    with Session(root) as session:
        _, result = run_script(
            session, f"for host in {hosts!r}: talk(PROXY, f'CONNECT {{host}}:443 HTTP/1.0\\r\\n\\r\\n')\nprint(0)"
        )
        targets = [row[0] for row in rows(session, result.turn)]
    assert len(targets) == 13 and "other hosts (88 more)" in targets
    assert result.text.count("was refused") == 5 and "More connections were refused" in result.text
    assert "mixedcase" not in f"{result.text} {targets}".lower()


def test_closing_a_session_ends_stuck_connections_and_leaves_nothing_open(root):
    def held():
        names = {thread.name for thread in threading.enumerate()}
        unix = {line.split()[6] for line in Path("/proc/net/unix").read_text().splitlines()}
        sockets = set()
        for path in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                sockets |= {str(path.stat().st_ino)} if path.is_socket() else set()
        return names & {"cortex-accept", "cortex-ports", "cortex-connection"} | sockets - unix

    with socket.create_server(("127.0.0.1", 0)) as silent:  # it never accepts or reads
        target = f"localhost:{silent.getsockname()[1]}"
        configure(target)
        starts = [
            "",
            "GET http://",
            "\5",
            f"CONNECT {target} HTTP/1.0\r\n\r\n",
            f"GET http://{target}/ HTTP/1.0\r\n\r\n",
        ]
        client = f"""{PRELUDE}
peers = [socket.create_connection(PROXY) for _ in range(5)]
for peer, start in zip(peers, {starts!r}):
    peer.sendall(start.encode())
peers[3].recv(100)
print("ready", flush=True)
while True:
    peers[3].sendall(bytes(1 << 20))
"""
        before = held()
        with Session(root) as session:
            value(session, f"sh.start({script(client)!r}).wait('ready'); None")
            assert "cortex-connection" in held()
        eventually(lambda: held() <= before)


def test_the_proxy_comes_back_after_the_supervisor_is_killed(root, site):
    configure(f"localhost:{site.port}")
    code = f"sh(\"curl -s localhost:{site.port}/page; curl -s --noproxy '' localhost:{site.port}/page\").stdout"
    with Session(root) as session:
        assert value(session, code) == "hellohello"
        supervisor = session._runner.services.supervisor._process.process
        supervisor.kill()
        supervisor.wait()
        assert value(session, code) == "hellohello"


def test_history_opens_where_the_strict_level_cannot_hold(root):
    configure(more='sandbox = "strict"\nconfinement = "off"')
    with pytest.raises(CortexError, match="cannot be enforced"):
        Session(root)
    with open_history(str(root)) as (history, _):
        assert history


def test_the_standard_level_loads_none_of_it(root):
    source = (
        "import sys, cortex\nwith cortex.Session('.') as session:\n"
        "    print(session.run('sh(\"echo $http_proxy\").stdout.strip()').value or 'none',"
        " [name for name in sys.modules if name.startswith(('h11', 'cortex.effects.network'))])"
    )
    assert subprocess.check_output(script(source), cwd=root, text=True) == "none []\n"
