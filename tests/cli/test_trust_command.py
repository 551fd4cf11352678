import pytest

from cortex.config import loading
from cortex.policy.engine import PolicyEngine
from entry_points import at_terminal
from support import cortex, make_files


@pytest.fixture(autouse=True)
def loosened(root):
    make_files(root, {"cortex.toml": 'mode = "observe"\nreflexes.allow = ["a\\u009b2J"]'})


def mode(root):
    return loading.load(str(root), {}).settings.mode


def test_yes_shows_what_it_trusts(root):
    done = cortex(root, "trust", "--yes")
    assert (done.returncode, mode(root)) == (0, "observe")
    assert 'cortex.toml: mode = "observe"' in done.stdout
    assert r'reflexes.allow = ["a\x9b2J"]' in done.stdout
    assert cortex(root, "trust").stdout == "Nothing is waiting for trust.\n"


def test_without_a_terminal_nothing_is_trusted(root):
    done = cortex(root, "trust", stdin="y\n")
    assert (done.returncode, mode(root)) == (2, "enforce")
    assert "--yes" in done.stderr


@pytest.mark.parametrize(("keys", "code", "expected"), [("y\n", 0, "observe"), ("\n", 1, "enforce")])
def test_a_terminal_is_asked(root, keys, code, expected):
    with at_terminal(root, "trust") as terminal:
        terminal.expect("[y/N] ")
        terminal.type(keys)
        assert (terminal.finish(), mode(root)) == (code, expected)


SERVERS = """
[mcpServers.local]
command = "npx"
args = ["srv", "--api-key", "hiddenone", "--token=hiddentwo", "postgres://u:hiddenthree@db/x", "--key-file", "a.txt"]
env = {API_KEY = "hiddenfour", PORT = "3000", NODE_OPTIONS = "--require x.js", GH_TOKEN = "${GH_TOKEN}"}
[mcpServers.remote]
url = "https://example.com/mcp?api_key=hiddenfive&team=shop"
headers = {Authorization = "Bearer hiddensix", X-Api-Key = "hiddenseven"}
"""


@pytest.mark.parametrize("during_a_command", [False, True])
def test_a_servers_secrets_are_masked_and_the_rest_is_shown(root, during_a_command):
    with PolicyEngine(str(root)) as engine:
        if during_a_command:
            engine.before_command()
        make_files(root, {"cortex.toml": SERVERS})
        engine.refresh()
    shown = cortex(root, "trust", "--yes").stdout
    assert ("cortex.toml (changed)" in shown) == during_a_command
    assert "hidden" not in shown
    assert all(text in shown for text in ("a.txt", "3000", "--require x.js", "${GH_TOKEN}", "team=shop"))
    assert loading.load(str(root), {}).settings.mcpServers["local"].env["API_KEY"] == "hiddenfour"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_waiting_change_is_shown_in_any_encoding_that_settings_are_read_in(root, encoding):
    with PolicyEngine(str(root)) as engine:
        engine.before_command()
        (root / "cortex.toml").write_bytes('# a comment\nappetite = "bold"\n'.encode(encoding))
        engine.refresh()
    assert '| +appetite = "bold"' in cortex(root, "trust", "--yes").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_waiting_rule_is_shown_without_its_byte_order_mark_and_carriage_returns(root, encoding):
    with PolicyEngine(str(root)) as engine:
        engine.before_command()
        make_files(root, {".reflex/_words.py": "A = 1\r\n# Wörter für die Prüfung\r\n".encode(encoding)})
    assert "(new)\n  | A = 1\n  | # Wörter für die Prüfung\n" in cortex(root, "trust", "--yes").stdout
