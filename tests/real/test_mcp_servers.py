"""The protocol's reference servers as outside tools: "everything" on each transport, "filesystem" and "memory"."""

import contextlib
import json
import os
import subprocess

import pytest

from cortex import Session
from real.clients import BIN
from support import eventually, free_port, is_listening, value

EVERYTHING = str(BIN / "mcp-server-everything")


@contextlib.contextmanager
def listening(transport, port):
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen([EVERYTHING, transport], env=env, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port), 60)
            yield
        finally:
            process.kill()


def configure(monkeypatch, **servers):
    monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"mcpServers": servers}))


@pytest.mark.parametrize("transport", ["stdio", "sse", "streamableHttp"])
def test_everything(root, monkeypatch, transport):
    def approve(request):
        asked.append(request)
        request.values = {"name": "Ada"}
        return True

    asked, port = [], free_port()
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    entry = {"command": EVERYTHING} if transport == "stdio" else {"url": url}
    configure(monkeypatch, e=entry | {"excludeTools": ["get-env"]})
    with contextlib.ExitStack() as server, Session(root, approve=approve) as session:
        if transport != "stdio":
            server.enter_context(listening(transport, port))
        assert value(session, "tools.e.get_sum(1, 2)") == "The sum of 1 and 2 is 3."
        assert "settings exclude it" in session.run("tools.e.get_env()").error

        result = session.run("tools.e.get_tiny_image()")
        assert [image.media_type for image in result.images] == ["image/png"] and "iVBOR" not in result.text
        assert "characters of base64" in session.run("tools.e.get_resource_reference('Blob', 2)").text
        schema = value(session, "tools.describe('e.get_structured_content')['outputSchema']")
        result = session.run("tools.e.get_structured_content('Chicago')")
        assert result.value.keys() == schema["properties"].keys() and "also returned" not in result.text
        assert "completed" in value(session, "tools.e.trigger_long_running_operation(duration=0.1, steps=2)")

        # The server adds these tools once it knows what the client can do.
        eventually(lambda: root.as_uri() in session.run("tools.e.get_roots_list()").text)
        assert "Name: Ada" in str(value(session, "tools.e.trigger_elicitation_request()"))
        assert asked[-1].form["required"] == ["name"]
        call = "tools.e.trigger_url_elicitation(url='https://example.com/a', errorPath=True)"
        assert "Call the tool again" in session.run(call).error
        assert "User completed" in str(value(session, call)) and asked[-1].url == "https://example.com/a"

        if transport != "stdio":
            server.close()
            with listening(transport, port):
                result = session.run("tools.e.echo('again')")
                assert result.value == "Echo: again" and "a new one was started" in result.text


def test_filesystem_and_memory(root, monkeypatch, tmp_path):
    (root / "a.txt").write_text("one")
    (root / "dot.gif").write_bytes(b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;")
    memory = {"command": str(BIN / "mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}}
    files = {"command": str(BIN / "mcp-server-filesystem")}
    (root / "docs").mkdir()
    configure(monkeypatch, files=files, docs=files | {"args": ["docs"]}, memory=memory)
    with Session(root) as session:
        value(session, "tools.docs.list_allowed_directories()")
        # It was given no directory, so it knows the workspace only as a root.
        eventually(lambda: str(root) in session.run("tools.files.list_allowed_directories()").text)
        result = session.run("tools.files.read_text_file(os.path.abspath('a.txt'))")
        assert result.value == {"content": "one"} and "also returned" not in result.text
        result = session.run("tools.files.read_media_file(os.path.abspath('dot.gif'))")
        assert [image.media_type for image in result.images] == ["image/gif"] and "R0lGOD" not in result.text
        assert session.run("tools.files.write_file(os.path.abspath('a.txt'), 'two')").status == "denied"
        assert "Access denied" in session.run("tools.docs.read_text_file(os.path.abspath('a.txt'))").error

        entity = {"name": "Ada", "entityType": "person", "observations": []}
        assert value(session, f"tools.memory.create_entities(entities=[{entity}])") == {"entities": [entity]}
        assert session.run("tools.memory.delete_entities(entityNames=['Ada'])").status == "denied"
        assert value(session, "tools.memory.read_graph()['entities']") == [entity]
