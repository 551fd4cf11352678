"""The keys of the JSON that Cortex hands out, for test_surface.py: `--json` output, API answers and a rule's `ctx`.

Everything here goes through the command line and HTTP, so it also runs against the checkout of an earlier release.
"""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from agents.services import noul, score, typesafe
from scripted_model import Call, ScriptedModel
from support import cortex, eventually, make_files, run_git
from web_server import SECRET, serving, shell

# The tables whose keys are data, such as names and paths. Those keys are written as `*`.
_DATA_KEYS = re.compile(
    r"(doctor --json: \.(settings|stores)|cortex stats --json: \.(turns|operations|verdicts|interventions)"
    r"|\.(types|features|probabilities|legend|answers))$"
)
# The values that are not followed: a definition has its own lines, and the rest is the user's.
_OPAQUE = re.compile(r"\.(definition|value)$")

_FAILING = "print(sh('test -e built || { echo error: the bundle is missing; exit 1; }'))"
_REPORTING_RULE = """
import json

def on_tool_call(ctx):
    if ctx.command == "echo refused":
        return {"action": "deny", "reason": json.dumps(list(ctx))}

def on_tool_result(ctx):
    return {"action": "inject", "context": json.dumps(list(ctx))}
"""
_RAW_RULE = """
import json

def on_tool_call(ctx):
    if ctx.command == "echo raw":
        return {"action": "deny", "reason": json.dumps(list(ctx.raw))}
"""


def keys(path, value):
    """The path of every key in a JSON value. `[]` is a list's item, and `[TYPE]` one that is a run's event."""
    if _OPAQUE.search(path):
        return
    if isinstance(value, list):
        for item in value:
            is_event = isinstance(item, dict) and "seq" in item
            yield from keys(f"{path}[{item['type'] if is_event else ''}]", item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield (below := f"{path}.{'*' if _DATA_KEYS.search(path) else key}")
            yield from keys(below, inner)


def _printed(root, command, *arguments, flag="--json", stdin=""):
    done = cortex(root, *command.split(), *arguments, flag, stdin=stdin)
    assert done.stdout, f"cortex {command}: {done.stderr}"
    return [key for line in done.stdout.splitlines() for key in keys(f"cortex {command} {flag}: ", json.loads(line))]


def _project(scratch):
    (root := Path(scratch, "project").resolve()).mkdir()
    run_git(root, "init", "-q")
    return root


def output():
    with tempfile.TemporaryDirectory() as scratch:
        root = _project(scratch)
        for part in (_history_output, _fabric_output, _agent_output, _doctor_output):
            yield from part(root)


def _history_output(root):
    make_files(root, {".reflex/audit.py": 'CAPABILITIES = {"network": True}\ndef on_tool_call(ctx): pass\n'})
    yield from _printed(root, "reflex list")
    yield from _printed(root, "check", "git push --force origin main")
    yield from _printed(root, "check", flag="--batch", stdin='{"command": "git push --force origin main"}\n')
    for code in ("write('a.txt', 'one'); read('.env')", _FAILING, "sh('touch built')", *[_FAILING] * 2):
        yield from _printed(root, "run", "-c", code)
    yield from _printed(root, "log")
    yield from _printed(root, "show", "1")
    yield from _printed(root, "diff")
    yield from _printed(root, "replay", "--session", "default", "--context")
    yield from _printed(root, "undo", "1")
    yield from _printed(root, "stats")
    yield from _printed(root, "gc")


def _fabric_output(root):
    learn = "programs.save('one', '1', 'One'); [fabric.observe('R', {}, 1, False) for _ in range(20)]"
    yield from _printed(root, "run", "-c", learn)
    for command in ("list", "stats", "train", "export export.json", "import export.json", "maintain", "forget one"):
        name, *arguments = command.split()
        yield from _printed(root, f"fabric {name}", *arguments)


def _agent_output(root):
    done = {"id": "done", "type": "end", "output": "done"}
    for name, more in (("last", {}), ("first", {"chain": [{"agentId": "last"}], "triggers": [{"type": "manual"}]})):
        saved = cortex(root, "agent", "new", name, "-", stdin=json.dumps({"cwd": str(root), "steps": [done], **more}))
        assert saved.returncode == cortex(root, "agent", "enable", name).returncode == 0, saved.stderr
    yield from _printed(root, "agent run", "first")
    yield from _printed(root, "agent runs", "first")
    (run,) = json.loads(cortex(root, "agent", "runs", "first", "--json").stdout)
    yield from _printed(root, "agent runs", "first", run["id"])
    yield from _printed(root, "agent list")
    choice = {"type": "choice", "choice": "b", "confidence": 0.8, "probabilities": {"a": 0.2, "b": 0.8}}
    questions = ["--noul", "So?", "--choice", "a|b", "Which?", "--score", "How?", "--levels", "x|y|z"]
    with pytest.MonkeyPatch.context() as patch, typesafe(patch, {"noul": noul(1), "choice": choice, "score": score(2)}):
        yield from _printed(root, "decide", "--state", "text", *questions)


def _doctor_output(root):
    """The rule that waits for trust gives a finding of the report, and the missing hooks give one of the harness."""
    make_files(root, {".cursorrules": ""})
    yield from _printed(root, "doctor", "--agent", "cursor")


def answer():
    script = [Call("code_mode", {"code": "6 * 7"}), "Done."]
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model, serving(_project(scratch)) as server:
        yield from _api_answers(server, model)


def _api_answers(server, model):
    root, found = server.root, []

    def ask(method, route, body=None, **values):
        reply = server.user.request(method, route.replace(":path", "").format(**values), json=body)
        found.extend(keys(f"{method} {route if reply.is_success else reply.status_code}: ", reply.json()))
        return reply.json()

    steps = [
        shell("command", "echo {{input}}"),
        {"id": "program", "type": "program", "code": "6 * 7"},
        {"id": "model", "type": "llm", "prompt": "Go."},
        {"id": "inner", "type": "call", "agentId": "last"},
    ]
    triggers = [{"type": "webhook", "secret": SECRET}]
    first = {"cwd": str(root), "steps": steps, "triggers": triggers, "model": "local", "baseUrl": f"{model.url}/v1"}
    # A prompt beside steps is not used, which gives a warning.
    last = {"cwd": str(root), "steps": [shell("last", "true")], "prompt": "Unused."}
    ask("POST", "/api/agents", last | {"id": "last"})
    ask("PUT", "/api/agents/{id}", first | {"chain": [{"agentId": "last"}]}, id="first")
    ask("PUT", "/api/agents/{id}", last, id="last")
    ask("PUT", "/api/agents/{id}", {"steps": 1}, id="invalid")
    ask("GET", "/api/agents/{id}", id="missing")
    ask("GET", "/api/agents/{id}", id="last")
    make_files(os.environ["CORTEX_HOME"], {"agents/broken/agent.json": "{"})
    ask("GET", "/api/agents")
    for switch in ("disable", "enable"):
        ask("POST", f"/api/agents/{{id}}/{switch}", id="first")
    run_id = ask("POST", "/hooks/{id}/{secret:path}", {"input": "x"}, id="first", secret=SECRET)["runId"]
    log = f"/api/runs/{run_id}/events"
    eventually(lambda: "run_finished" in [event["type"] for event in server.user.get(log).json()], 120)
    assert ask("GET", "/api/runs/{run_id}", run_id=run_id)["status"] == "succeeded", server.user.get(log).text
    ask("GET", "/api/runs/{run_id}/events", run_id=run_id)
    ask("GET", "/api/agents/{id}/runs", id="first")
    ask("POST", "/api/runs/{run_id}/cancel", run_id=run_id)
    ask("POST", "/api/agents/{id}/run", {"input": "x"}, id="last")
    ask("DELETE", "/api/agents/{id}", id="first")
    return found


def ctx():
    """A project rule reports the fields that it was given, in its reason or its note."""

    def listed(text):
        return json.loads(re.search(r'\["\w+"(, "\w+")*\]', text)[0])

    def hook(event, command):
        payload = {"hook_event_name": event, "session_id": "s", "cwd": str(root), "tool_name": "Bash"}
        payload |= {"tool_input": {"command": command}, "tool_response": {"stdout": "out"}}
        reply = json.loads(cortex(root, "hook", "--agent", "claude", stdin=json.dumps(payload)).stdout)
        return " ".join(reply["hookSpecificOutput"].values())

    def program(command):
        return cortex(root, "run", "-c", f"sh({command!r})").stdout

    with tempfile.TemporaryDirectory() as scratch:
        make_files(root := _project(scratch), {".reflex/report.py": _REPORTING_RULE, ".reflex/raw.py": _RAW_RULE})
        cortex(root, "trust", "--yes")  # without Landlock, no rule runs until it is trusted
        reports = {
            "program onToolCall ctx": program("echo refused"),
            "program onToolCall ctx.raw": program("echo raw"),
            "program onToolResult ctx": program("echo out"),
            "hook onToolCall ctx": hook("PreToolUse", "echo refused"),
            "hook onToolResult ctx": hook("PostToolUse", "echo out"),
        }
    return [f"{name}.{field}" for name, text in reports.items() for field in listed(text)]
