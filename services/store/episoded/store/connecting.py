"""Opens one connection from a URL that may carry libpq's options.

asyncpg sends each option that it does not know to the server as a setting, which the server refuses.
"""

import ssl
from functools import cache
from typing import Any, cast
from urllib.parse import unquote

import asyncpg
import structlog

CONNECT_SECONDS = 10
# These tune the link. asyncpg chooses the encoding itself, and the watchdog does the work of keepalives.
_IGNORED = frozenset({
    "client_encoding", "fallback_application_name", "gssdelegation", "keepalives", "keepalives_count",
    "keepalives_idle", "keepalives_interval", "load_balance_hosts", "sslcompression", "sslsni", "tcp_user_timeout",
})  # fmt: skip
# Protections that asyncpg does not have, each with the values that do not demand it.
_PROTECTIONS = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow", "disable"),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}


class UnusableOption(ValueError):
    """Its text is safe to show, unlike that of a URL parser's error."""


def split_options(url: str) -> tuple[str, dict[str, Any]]:
    """The URL without the options that asyncpg lacks, and the arguments that stand for them."""
    address, _, query = url.partition("?")
    kept, arguments = [], dict[str, Any]()
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote, pair.partition("="))
        if name == "connect_timeout":
            if not value.removeprefix("-").isdecimal():
                raise UnusableOption("connect_timeout must be a whole number of seconds")
            # To libpq, zero means for ever. We retry instead, so the usual limit stays.
            arguments |= {"timeout": int(value)} if int(value) > 0 else {}
        elif name == "hostaddr":
            arguments["host"] = value.split(",")
        elif (name, value) == ("sslrootcert", "system"):
            arguments["ssl"] = ssl.create_default_context()
        elif name == "channel_binding":
            if value == "require":
                _warn_of_channel_binding()
        elif name in _PROTECTIONS:
            if value not in _PROTECTIONS[name]:
                raise UnusableOption(f"the driver cannot enforce {name}; use sslmode=verify-full instead")
        elif name not in _IGNORED:
            kept.append(pair)
    if (
        "host" in arguments
        and (port := address.rpartition("@")[2].partition("/")[0].rpartition(":")[2]).isdecimal()
    ):
        arguments["port"] = int(port)  # asyncpg reads the URL's port only together with its host
    return f"{address}?{'&'.join(kept)}" if kept else address, arguments


@cache
def _warn_of_channel_binding() -> None:
    """Hosted services put this option in every URL that they hand out, so it is not refused."""
    structlog.get_logger().warning(
        "the driver has no channel binding, so channel_binding=require is not enforced; use sslmode=verify-full"
    )


async def connect(url: str, /, **options: Any) -> "asyncpg.Connection[asyncpg.Record]":
    """`options` are those of `asyncpg.connect`. The URL's own come first."""
    address, from_url = split_options(url)
    options.setdefault("timeout", CONNECT_SECONDS)
    return cast("asyncpg.Connection[asyncpg.Record]", await asyncpg.connect(address, **options | from_url))


def describe_bad_url(error: ValueError) -> str:
    return str(error) if isinstance(error, UnusableOption) else "the URL is malformed"
