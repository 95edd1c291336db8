"""Sends records to a STOMP broker.

Publishing needs only three kinds of frame, so no library is used. An agent needs no second STOMP library,
the agent's own connection is never shared, and one receipt confirms a whole batch.
"""

import socket
import ssl
from collections.abc import Mapping, Sequence

from episoded.recorder.transports import RECORDS

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", ":": "\\c"})
_LONGEST_ANSWER = 1 << 20


class StompTransport:
    """Publishes on a connection of its own, and returns once the broker has confirmed the batch."""

    def __init__(
        self,
        host: str,
        port: int = 61613,
        *,
        login: str | None = None,
        passcode: str | None = None,
        vhost: str | None = None,
        tls: ssl.SSLContext | None = None,
        destination: str = f"/topic/{RECORDS}",
        timeout: float = 10.0,
    ) -> None:
        self._address = (host, port)
        self._tls = tls
        self._timeout = timeout
        self._connect_headers = {
            "accept-version": "1.1",
            "host": vhost or host,
            "login": login,
            "passcode": passcode,
        }
        # No content-length: JSON holds no NUL, and with one the brokers treat the body as binary.
        self._headers = {"destination": destination.translate(_ESCAPES), "content-type": "application/json"}
        if destination.startswith("/topic/"):
            self._headers["destination-type"] = "MULTICAST"
        self._socket: socket.socket | None = None

    def __call__(self, records: Sequence[bytes]) -> None:
        head = _head("SEND", self._headers)
        frames = [head + record + b"\0" for record in records[:-1]]
        frames.append(_head("SEND", {**self._headers, "receipt": "batch"}) + records[-1] + b"\0")
        try:
            connection = self._socket or self._connect()
            connection.sendall(b"".join(frames))
            _expect(connection, b"RECEIPT")
        except BaseException:
            self._close_socket()
            raise

    def close(self) -> None:
        try:
            if self._socket is not None:
                self._socket.sendall(_head("DISCONNECT", {}) + b"\0")
        finally:
            self._close_socket()

    def _connect(self) -> socket.socket:
        self._socket = socket.create_connection(self._address, self._timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls is not None:
            self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._address[0])
        self._socket.sendall(_head("CONNECT", self._connect_headers) + b"\0")
        _expect(self._socket, b"CONNECTED")
        return self._socket

    def _close_socket(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            connection.close()


def _head(command: str, headers: Mapping[str, str | None]) -> bytes:
    lines = "".join(f"{key}:{value}\n" for key, value in headers.items() if value is not None)
    return f"{command}\n{lines}\n".encode()


def _expect(connection: socket.socket, command: bytes) -> None:
    answer = b""
    while b"\0" not in answer and len(answer) < _LONGEST_ANSWER:
        chunk = connection.recv(65536)
        if not chunk:
            raise ConnectionError("the broker closed the connection")
        answer += chunk
    if not answer.lstrip(b"\r\n").startswith(command):
        text = " ".join(answer[:300].replace(b"\0", b"").decode(errors="replace").split())
        raise ConnectionError(f"the broker answered: {text}")
