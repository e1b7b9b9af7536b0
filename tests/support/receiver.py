"""A stand-in for Slack, or for any other program that takes a webhook."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def running_receiver():
    """`taken` has each accepted request's path, headers and body. `refusals` are answered first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, headers = server.refusals.pop(0) if server.refusals else (204, {})
            if status == 204:
                server.taken.append((self.path, self.headers, body))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": 0}).items():
                self.send_header(name, str(value))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.refusals = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.bodies = lambda path: [
            json.loads(body) for at, _, body in server.taken if at == path
        ]
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
