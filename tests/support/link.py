"""A network link to a test's own server on loopback, which can be made to fail."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Link(socketserver.ThreadingTCPServer):
    """`fault` is None, "cut", or "deaf": requests arrive, and their answers are lost."""

    daemon_threads = True

    def __init__(self, server_url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target, self.fault = int(server_url.rpartition(":")[2]), None

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(other, [], [])[0]:
                    data = end.recv(65536)
                    if not data or self.fault == "cut" or (self.fault == "deaf" and end is server):
                        return
                    other[end].sendall(data)


@contextmanager
def link_to(server_url):
    with Link(server_url) as link:
        threading.Thread(target=link.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
