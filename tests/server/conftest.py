import os

import pytest
from mcp import Client, StdioServerParameters

from support import CORTEX


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def connect(root):
    """The SDK's own client, on a `cortex mcp` process. Its `mode` is "legacy" for the protocols before 2026-07-28."""

    def connected(*arguments, directory=root, command=CORTEX, **options):
        launch = {"command": command[0], "args": [*command[1:], "mcp", *arguments]}
        return Client(StdioServerParameters(**launch, cwd=directory, env=dict(os.environ)), **options)

    return connected
