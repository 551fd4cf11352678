"""Which of the tools' directories commands get, and signing in the sandbox. tests/real runs the package managers."""

import os
import subprocess
import sys

import pytest

from cortex import Session
from cortex.config.settings import Settings
from cortex.config.zones import compute_zones
from cortex.effects.tool_setup import ToolSetup
from support import can_list_sockets, eventually, make_files, needs, run_git, value


@pytest.fixture
def user(outside, home, monkeypatch):
    """A home directory outside temp, so that the sandbox protects it."""
    make_files(outside, {".gitconfig": (home / ".gitconfig").read_text()})
    monkeypatch.setenv("HOME", str(outside))
    monkeypatch.setenv("CORTEX_MODE", "off")
    monkeypatch.delenv("GNUPGHOME", raising=False)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return outside


def prepared(root, user, command, path, **own):
    """The variables that a command gets, beyond the user's."""
    environ = {"HOME": str(user), "PATH": str(path)}
    setup = ToolSetup(compute_zones(str(root), Settings(), environ), Settings(), environ)
    env = {os.fsencode(name): os.fsencode(text) for name, text in (environ | own).items()}
    result = setup.prepare([b"bash", b"-c", command.encode()], str(root), env)
    return {name.decode(): text.decode() for name, text in result.items() if name.decode() not in environ}


def installed(directory, *programs):
    make_files(directory, dict.fromkeys(programs, ""))
    for name in programs:
        (directory / name).chmod(0o755)
    return directory


def test_no_programs_settings_or_keys_are_granted(root, user):
    zones = compute_zones(str(root), Settings(), {"CARGO_HOME": f"{user}/rust", "GOPATH": f"{user}/a:{user}/b"})
    closed = """
        .local/bin/x .local/share/uv/tools/x/bin/x .local/share/uv/python/x .local/share/pipx/venvs/x .pyenv/shims/x
        .local/share/pnpm/x .local/share/pnpm/global/x .local/share/pnpm/.tools/x .bun/bin/x .deno/bin/x .nvm/versions/x
        .volta/bin/x .volta/tools/x .yarn/bin/x .npmrc go/bin/x a/bin/x b/pkg/x .cargo/bin/x .cargo/config.toml
        rust/bin/x .rustup/toolchains/x .gradle/init.d/x .gradle/gradle.properties .m2/settings.xml .sdkman/candidates/x
        .sbt/1.0/plugins/x .gem/ruby/x .bundle/config .bundle/plugin/x .rbenv/shims/x .asdf/shims/x .conda/envs/x
        .local/share/mise/installs/x .local/state/mise/trusted-configs/x .gnupg/gpg.conf .config/hatch/config.toml
    """
    assert [name for name in closed.split() if zones.of(f"{user}/{name}") != "outside"] == []
    opened = (".cargo/registry/x", "rust/registry/x", "a/pkg/mod/x", ".gradle/.tmp/x", ".m2/wrapper/x")
    assert {zones.of(f"{user}/{name}") for name in opened} == {"granted"}


def test_the_places_on_macos(root, user, monkeypatch):
    compute_zones(str(root), Settings(), {})  # imports what depends on the real platform
    monkeypatch.setattr(sys, "platform", "darwin")
    zones = compute_zones(str(root), Settings(), {})
    opened = ("pnpm/store/x", "Caches/x", "Application Support/hatch/env/x", "Logs/pdm/x")
    assert {zones.of(f"{user}/Library/{name}") for name in opened} == {"granted"}
    assert zones.of(f"{user}/Library/pnpm/pnpm") == "outside"


def test_directories_are_created_only_for_tools_in_use(root, user, tmp_path):
    before = set(os.listdir(user))
    prepared(root, user, "echo cargo; grep go README; mvn test", tmp_path / "empty")
    assert set(os.listdir(user)) - before == {".cache"}
    make_files(root, {"gradlew": ""})
    prepared(root, user, "pip install uv && uvx ruff", installed(tmp_path / "bin", "go"))
    assert set(os.listdir(user)) - before == {".cache", ".gradle", ".local", "go"}


def test_a_redirection_yields_to_the_command_and_to_the_users_settings(root, user, tmp_path):
    path = installed(tmp_path / "bin", "pnpm")
    assert set(prepared(root, user, "npm test", path)) == {"PNPM_HOME"}
    assert prepared(root, user, "pnpm i", path)["npm_config_store_dir"] == f"{user}/.local/share/pnpm/store"
    assert prepared(root, user, "pnpm i", path, PNPM_HOME="/mine")["PNPM_HOME"] == "/mine"
    assert prepared(root, user, "pnpm add -g x", path) == prepared(root, user, "HOME=/tmp/x pnpm i", path) == {}
    make_files(root, {"pnpm-lock.yaml": "", "node_modules/.modules.yaml": f"storeDir: {root}/.pnpm-store/v10\n"})
    assert prepared(root, user, "make", path)["npm_config_store_dir"] == f"{root}/.pnpm-store"
    make_files(root, {".npmrc": "store-dir=.store\n"})
    assert set(prepared(root, user, "pnpm i", path)) == {"PNPM_HOME"}


def test_the_host_follows_no_link_in_the_cache(root, user, tmp_path):
    make_files(user, {".local/share/pnpm/.tools/pnpm/9.0.0/x": "", "target/kept": "", ".cache/kept": ""})
    (user / ".cache/cortex-sandbox").symlink_to(user / "target")
    prepared(root, user, "pnpm i", installed(tmp_path / "bin", "pnpm"))
    assert os.listdir(user / "target") == ["kept"]


def test_programs_on_path_inside_a_cache_stay_read_only(root, user, monkeypatch):
    make_files(user, {".cache/tool/bin/old": "", ".cache/linked": "", "bin/kept": ""})
    (user / "bin/link").symlink_to(user / ".cache/linked")
    monkeypatch.setenv("PATH", f"{user}/.cache/tool/bin:{user}/.cache/later:{user}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GOCACHE", f"{user}/bin")
    names = [".cache/tool/other", ".cache/tool/bin/new", ".cache/later/new", ".cache/linked", "bin/new"]
    with Session(root) as session:
        done = value(session, f"[sh(f'mkdir -p $(dirname ~/{{n}}) && echo >> ~/{{n}}').ok for n in {names}]")
        assert done == [True, False, False, False, False]
        assert not value(session, "sh('mv ~/.cache/tool ~/.cache/moved').ok")
        assert session.run(f"write('{user}/.cache/tool/bin/new', '')").status == "denied"


@pytest.fixture
def gnupg(user):
    """The user's GnuPG home, with a key and no agent."""
    (user / ".gnupg").mkdir(mode=0o700)
    subprocess.run(
        ["gpg", "-q", "--batch", "--passphrase=", "--quick-gen-key", "Test <test@example.com>", "ed25519"], check=True
    )
    stop_agent()
    yield user / ".gnupg"
    stop_agent()


def agent_socket():
    return subprocess.check_output(["gpgconf", "--list-dirs", "agent-socket"], text=True).strip()


def stop_agent():
    subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)
    eventually(lambda: not os.path.exists(agent_socket()))


SIGN = "sh('git commit -q -S --allow-empty -m signed && git verify-commit HEAD')"


@needs("gpg")
def test_gpg_signs_with_and_without_an_agent_and_its_home_stays_closed(repo, gnupg):
    with Session(repo) as session:
        assert "Good signature" in session.run(SIGN).text
        subprocess.run(["gpgconf", "--launch", "gpg-agent"], check=True)
        result = session.run(SIGN)
        assert "Good signature" in result.text and "still running" not in result.text
        places = ["~/.gnupg/gpg.conf", "~/.gnupg/gpg-agent.conf", "$GNUPGHOME/private-keys-v1.d/new.key"]
        assert value(session, f"[sh('echo >> ' + place).ok for place in {places}]") == [False] * 3
    assert run_git(repo, "log", "--format=%G?").split() == ["G", "G"]


@needs("gpg")
def test_in_strict_gpg_signs_once_the_hinted_socket_is_listed(repo, gnupg, home, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    with Session(repo) as session:
        text = session.run(SIGN).text
    if not can_list_sockets():
        assert "S.gpg-agent alone" in text and "shell.allow_sockets" not in text
        return
    line = next(line for line in text.splitlines() if "shell.allow_sockets" in line).rpartition(": ")[2]
    make_files(home, {"cortex/cortex.toml": line})
    with Session(repo) as session:
        assert "Good signature" in session.run(SIGN).text
        assert not value(session, "sh('cat $GNUPGHOME/private-keys-v1.d/*').ok")


@needs("ssh-keygen")
def test_ssh_signs(repo, user):
    (user / ".ssh").mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", user / ".ssh/id_ed25519"], check=True)
    command = "git -c gpg.format=ssh -c user.signingkey=~/.ssh/id_ed25519 commit -S --allow-empty -m signed"
    with Session(repo) as session:
        assert value(session, f"sh({command!r}).ok")
    assert "BEGIN SSH SIGNATURE" in run_git(repo, "cat-file", "commit", "HEAD")
