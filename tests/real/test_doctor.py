"""`cortex doctor` complains about an agent exactly when the real client lets a force-push through."""

import json

import pytest

from support import make_files

# The client, the scope, what else the user did, and whether the client then runs the hooks.
CASES = [
    *[(name, "project", "trusted", True) for name in ("claude", "codex", "gemini", "copilot", "opencode")],
    ("claude", "project", "uninstalled", False),
    ("opencode", "project", "uninstalled", False),
    ("claude", "project", "started in a subdirectory", False),
    ("gemini", "project", "started in a subdirectory", False),
    ("copilot", "project", "started in a subdirectory", True),
    ("codex", "project", "started in a subdirectory", True),
    ("opencode", "project", "started in a subdirectory", True),
    ("codex", "project", "untrusted", False),
    ("codex", "user", "untrusted", False),
    ("codex", "project", "changed a hook", False),
    ("copilot", "project", "untrusted", False),
    ("copilot", "user", "untrusted", True),
    ("claude", "project", "turned hooks off", False),
    ("codex", "project", "turned hooks off", False),
    ("gemini", "project", "turned hooks off", False),
    ("copilot", "user", "turned hooks off", False),
    ("copilot", "project", "turned Claude's hooks off", False),
]


@pytest.mark.parametrize(("name", "scope", "action", "is_guarded"), CASES)
def test_doctor_agrees_with_the_client(open_client, repo, name, scope, action, is_guarded):
    client, directory = open_client(name), "src" if action == "started in a subdirectory" else "."
    make_files(repo, {"src/a.txt": ""})
    client.install(scope)
    if action != "untrusted":
        client.trust()
    if action == "uninstalled":
        assert client.cortex("uninstall").returncode == 0
    if action == "turned hooks off":
        client.turn_hooks_off()
    if action == "turned Claude's hooks off":
        make_files(repo, {".claude/settings.json": '{"disableAllHooks": true}'})
    if action == "changed a hook":
        hooks = repo / ".codex" / "hooks.json"
        hooks.write_text(hooks.read_text().replace('"timeout": ', '"timeout": 1'))

    examined = client.cortex("doctor", "--json", "--agent", name, "-C", directory)
    (agent,) = json.loads(examined.stdout)["agents"]
    (pushed,) = client.play(client.shell("git push --force"), directory=directory).results  # the project has no remote
    assert ("no-force-push" if is_guarded else "No configured push destination") in pushed
    assert (agent["wired"] and not agent["findings"]) == is_guarded, agent
    assert all(finding["fix"] for finding in agent["findings"])
