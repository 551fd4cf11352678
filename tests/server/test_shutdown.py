"""The ways in which clients end a server. They need the process itself, so these tests speak JSON-RPC by hand."""

import json
import signal
import subprocess

import psutil
import pytest

from entry_points import ASK_SETTINGS, SLEEPER, sleeper
from processes import is_gone
from support import CORTEX, cortex, eventually, make_files


@pytest.fixture
def server(root):
    make_files(root, ASK_SETTINGS)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CORTEX, "mcp"], cwd=root, text=True, **pipes) as process:
        client = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}}
        send(process, "initialize", {"protocolVersion": "2025-06-18", **client}, id=1)
        assert receive(process)["result"]["serverInfo"]["name"] == "cortex"
        send(process, "notifications/initialized", {})
        yield process
        process.kill()


def send(server, method, params, **more):
    print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}), file=server.stdin, flush=True)


def receive(server):
    return json.loads(server.stdout.readline())


def start(server, code):
    send(server, "tools/call", {"name": "code_mode", "arguments": {"code": code}}, id=2)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM], ids=["closed", "SIGINT", "SIGTERM"])
@pytest.mark.parametrize("doing", ["nothing", "a command", "asking"])
def test_the_server_exits_cleanly_and_leaves_no_process(server, root, ending, doing):
    family = []
    if doing == "a command":
        start(server, SLEEPER)
        family.append(sleeper(root))
    elif doing == "asking":
        start(server, "sh('touch one')")
        assert receive(server)["method"] == "elicitation/create"
    family += psutil.Process(server.pid).children(recursive=True)
    if ending:
        server.send_signal(ending)
    else:
        server.stdin.close()
    assert server.wait(60) == 0
    eventually(lambda: all(map(is_gone, family)))
    assert server.stderr.read() == ""
    statuses = {turn["status"] for turn in json.loads(cortex(root, "log", "--json").stdout)}
    assert statuses <= {"cancelled", "denied"}
    assert bool(statuses) == (doing != "nothing")


def test_rubbish_and_late_cancellations_are_survived(server):
    print("not JSON", file=server.stdin)
    send(server, "notifications/cancelled", {"requestId": 1})
    start(server, "6 * 7")
    while (reply := receive(server)).get("id") != 2:
        pass
    assert "42" in reply["result"]["content"][0]["text"]
