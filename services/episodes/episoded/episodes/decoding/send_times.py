"""When a message was sent, from its own stamp, the time on its envelope, and the time of its arrival. Pure."""

from datetime import UTC, datetime

from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import UnreadableTime, parse_time
from episoded.episodes.decoding import cloudevents
from episoded.episodes.decoding.fields import CLOCK_TOLERANCE, FieldReader
from episoded.store.events import Event

# Seconds since 1970 that are read as milliseconds fall in January or February of that year.
_SECONDS_AS_MILLISECONDS = datetime(1970, 3, 1, tzinfo=UTC)


def own_time(reader: FieldReader, body: Payload) -> datetime | None:
    """For an imported message that has no envelope. Raises UnreadableTime."""
    cloud = cloudevents.from_envelope(body)
    fields = cloud.attributes | cloud.data if cloud else body
    cloud_time = cloud.attributes.get("time") if cloud else None
    moment = reader.stamp(fields) or parse_time(cloud_time)
    if moment is None and (written := reader.written_stamp(fields) or cloud_time):
        raise UnreadableTime(written)
    return moment


def time_sent(stamp: datetime | None, other: datetime, event: Event) -> datetime:
    """`stamp` is the time in the message's body, and `other` its `transport_time`."""
    if stamp is None:
        return other
    if event.broker_at is None:
        # A stamp in the past may belong to a replay.
        return other if event.live and _is_after_arrival(stamp, event) else stamp
    if abs(stamp - other) <= CLOCK_TOLERANCE:
        return stamp
    # Of two times that the producer gave, the wrong one is the one further from the arrival.
    is_nearer = other < stamp or other != event.broker_at
    return (
        stamp if _is_set_by_producer(event) and is_nearer and not _is_after_arrival(stamp, event) else other
    )


def transport_time(event: Event) -> datetime:
    """The time on the envelope, or the arrival where that is missing or cannot be right."""
    at = event.broker_at
    if at is None:
        return event.received_at
    is_impossible = at < _SECONDS_AS_MILLISECONDS or _is_after_arrival(at, event)
    return event.received_at if is_impossible and _is_set_by_producer(event) else at


def _is_after_arrival(at: datetime, event: Event) -> bool:
    return at - event.received_at > CLOCK_TOLERANCE


def _is_set_by_producer(event: Event) -> bool:
    """Kafka's CreateTime is, and so is a JMS client's `timestamp` header. Kafka's LogAppendTime is not."""
    if event.source.endswith("kafka"):
        return event.origin is not None and '"log_append_time":true' not in event.origin
    return event.source.endswith(("stomp", "rabbitmq"))
