import pytest

from cortex.agents.engine.engine import Engine


@pytest.fixture
def client():
    """An engine that executes nothing."""
    with Engine() as opened:
        yield opened


@pytest.fixture
def reports():
    return []


@pytest.fixture
def engine(client, reports):
    with client.serve(reports.append):
        yield client
