"""Makes a connected FastStream broker from the settings.

It never reconnects unseen, because only its user knows what a lost connection means. It raises InputError for a
setting that cannot work, and ConnectionError for a broker that cannot be reached.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from episoded.capture.brokers.connections import cause_of, one_line, tls_context, untrusted
from episoded.capture.faststream.settings import FastStreamSettings, NatsSettings, RabbitMQSettings
from episoded.capture.live.tasks import at_most
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from faststream.nats import NatsBroker
    from faststream.rabbit import RabbitBroker

OnClose = Callable[[], object]
ANSWER_SECONDS = 10
_CLIENTS = {"rabbitmq": "aio_pika", "nats": "nats"}
_PLAIN_BYTES: dict[str, Any] = {"logger": None, "apply_types": False, "graceful_timeout": None}


def require_extra(settings: FastStreamSettings) -> None:
    if not find_spec(_CLIENTS[settings.source]):
        raise InputError(
            f"[{settings.source}] needs the client library of {settings.product}; "
            f"install episoded with its extra, as in pip install '.[{settings.source}]'"
        )


@asynccontextmanager
async def connected_rabbitmq(
    settings: RabbitMQSettings, on_close: OnClose = lambda: None
) -> AsyncIterator["RabbitBroker"]:
    require_extra(settings)
    from aiormq import exceptions
    from faststream.rabbit import Channel, RabbitBroker
    from faststream.security import SASLPlaintext

    _silence("aio_pika", "aiormq")
    user, password = (
        settings.user or "guest",
        settings.password.get_secret_value() if settings.password else "guest",
    )

    def closed(*_: object) -> None:
        on_close()

    broker = RabbitBroker(
        f"amqp://localhost/{quote(settings.virtual_host, safe='')}?heartbeat={ANSWER_SECONDS}&name=episoded",
        host=settings.host,
        port=settings.amqp_port,
        security=SASLPlaintext(user, password, tls_context(settings, settings.source), settings.tls),
        timeout=ANSWER_SECONDS,
        on_close=[closed],
        default_channel=Channel(on_return_raises=True),
        **_PLAIN_BYTES,
    )
    try:
        connection = await broker.connect()
    except (exceptions.AuthenticationError, exceptions.ProbableAuthenticationError):
        raise _refused(settings, f"of {user}; check rabbitmq.user and password") from None
    except (OSError, exceptions.AMQPError) as error:
        # aiormq drops the broker's reason, and says only that the virtual host was closed and not opened.
        if "NOT_ALLOWED" in str(error) or "Connection.OpenOk" in str(error):
            where = f"to the virtual host {settings.virtual_host}"
            raise _refused(settings, f"of {user} {where}; check rabbitmq.virtual_host") from None
        raise _unreachable(settings, error) from None
    try:
        yield broker
    finally:
        await _close(broker, connection)


@asynccontextmanager
async def connected_nats(
    settings: NatsSettings, on_close: OnClose = lambda: None
) -> AsyncIterator["NatsBroker"]:
    require_extra(settings)
    from faststream.nats import NatsBroker
    from faststream.nats.security import NatsSecurity, NatsToken, NatsUserPassword
    from nats import errors

    _silence("nats")
    failures: list[Exception] = []

    async def failed(error: Exception) -> None:
        failures[:] = [error]

    async def closed() -> None:
        on_close()

    context = tls_context(settings, settings.source)
    security = NatsSecurity(ssl_context=context)
    if settings.user and settings.password:  # a resend's own login goes before the source's token
        security = NatsUserPassword(settings.user, settings.password.get_secret_value(), ssl_context=context)
    elif settings.token:
        security = NatsToken(settings.token.get_secret_value(), ssl_context=context)
    broker = NatsBroker(
        [f"{'tls' if context else 'nats'}://{each}" for each in settings.servers],
        name="episoded",
        security=security,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0,
        ping_interval=ANSWER_SECONDS,
        error_cb=failed,
        closed_cb=closed,
        js_options={"timeout": ANSWER_SECONDS},
        **_PLAIN_BYTES,
    )
    try:
        connection = await broker.connect()
    except errors.SecureConnWantedError:
        raise InputError(f"NATS at {settings.address} does not offer TLS; check nats.tls") from None
    except (OSError, errors.Error) as error:
        if "authorization violation" in str(error).lower():
            raise _refused(settings, "as given; check nats.user and password, or token") from None
        raise _unreachable(settings, failures[0] if failures else error) from None
    try:
        yield broker
    finally:
        await _close(broker, connection)


def _silence(*libraries: str) -> None:
    """They log a traceback for each failed attempt. Our callers report an outage once."""
    for name in libraries:
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _refused(settings: FastStreamSettings, advice: str) -> InputError:
    return InputError(f"{settings.product} at {settings.address} refused the login {advice}")


def _unreachable(settings: FastStreamSettings, error: BaseException) -> Exception:
    while isinstance(error.__cause__, OSError):
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return untrusted(error, settings.address, settings.source)
    cause = one_line(cause_of(error), settings)
    return ConnectionError(f"cannot reach {settings.product} at {settings.address}: {cause}")


async def _close(broker: "RabbitBroker | NatsBroker", connection: Any) -> None:
    """The connection is closed first. FastStream's orderly stop would wait for a broker that may not answer."""
    with suppress(Exception):
        async with at_most(2):
            await asyncio.shield(connection.close())
            await broker.stop()
