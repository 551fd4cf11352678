"""A model that loops on a failing test hears from the monitor, through each client."""

import json
import sys

import pytest

from support import make_files

TESTS = "sh t.sh"  # Copilot would ask about a command that names a path outside the project


@pytest.fixture(autouse=True)
def failing(repo):
    make_files(repo, {"t.sh": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p no:cacheprovider"})
    make_files(repo, {"test_a.py": "from a import x\ndef test_x(): assert x < 0\n", "a.py": "x = 1  # 0\n"})


def heard(client, mode, steps):
    make_files(client.home, {".config/cortex/cortex.toml": f'mode = "{mode}"'})
    client.install()
    client.trust()
    model = client.play(*steps)
    assert "1 failed" in model.results[0], model.results[0]
    everything = json.dumps([request.body for request in model.requests])
    return ["You may be in a loop" in everything, "Stop and report the blocker" in everything]


def test_both_messages_reach_the_model_through_hooks(client):
    # Some clients end a chat that sends one call again and again, so each round also changes a comment.
    steps = [client.shell(f"sed -i 's/#.*/# {n}/' a.py && {TESTS}") for n in range(10)]
    assert heard(client, "enforce", steps) == [True, True]


@pytest.mark.parametrize("mode", ["enforce", "observe", "off"])
def test_only_enforce_speaks_and_programs_count_with_native_calls(open_client, mode):
    client = open_client("claude")
    steps = [client.shell(TESTS), client.code_mode(f"print(sh({TESTS!r}))")] * 5
    assert heard(client, mode, steps) == [mode == "enforce"] * 2


def test_an_agent_that_stops_with_red_checks_is_told_once(open_client):
    client = open_client("claude")
    client.install()
    model = client.play(client.code_mode("edit('a.py', '1', '2')"), client.shell(TESTS))
    assert sum("were red when you last ran them" in json.dumps(request.body) for request in model.requests) == 1
