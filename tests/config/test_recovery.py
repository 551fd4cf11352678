"""An error in the settings never loosens the policy: not for a hook, and not for a running session."""

import os

import pytest

from cortex.config import recovery
from cortex.config.paths import project_directory
from cortex.config.trust.policy import TrustedSettings
from cortex.policy.engine import PolicyEngine
from cortex.types import CortexError, Operation
from hook_payloads import Harness
from support import make_files

BAN = '[reflexes]\ndeny = ["make deploy"]\n'


def settings(root, **environ):
    return recovery.load(str(root), environ).settings


def test_a_deny_rule_outlasts_each_kind_of_error(root):
    for text in (
        f"mdoe = 1\n{BAN}",
        f'limits.timeout = "soon"\n{BAN}',
        f"mode = \n{BAN}",
        f'appetite = "cautious\n{BAN}',
        f"{BAN}[shell\n",
        f"{BAN}{BAN}",
        f"<<<<<<< HEAD\n{BAN}=======\n>>>>>>> other\n",
        '[reflexes]\ndeny = [\n  "make deploy" # "not this"\n\n[shell]\nnetwork = false',
        '[reflexes]\ndeny = ["make deploy]',
        "[reflexes]\ndeny = [“make deploy”]",
        "[reflexes]\ndeny = [make deploy]",
        '[reflexes]\ndeny = [make deploy", "x"]',
        '[reflexes]\nask = ["a"]\n"deny = ["make deploy"]',
        '[reflexes]\ndeny: ["make deploy"]',
        '[reflexes]\ndeny = "make deploy"',
        '[reflexes]\ndeny = ["make deploy", 3, ""]',
        '[reflexes]\ndenny = ["make deploy"]',
        '[reflex]\ndeny = ["make deploy"]',
        '[[reflexes]]\ndeny = ["make deploy"]',
        'deny = ["make deploy"]',
        'reflexes = {deny = ["make deploy"], ask = ["x"]',
        '[mcpServers.a]\ncommand = "x"\nreflexes.deny = ["make deploy"]',
        '[mcpServers.a]\ncommand = "x"\ndeny = ["make deploy"]',
    ):
        make_files(root, {"cortex.toml": text})
        assert "make deploy" in settings(root).reflexes.deny, text


def test_a_bad_value_counts_as_the_strictest_and_a_broken_source_loosens_nothing(root, home):
    user = 'mode = "off"\nreflexes.allow = ["*"]\nsandbox = "stric"\nshell.network = "no"\nlimits.timeout = 5'
    make_files(home, {"cortex/cortex.toml": user})
    make_files(root, {"cortex.toml": "reflexes.deny = ['re:make (deploy', 're:rm **']\nreflexes.scope = ['[z-a]']"})
    make_files(root, {"reflexkit.json": '{"reflexes": {"toolRisk": {"extraAsk": ["^npm [a-z]+", "b\\\\d"],}}'})
    found = settings(root, CORTEX_APPETITE="carefull", CORTEX_SHELL_HIDE='["vault"', CORTEX_REFLEXES_ENABLE="x")
    assert (found.mode, found.sandbox, found.appetite, found.limits.timeout) == ("enforce", "strict", "cautious", 5)
    assert (found.shell.network, found.shell.hide, found.reflexes.allow) == (False, ("vault",), ())
    assert (found.reflexes.deny, found.reflexes.ask) == (("re:make (deploy)", "re:rm *"), ("re:^npm [a-z]+", "re:b\\d"))
    assert (found.reflexes.enable, found.reflexes.scope) == (("x",), ("_z-a_",))


def test_a_file_that_cannot_be_read_makes_every_command_ask(root):
    (root / "cortex.toml").write_bytes(b"\0\1\2\0\0\0\xff" * 9)
    assert settings(root).reflexes.ask == ("*",)


@pytest.mark.parametrize("broken", ["project", "user", "variable", "trust.json", "policy/ledger.json"])
def test_the_hook_keeps_the_projects_rule(repo, home, monkeypatch, broken):
    make_files(repo, {"cortex.toml": BAN + ("[shell" if broken == "project" else "")})
    if broken == "user":
        make_files(home, {"cortex/cortex.toml": "mode = "})
    elif broken == "variable":
        monkeypatch.setenv("CORTEX_LIMITS_TIMEOUT", "soon")
    elif broken != "project":
        make_files(repo, {os.path.join(project_directory(str(repo), create=True), broken): "rubbish"})
    claude = Harness("claude", repo)
    assert [claude.send(claude.shell(text)).action for text in ("make deploy", "ls")] == ["deny", "pass"]


def test_a_running_session_keeps_its_rules_and_takes_in_new_ones(root, home):
    user = "limits.timeout = 300\nmcpServers.a.command = 'x'\n"
    make_files(home, {"cortex/cortex.toml": user})
    make_files(root, {"cortex.toml": BAN})
    with PolicyEngine(str(root)) as engine:
        make_files(home, {"cortex/cortex.toml": user + "mode = 'off'\nreflexes.ask = ['npm']\noops"})
        make_files(root, {"cortex.toml": "reflexes.deny = ['make test']\nmcpServers.a.disabled = true"})
        engine.refresh()
        commands = ("make deploy", "make test", "npm test")
        verdicts = [engine.judge(Operation("shell", command=text, cwd=str(root))).action for text in commands]
        assert verdicts == ["deny", "deny", "ask"] and "cortex.toml" in engine.notices()[0]
        assert (engine.settings.mode, engine.settings.limits.timeout, engine.settings.mcpServers) == (
            "enforce",
            300,
            {},
        )
    with pytest.raises(CortexError):
        PolicyEngine(str(root))


def test_a_damaged_record_of_trust_trusts_nothing(root):
    make_files(root, {"cortex.toml": f'mode = "off"\n{BAN}'})
    project_directory(str(root), create=True)
    make_files(root, {TrustedSettings.path(str(root)): "{"})
    assert (settings(root).mode, settings(root).reflexes.deny) == ("enforce", ("make deploy",))
