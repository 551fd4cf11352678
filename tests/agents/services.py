"""A stand-in for TypeSafe's API on loopback, and builders for its answers and for a scripted model's calls."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scripted_model import Call, Rubbish, Status


def code(source):
    return Call("code_mode", {"code": source})


def noul(probability):
    return {"type": "noul", "noul": probability}


def score(level):
    levels = dict.fromkeys("012", 0.0)
    shares = {**levels, str(level): 1.0}
    return {
        "type": "score",
        "score": level,
        "confidence": 1,
        "legend": {key: f"level {key}" for key in levels},
        "probabilities": shares,
    }


@contextlib.contextmanager
def typesafe(monkeypatch, *script):
    """Each step is the answers, a `Status` or `Rubbish`; the last one repeats. Yields the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/systemone"
            requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            step = script[min(len(requests), len(script)) - 1]
            status = step if isinstance(step, Status) else Status(200, {})
            answer = {"model": "jev-latest", "usage": {"input_tokens": 9, "output_tokens": 1}, "answers": step}
            body = step.body if isinstance(step, Rubbish) else json.dumps(answer if status.code == 200 else {}).encode()
            self.send_response(status.code)
            for name, value in {
                "content-type": "application/json",
                "content-length": len(body),
                **status.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("TYPESAFE_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            yield requests
        finally:
            server.shutdown()
