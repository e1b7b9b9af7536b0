"""A network link to a test's own server on loopback, which can be made to fail."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress


class Link(socketserver.ThreadingTCPServer):
    """`fault` is None, "cut", or "deaf": requests arrive, and their answers are lost.

    With a certificate, it speaks HTTPS to its clients, as a proxy in front of a server does.
    """

    daemon_threads = True

    def __init__(self, server_url, certificate=None):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_address[1]}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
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


def loopback_certificate(path):
    """Writes a certificate that signs itself, and its key beside it."""
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes {names}".split()
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([*command, *files], check=True, capture_output=True)
    return path


@contextmanager
def link_to(server_url, certificate=None):
    with Link(server_url, certificate) as link:
        threading.Thread(target=link.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
