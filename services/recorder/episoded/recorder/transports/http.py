"""Sends records straight to the daemon."""

import ssl
from collections.abc import Sequence
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from episoded.recorder.transports import Refused

_PATH = "/api/events"
_NEVER_ACCEPTED = (400, 413, 422)


class HttpTransport:
    """Posts JSON Lines to the daemon at `url`, which answers once it has committed them. Threads may share it."""

    def __init__(
        self, url: str, *, token: str | None = None, tls: ssl.SSLContext | None = None, timeout: float = 10.0
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the daemon's address must begin with http:// or https:// and a host")
        self._path = parts.path.rstrip("/").removesuffix(_PATH) + _PATH
        self._headers = {"Content-Type": "application/x-ndjson"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._connect = (
            partial(
                HTTPSConnection,
                parts.hostname,
                parts.port or 443,
                context=tls or ssl.create_default_context(),
            )
            if parts.scheme == "https"
            else partial(HTTPConnection, parts.hostname, parts.port or 80)
        )
        self._timeout = timeout

    def __call__(self, records: Sequence[bytes]) -> None:
        connection = self._connect(timeout=self._timeout)
        try:
            connection.request("POST", self._path, b"\n".join(records) + b"\n", self._headers)
            response = connection.getresponse()
            answer = response.read(300).decode(errors="replace")
        finally:
            # The connection is not reused, because the server's keep-alive ends sooner than the next heartbeat.
            connection.close()
        if not 200 <= response.status < 300:
            error = Refused if response.status in _NEVER_ACCEPTED else ConnectionError
            raise error(f"the daemon answered {response.status}: {answer}")
