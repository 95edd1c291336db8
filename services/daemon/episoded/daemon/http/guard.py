"""Decides who may use the HTTP routes."""

import base64
import ipaddress
from hmac import compare_digest
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from episoded.daemon.settings import Settings

OPEN_TO_ALL = ("/healthz", "/readyz")
ACTIONS = "/api/actions"
WRITE_TOKEN_HEADER = "X-Episoded-Write-Token"
_ADDED_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
Writes = Literal["open", "token", "off"]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def writes_for(settings: Settings, headers: Headers) -> Writes:
    """Without a write token, only a client on this machine may write. A read token is a sign of other clients."""
    if settings.write_token:
        return "token"
    public_host = urlsplit(settings.public_url or "").hostname or "localhost"
    is_local = all(
        map(is_loopback, (settings.host, public_host, _host_name(headers.get("host", "localhost"))))
    )
    is_proxied = any(name in headers for name in _ADDED_BY_PROXIES)
    return "open" if is_local and not is_proxied and not settings.token else "off"


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._public = urlsplit(settings.public_url or "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["path"].removeprefix(self._public.path.rstrip("/")) not in OPEN_TO_ALL
        refusal = (self._refusal(scope) or self._refusal_to_write(scope)) if guarded else None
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
        # A sandboxed frame or a local file gives its origin as "null".
        if origin and not reads and origin.partition("://")[2] not in (host, self._public.netloc or host):
            return JSONResponse({"detail": "another site's page may not post here"}, 403)
        return None

    def _refusal_to_write(self, scope: Scope) -> JSONResponse | None:
        # The path may or may not begin with the prefix of `public_url`.
        if ACTIONS not in scope["path"] or scope.get("method") in ("GET", "HEAD"):
            return None
        headers, token = Headers(scope=scope), self._settings.write_token
        given = headers.get(WRITE_TOKEN_HEADER, "").encode("latin-1")
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            detail = "another site's page may not post here"
        elif token and not compare_digest(given, token.get_secret_value().encode()):
            detail = f"give the write token in the header {WRITE_TOKEN_HEADER}"
        elif writes_for(self._settings, headers) == "off":
            detail = "writes are off, because other machines may reach this daemon; set write_token"
        else:
            return None
        return JSONResponse({"detail": detail}, 403)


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
