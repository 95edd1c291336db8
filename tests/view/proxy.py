"""A reverse proxy that serves the daemon under a path prefix, and whose connections can be cut."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

PREFIX = "/tools/recorder"


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        request = self.request.recv(65536)
        if proxy.is_cut or not request.startswith(f"GET {PREFIX}/".encode()):
            return
        proxy.asked.append(request.split()[1].decode())
        request = request.replace(PREFIX.encode(), b"", 1).replace(b"keep-alive", b"close")
        proxy.lines.append(self.request)
        with suppress(OSError), socket.create_connection(proxy.target) as daemon:
            daemon.sendall(request)
            while data := daemon.recv(65536):
                self.request.sendall(data)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = "127.0.0.1", urlsplit(address).port
        self.address = f"http://127.0.0.1:{self.server_address[1]}{PREFIX}"
        self.asked, self.lines, self.is_cut = [], [], False

    def cut(self):
        self.is_cut = True
        for line in self.lines:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)


@contextmanager
def proxied(address):
    with Proxy(address) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
