"""The HTTP server that plays a script."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from scripted_model import anthropic_api, chat_api, gemini_api, responses_api
from scripted_model.script import Dropped, Request, Rubbish, Status

_APIS = (anthropic_api, chat_api, responses_api, gemini_api)


class ScriptedModel:
    """Answers each request with the next step, and with `then` once the steps have run out.

    A step is a string, a `Call`, a `Status`, `Rubbish`, `Dropped`, or a function from the `Request` to one of these.
    With `needs_tools`, a request that offers no tools, such as a client's for a title, gets `then` and uses no step.
    """

    def __init__(self, steps=(), *, then="Done.", needs_tools=False):
        self.requests = []
        self.steps = list(steps)  # those not yet played
        self._then, self._needs_tools = then, needs_tools
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"  # OpenAI's clients want `/v1` after it

    @property
    def results(self):
        """What the model was first told of each of its calls, in order."""
        told = {}
        for request in self.requests:
            for call_id, text in request.results.items():
                told.setdefault(call_id, text)
        return list(told.values())

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            call_id = f"call_{len(self.requests)}"
            step = self.steps.pop(0) if self.steps and (request.tools or not self._needs_tools) else self._then
        return step(request) if callable(step) else step, call_id


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._fail(Status(404, {}))

    def do_POST(self):
        sent, path = self._body(), urlsplit(self.path).path
        api = next((api for api in _APIS if re.search(api.PATH, path)), None)
        if api is None:
            return self._fail(Status(404, {}))
        body = json.loads(sent)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(api.NAME, self.path, headers, body, api.tools(body), api.results(body))
        step, call_id = self.server.model.answer(request)
        model = body.get("model", "scripted")
        if isinstance(step, Status):
            return self._fail(step)
        if isinstance(step, Dropped):
            self.close_connection = True
            return None
        if isinstance(step, Rubbish):
            return self._send(200, step.content_type, step.body)
        if body.get("stream") or ":stream" in path:
            events = "".join(_event(name, data) for name, data in api.stream(step, call_id, model))
            return self._send(200, "text/event-stream", events.encode())
        return self._send(200, "application/json", json.dumps(api.whole(step, call_id, model)).encode())

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _fail(self, status):
        error = {"type": "api_error", "code": status.code, "message": f"scripted status {status.code}"}
        body = json.dumps({"type": "error", "error": status.error or error}).encode()
        self._send(status.code, "application/json", body, status.headers)

    def _send(self, code, content_type, body, headers=None):
        self.send_response(code)
        for name, value in {"content-type": content_type, "content-length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _event(name, data):
    return (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
