import psutil
import pytest

from real.browser import browser, page, server  # noqa: F401
from real.clients import BIN, CLIENTS


@pytest.fixture(scope="session", autouse=True)
def offline():
    """These tests fail rather than skip, and no client starts where it could reach a network."""
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], f"run these tests with `make test-real`, which leaves only loopback; found {up}"
    assert BIN.is_dir(), "run these tests with `make test-real`, which installs the clients"


@pytest.fixture
def open_client(repo, tmp_path):
    def opened(name):
        (home := tmp_path / "home").mkdir()
        return CLIENTS[name](repo, home)

    return opened


@pytest.fixture(params=CLIENTS)
def client(request, open_client):
    return open_client(request.param)
