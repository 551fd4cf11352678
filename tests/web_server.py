"""A real `cortex web` process, and a client for it."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx2

from support import CORTEX, eventually

TOKEN = "a-token-for-the-tests"
SECRET = "a-secret-for-the-webhook"
MARKUP = "\"'><img id=planted src=x>"


class Server:
    """A running server. The client `user` sends the token, and `stranger` does not."""

    def __init__(self, process, log, root):
        self.process, self.log, self.root = process, log, root
        eventually(lambda: "serving" in log.read_text() or process.poll() is not None, 90)
        assert process.poll() is None, log.read_text()
        self.url = re.search(r"http://127\.0\.0\.1:\d+", log.read_text())[0]
        self.stranger = httpx2.Client(base_url=self.url, timeout=60, trust_env=False)
        self.user = httpx2.Client(base_url=self.url, timeout=60, trust_env=False, headers={"x-reflex-token": TOKEN})

    def save(self, id, *steps, **keys):
        """Save an agent and return its webhook's path. Without steps, its output is its input."""
        steps = steps or [{"id": "done", "type": "end", "output": "{{input}}"}]
        usual = {"cwd": str(self.root), "triggers": [{"type": "webhook", "secret": SECRET}], "steps": steps}
        answer = self.user.put(f"/api/agents/{id}", json=usual | keys)
        assert answer.is_success, answer.text
        return f"/hooks/{id}/{SECRET}"

    def finished(self, answer):
        """Wait for the run that a response started, and return its record."""
        assert answer.status_code == 202, answer.text
        address = f"/api/runs/{answer.json()['runId']}"
        return eventually(lambda: (run := self.user.get(address).json())["finishedAt"] and run, 60)

    def run(self, id, input=""):
        return self.finished(self.user.post(f"/api/agents/{id}/run", json={"input": input}))

    def runs(self, id):
        return self.user.get(f"/api/agents/{id}/runs?limit=1000").json()


@contextlib.contextmanager
def serving(root, *flags, variables=None):
    """Start `cortex web` on a free port. `variables` replaces the default token in its environment."""
    variables = {"REFLEX_WEB_TOKEN": TOKEN} if variables is None else variables
    with tempfile.NamedTemporaryFile() as log:
        command = [*CORTEX, "web", "-C", root, "--port", "0", *flags]
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log, cwd="/")
        try:
            server = Server(process, Path(log.name), root)
            with server.stranger, server.user:
                yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def shell(id, command, **keys):
    return {"id": id, "type": "shell", "run": command, **keys}
