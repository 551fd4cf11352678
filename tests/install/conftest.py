import os
import shutil
import sys

import pytest


@pytest.fixture(autouse=True)
def no_agents(monkeypatch, tmp_path):
    """A PATH with Cortex and few tools, so that no agent of this machine is found or configured."""
    (tools := tmp_path / "tools").mkdir()
    for name in filter(shutil.which, ("sh", "bash", "git", "node", "sleep")):
        (tools / name).symlink_to(shutil.which(name))
    (own := tmp_path / "bin").mkdir()
    (own / "cortex").symlink_to(os.path.join(os.path.dirname(sys.executable), "cortex"))
    monkeypatch.setenv("PATH", f"{own}{os.pathsep}{tools}")
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "CODEX_", "GEMINI_", "COPILOT_")):
            monkeypatch.delenv(name)


@pytest.fixture
def off_path(tmp_path):
    """Call it to take `cortex` off the PATH."""
    return (tmp_path / "bin" / "cortex").unlink
