import os

import pytest

from cortex.agents import repository
from cortex.web.state import key_of
from web_server import serving


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    """A start takes seconds, so most tests share one server and use agents of their own."""
    home, root = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("CORTEX_", "REFLEX", "XDG_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("CORTEX_HOME", str(home / "cortex"))
        with serving(root, "--hook-rate", "20", "--hook-kb", "8", "--hook-host", "tunnel.example") as server:
            patch.undo()
            server.data = home / "cortex"
            yield server


@pytest.fixture
def server(shared_server, home, monkeypatch):
    monkeypatch.setenv("CORTEX_HOME", str(shared_server.data))
    yield shared_server
    for id in repository.ids():
        shared_server.user.delete(f"/api/agents/{id}")


@pytest.fixture
def ask(server, repo):
    """Requests about a fresh project, which the server knows as a saved agent's directory."""
    server.save("resident", cwd=str(repo))
    return lambda path, method="GET", **query: server.user.request(
        method, path, params={"project": key_of(str(repo)), **query}
    )
