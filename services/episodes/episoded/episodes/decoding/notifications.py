"""Reads Artemis's notifications and Classic's advisories. Pure."""

import re
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import orjson

from episoded.capture.live.tasks import from_milliseconds
from episoded.capture.parsing.names import as_name, look_up
from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.capture.parsing.times import parse_time
from episoded.capture.stomp.notifications import CLASSIC_CONSUMERS
from episoded.episodes.decoding.fields import CLOCK_TOLERANCE, FieldReader
from episoded.store.events import Event


class Change(StrEnum):
    CONNECTED = "connected"
    SUBSCRIBED = "subscribed"
    UNSUBSCRIBED = "unsubscribed"
    DISCONNECTED = "disconnected"


_ARTEMIS_CHANGES = {
    "SESSION_CREATED": Change.CONNECTED,
    "CONSUMER_CREATED": Change.SUBSCRIBED,
    "CONSUMER_CLOSED": Change.UNSUBSCRIBED,
    "SESSION_CLOSED": Change.DISCONNECTED,
}


class Notification(NamedTuple):
    """A row of `broker_notifications`."""

    position: int
    listening_since: datetime
    connection: str
    change: str
    at: datetime
    received_at: datetime
    live: bool
    agent: str | None = None
    kind: str | None = None
    consumer: str | None = None
    destination: str | None = None


class _Announced(NamedTuple):
    change: Change
    connection: object
    client_id: object = None
    consumer: object = None
    destination: str | None = None
    stamp: datetime | None = None


def read_notification(event: Event, reader: FieldReader) -> Notification | None:
    """None for one that is not about a client. Raises Unreadable."""
    headers, origin = orjson.loads(event.headers or "{}"), orjson.loads(event.origin or "{}")
    since = parse_time(origin.get("listening_since"))
    if since is None:
        raise Unreadable("a broker's notification with no `listening_since` in its origin")
    announced = _from_artemis(headers) if "_AMQ_NotifType" in headers else _from_classic(event)
    if announced is None:
        return None
    connection, consumer = as_name(announced.connection), as_name(announced.consumer)
    if not connection:
        raise Unreadable("a broker's notification that names no connection")
    if announced.change in (Change.SUBSCRIBED, Change.UNSUBSCRIBED) and not consumer:
        raise Unreadable("a broker's notification that names no consumer")
    at = event.received_at
    if announced.stamp and at - CLOCK_TOLERANCE < announced.stamp < at:
        at = announced.stamp
    agent = _agent_name(as_name(announced.client_id), connection, str(origin.get("client_id")))
    return Notification(
        event.position,
        since,
        connection,
        announced.change,
        max(at, since),
        event.received_at,
        event.live,
        agent,
        agent and reader.kind(agent),
        consumer,
        as_name(announced.destination),
    )


def _agent_name(client_id: str | None, connection: str, own_id: str) -> str | None:
    """None for the daemon, for `doctor`, and for a client with no id, which Classic names after its connection."""
    if client_id in (None, connection, own_id) or re.fullmatch(r".+-check-[0-9a-f]{8}", client_id or ""):
        return None
    return client_id


def _from_artemis(headers: Payload) -> _Announced | None:
    change = _ARTEMIS_CHANGES.get(str(headers["_AMQ_NotifType"]))
    if change is None:
        return None
    destination = None
    if change in (Change.SUBSCRIBED, Change.UNSUBSCRIBED) and (
        address := as_name(headers.get("_AMQ_Address"))
    ):
        # A work queue has the name of its address. Each subscriber of a topic gets a queue of its own.
        prefix = "/queue/" if headers.get("_AMQ_RoutingName") == address else "/topic/"
        destination = address if address.startswith("/") else prefix + address
    return _Announced(
        change,
        headers.get("_AMQ_SessionName"),
        headers.get("_AMQ_Client_ID"),
        headers.get("_AMQ_ConsumerName"),
        destination,
        from_milliseconds(as_name(headers.get("_AMQ_NotifTimestamp"))),
    )


def _from_classic(event: Event) -> _Announced | None:
    """An advisory has no time of its own, and only that of a new connection names the client."""
    body, _ = parse(event.body)
    if "ConnectionInfo" in body:
        connection = look_up(body, "ConnectionInfo.connectionId.value")
        return _Announced(Change.CONNECTED, connection, look_up(body, "ConnectionInfo.clientId"))
    if "ConsumerInfo" in body:
        change, consumer = Change.SUBSCRIBED, "ConsumerInfo.consumerId"
    elif "RemoveInfo" not in body:
        return None
    elif look_up(body, "RemoveInfo.objectId.connectionId"):
        change, consumer = Change.UNSUBSCRIBED, "RemoveInfo.objectId"
    else:
        return _Announced(Change.DISCONNECTED, look_up(body, "RemoveInfo.objectId.value"))
    connection, session, number = (
        look_up(body, f"{consumer}.{field}") for field in ("connectionId", "sessionId", "value")
    )
    destination_type, _, name = (event.destination or "").removeprefix(CLASSIC_CONSUMERS).partition(".")
    return _Announced(change, connection, None, f"{session}:{number}", f"/{destination_type.lower()}/{name}")
