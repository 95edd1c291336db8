"""Decides who may use the HTTP routes."""

import base64
import ipaddress
from hmac import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from episoded.daemon.settings import Settings

_OPEN_TO_ALL = ("/healthz", "/readyz")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._public = urlsplit(settings.public_url or "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["path"].removeprefix(self._public.path.rstrip("/")) not in _OPEN_TO_ALL
        refusal = self._refusal(scope) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "localhost")
        if self._token:
            if not compare_digest(_credential(headers.get("authorization", "")), self._token):
                detail = "give the token as a bearer token, or as the password with any user name"
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="episoded"'})
        # Against DNS rebinding: a web page can point its own host name at loopback, and read what listens there.
        elif not is_loopback(name := _host_name(host)) and name != self._public.hostname:
            return JSONResponse({"detail": "unknown host name; set public_url or token"}, 403)
        origin = headers.get("origin")
        reads = scope.get("method") in ("GET", "HEAD")
        if origin and not reads and origin.partition("://")[2] not in (host, self._public.netloc):
            return JSONResponse({"detail": "another site's page may not post here"}, 403)
        return None


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.strip().encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
