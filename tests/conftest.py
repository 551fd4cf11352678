"""Fixtures for all tests: a scratch home directory, a scratch project, and a session on it."""

import gc
import os
import shutil
import signal
import subprocess
import tempfile
import weakref
from pathlib import Path

import pytest
from hypothesis import settings

from support import run_git

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def ordinary_inheritance():
    """Resets the signals, umask and terminal variables that child processes would inherit from whatever started pytest.

    For example, a background job ignores Ctrl-C, and one under `nohup` ignores a hang-up.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o022)
    for name in ("COLUMNS", "LINES", "FORCE_COLOR", "NO_COLOR", "CLICOLOR_FORCE"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def removable_files(tmp_path_factory):
    """Takes back the files that tests, as root, gave to other users.

    A later run deletes this one's files. In a user namespace it would give up at such a file, and leave gigabytes.
    """
    yield
    if os.geteuid() == 0:
        foreign = ["(", "!", "-user", "0", "-o", "!", "-group", "0", ")"]
        subprocess.run(["find", tmp_path_factory.getbasetemp(), *foreign, "-exec", "chown", "-h", "0:0", "{}", "+"])


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets a home directory and a Cortex home of its own."""
    directory = tmp_path_factory.mktemp("home")
    harnesses = ("CLAUDE", "CODEX_", "GEMINI_CLI", "COPILOT_", "OPENCODE")  # one of them may be running the tests
    for name in list(os.environ):
        if name.startswith((*harnesses, "CORTEX_", "REFLEXKIT_", "XDG_", "GIT_CONFIG", "VIRTUAL_ENV", "CONDA_PREFIX")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("CORTEX_HOME", str(directory / "cortex"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (directory / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
    )
    return directory


@pytest.fixture
def root(tmp_path):
    """An empty project directory."""
    directory = tmp_path / "project"
    directory.mkdir()
    return directory


@pytest.fixture
def repo(root):
    """`root` as a git repository with no commit."""
    run_git(root, "init", "-q")
    return root


@pytest.fixture
def outside():
    """A scratch directory that is neither workspace nor temp, so that the confinement has something to protect."""
    (build := Path(__file__).resolve().parent.parent / "build").mkdir(exist_ok=True)
    temp = [Path(name).resolve() for name in ("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir())]
    bases = (build, Path("/srv"), Path("/mnt"), Path("/run/lock"))  # the checkout may itself lie in temp
    base = next((one for one in bases if os.access(one, os.W_OK) and not any(map(one.is_relative_to, temp))), None)
    if base is None:
        pytest.skip("no writable directory outside temp")
    directory = Path(tempfile.mkdtemp(dir=base)).resolve()
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def session(root):
    """An open `Session` on `root`."""
    from cortex import Session

    with Session(root) as opened:
        yield opened


@pytest.fixture
def no_other_sessions(monkeypatch):
    """For a test that counts the host's processes, descriptors or sessions.

    Sessions that earlier tests left open would share its zygote, and go idle or be collected at any moment.
    """
    from cortex.sandbox import spare_supervisor, zygote
    from cortex.session import idle

    gc.collect()
    for watch in list(idle._open):
        watch.sleep()
    monkeypatch.setattr(idle, "_open", weakref.WeakSet())
    monkeypatch.setattr(zygote, "_zygotes", {})
    monkeypatch.setattr(spare_supervisor, "_expected", set())
    monkeypatch.setattr(spare_supervisor, "_spare", None)
