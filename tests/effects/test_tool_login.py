"""Logins to MCP servers: `cortex tools login`, refresh, logout, and tokens that no program sees."""

import json
import os
import queue
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner
from mcp.server.auth.provider import RefreshToken
from mcp.shared.auth import OAuthClientInformationFull

from cortex import CortexError, Session
from cortex.cli.tools import tools
from cortex.config.logins import LoginFile
from cortex.config.settings import OAuth, Server
from cortex.effects.tools.login import log_in
from oauth_server import oauth_server
from support import free_port, value

CAUGHT = "try:\n    tools.tracker.whoami({})\nexcept Exception as error:\n    return str(error)"


@pytest.fixture
def provider(request, monkeypatch):
    with oauth_server(getattr(request, "param", "mcp")) as made:
        monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"tracker": {"url": made.url}}))
        yield made


def run(root, *arguments):
    return CliRunner().invoke(tools, ["-C", str(root), *arguments], catch_exceptions=False).output


def log_in_by_pasting(url, **oauth):
    """As with a browser on another machine: the address at which it ends is pasted, after a wrong one."""
    lines, told = queue.SimpleQueue(), []

    def tell(text):
        told.append(text)
        if address := re.search(r"\n(http\S+)", text):
            lines.put("http://127.0.0.1/callback?code=x&state=another")
            lines.put(httpx2.get(address[1], trust_env=False).headers["location"])

    try:
        server = Server(url=url, oauth=OAuth(**oauth))
        log_in("tracker", server, open_browser=False, pasted=iter(lines.get, None), tell=tell)
    finally:
        lines.put(None)
    return "\n".join(told)


def test_a_login_in_the_browser_reaches_an_open_session_and_no_token_is_shown(root, home, provider, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n")
    browser.chmod(0o755)
    with Session(root) as session:
        assert "HTTP 401" in (refusal := value(session, CAUGHT.format("")))
        assert "`cortex tools login tracker`" in refusal and "needs login" in run(root, "list")
        assert session.run("sh('cortex tools login tracker')").status == "denied"

        command = [sys.executable, "-m", "cortex", "tools", "login", "tracker"]
        env = os.environ | {"BROWSER": str(browser), "no_proxy": "*"}
        done = subprocess.run(command, cwd=root, env=env, input="", capture_output=True, text=True, timeout=60)
        assert done.stdout.endswith("Logged in to tracker.\n"), done.stderr

        # Reversed, a token would get past the masking of output. So these show what the program itself was given.
        seen = [value(session, "tools.tracker.whoami()[::-1]"), value(session, CAUGHT.format("True") + "[::-1]")]
        assert seen[0][::-1].startswith("you are ") and "no ticket for " in seen[1][::-1]
        path = LoginFile(provider.url).path
        for code in ("read({!r})", "open({!r}).read()", "sh(['cat', {!r}]).stdout", "sh('cat $(echo {})').stdout"):
            result = session.run(code.format(path) + "[::-1]")
            seen.append(result.text)
        seen.append(value(session, "(sh('env').stdout + str(os.environ))[::-1]"))
    assert not any(token in text[::-1] for token in provider.issued for text in seen)
    assert os.stat(path).st_mode & 0o077 == 0 and "tracker: ready" in run(root, "list")
    files = [file for file in home.rglob("*") if file.is_file() and provider.issued[0].encode() in file.read_bytes()]
    assert files == [Path(path)] and provider.issued[0] not in done.stdout + done.stderr


@pytest.mark.parametrize("provider", ["mcp", "sse"], indirect=True)
def test_a_login_is_refreshed_until_it_is_revoked(root, provider):
    assert "That is not the answer to this login" in log_in_by_pasting(provider.url)
    with Session(root) as session:
        for refreshes in range(3):
            assert value(session, "tools.tracker.whoami()").startswith("you are ")
            assert len(provider.issued) == 2 + 2 * refreshes
            provider.access.clear()
        # Concurrent calls must not each spend the refresh token.
        pool = "from concurrent.futures import ThreadPoolExecutor\nthreads = ThreadPoolExecutor(4)\n"
        assert value(session, pool + "len(list(threads.map(tools.tracker.whoami, [False] * 4)))") == 4

        provider.access.clear()
        provider.refresh.clear()
        assert "`cortex tools login tracker`" in value(session, CAUGHT.format(""))
        log_in_by_pasting(provider.url)
        assert value(session, "tools.tracker.whoami()").startswith("you are ")

        assert run(root, "logout", "tracker") == "Logged out of tracker.\n" and not provider.refresh
        assert "needs a login" in value(session, CAUGHT.format(""))
    assert run(root, "logout", "tracker") == "There is no login to tracker.\n"


def test_a_failed_login_keeps_the_old_one_and_a_damaged_one_is_replaced(root, provider):
    log_in_by_pasting(provider.url)
    stored = Path(LoginFile(provider.url).path)
    provider.denies = True
    with pytest.raises(CortexError, match="access was denied"):
        log_in_by_pasting(provider.url)
    assert "tracker: ready" in run(root, "list")

    provider.denies = False
    stored.write_text(newer := json.dumps(json.loads(stored.read_text()) | {"format": 99}))
    with pytest.raises(CortexError, match="newer"):
        log_in_by_pasting(provider.url)
    assert stored.read_text() == newer and "newer" in run(root, "list")

    stored.write_text(newer[:40])
    assert "needs login" in run(root, "list")
    assert "is damaged, and is replaced" in log_in_by_pasting(provider.url)
    assert "tracker: ready" in run(root, "list")


def test_a_server_without_registration_takes_the_users_own_client(root, monkeypatch):
    port = free_port()
    with oauth_server(registers=False) as provider:
        monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"tracker": {"url": provider.url}}))
        with pytest.raises(CortexError, match=r"oauth\.clientId"):
            log_in_by_pasting(provider.url)
        provider.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret="hunter2-hunter2",
            redirect_uris=[f"http://localhost:{port}/callback"],
            token_endpoint_auth_method="client_secret_basic",
        )
        log_in_by_pasting(provider.url, clientId="mine", clientSecret="hunter2-hunter2", callbackPort=port)
        provider.access.clear()
        assert "tracker: ready" in run(root, "list") and len(provider.issued) == 4


def test_a_stored_login_of_format_1_still_works(root, provider):
    stored = (Path(__file__).parent.parent / "formats/v2/login.json").read_text()
    (path := Path(LoginFile(provider.url).path)).parent.mkdir(parents=True)
    path.write_text(stored.replace("$ORIGIN", provider.url.removesuffix("/mcp")))
    provider.clients["mine"] = OAuthClientInformationFull(client_id="mine", token_endpoint_auth_method="none")
    provider.refresh["stored-refresh"] = RefreshToken(token="stored-refresh", client_id="mine", scopes=[])
    assert "tracker: ready" in run(root, "list") and "stored-refresh" not in provider.refresh
