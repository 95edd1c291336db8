"""Tries a STOMP broker without recording, and without touching the daemon's own subscriptions."""

import secrets
import ssl
from contextlib import suppress
from dataclasses import replace

from episoded.capture.brokers.connections import cause_of, tls_context
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.stomp.connection import BrokerError, open_connection
from episoded.capture.stomp.notifications import why_unavailable
from episoded.capture.stomp.subscriptions import MATCH_NOTHING, Subscription, ask, is_work_queue, wanted
from episoded.schemas.errors import InputError


def not_a_topic(destination: str) -> str:
    return (
        f"{destination} is a queue on this broker, and reading it would take messages from its workers; "
        "remove it from stomp.destinations, or list it in dedicated_queues if it is episoded's own copy"
    )


def unreachable(settings: StompSettings, error: OSError) -> str:
    return f"no connection to the broker at {settings.address}: {cause_of(error)}"


async def check_brokers(settings: StompSettings) -> list[tuple[bool, str]]:
    """A backup broker accepts no connection until it takes over, so only one of a group has to answer."""
    results, silent = [], []
    for each in settings.for_each_host():
        try:
            results += await _check_broker(each)
        except OSError as error:
            silent.append(unreachable(each, error))
    if results:
        return results + [(True, f"{detail}; that is usual for a backup") for detail in silent]
    return [(False, detail) for detail in silent]


async def _check_broker(settings: StompSettings) -> list[tuple[bool, str]]:
    """Raises OSError if it cannot even log in."""
    results = []
    try:
        context = tls_context(settings, "stomp")
        async with open_connection(settings, context) as connection:
            results.append((True, f"logged in to {connection.server or 'the broker'} at {settings.address}"))
        best: dict[str, tuple[bool, str]] = {}
        for each in wanted(settings, connection):
            topic_on_artemis = not (connection.is_classic or each.is_queue)
            if topic_on_artemis and await is_work_queue(settings, context, each.destination):
                best.setdefault(each.name, (False, not_a_topic(each.destination)))
            elif each.name not in best or not best[each.name][0]:
                best[each.name] = await _check_subscription(settings, context, each)
        results += best.values()
    except InputError as error:
        results.append((False, str(error)))
    except OSError as error:
        if not results:
            raise
        results.append((False, unreachable(settings, error)))
    return results


async def check_notifications(settings: StompSettings) -> tuple[bool, str] | None:
    """None if they are turned off, or if there is no connection, which `check_brokers` reports."""
    for each in settings.for_each_host() if settings.notifications else ():
        with suppress(InputError, OSError):
            return _advice(await why_unavailable(each, tls_context(each, "stomp")))
    return None


def _advice(obstacle: str | None) -> tuple[bool, str]:
    if obstacle is None:
        return True, "the broker announces its subscribers"
    return False, (
        f"{obstacle}. episoded would then know within seconds when an agent leaves, even one that records "
        "nothing, and could say that nobody was subscribed. Recording works without this"
    )


async def _check_subscription(
    settings: StompSettings, context: ssl.SSLContext | None, subscription: Subscription
) -> tuple[bool, str]:
    destination = subscription.destination
    if refusal := await _refusal(settings, context, replace(subscription, durable=False)):
        return False, f"cannot subscribe to {destination} ({refusal}); grant access or leave it out"
    if not subscription.durable:
        return True, f"subscribed to {destination}"
    if refusal := await _refusal(settings, context, subscription):
        return False, (
            f"cannot subscribe durably to {destination} ({refusal}), so what is sent while episoded is away "
            "is lost; allow durable subscriptions, or set stomp.durable = false"
        )
    return True, f"subscribed durably to {destination}"


async def _refusal(
    settings: StompSettings, context: ssl.SSLContext | None, subscription: Subscription
) -> str | None:
    async with open_connection(
        settings, context, f"{settings.client_id}-check-{secrets.token_hex(4)}"
    ) as connection:
        try:
            await ask(connection, "SUBSCRIBE", subscription.headers(connection) | MATCH_NOTHING)
        except BrokerError as error:
            return str(error)
        # The broker may refuse to remove the subscription. That is harmless, because it matches no message.
        with suppress(BrokerError):
            await ask(
                connection,
                "UNSUBSCRIBE",
                {"id": subscription.destination, **subscription.durable_name(connection)},
            )
    return None
