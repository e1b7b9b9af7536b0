"""A reverse proxy in front of a test's own server, with the habits of real ones."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_PASSED_ON = ("authorization", "content-type", "x-ulpwatch-lease")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        proxy, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) > proxy.limit:
            status, content = 413, b"<h1>Too large</h1>"
        elif proxy.answers and (own := proxy.answers.pop(0)):
            status, content = own
        else:
            proxy.passed += len(body)
            headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
            response = proxy.client.post(self.path, content=body, headers=headers)
            status, content = response.status_code, response.content
        self.send_response(status)
        self.send_header("Content-Type", proxy.content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(url, limit=2**20, content_type="application/json"):
    """`answers` are its own statuses and bodies for the next requests, where None passes one on.

    `passed` counts the bytes that it has passed on. The default limit is nginx's.
    """
    with (
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy,
    ):
        proxy.url, proxy.client = f"http://127.0.0.1:{proxy.server_port}", client
        proxy.limit, proxy.content_type, proxy.answers, proxy.passed = limit, content_type, [], 0
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
