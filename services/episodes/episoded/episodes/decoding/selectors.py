"""Compiles a profile's selectors into functions of a message's body and envelope. Pure."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import orjson

from episoded.capture.parsing.names import LONGEST_NAME, as_name, cut_down, look_up
from episoded.capture.parsing.payloads import Payload
from episoded.schemas.selectors import BODY, DESTINATION, HEADER, KEY, Cut, Join, Place
from episoded.store.events import decode_value, storable

# The sizes in which Kafka's IntegerSerializer and LongSerializer write a number.
_INTEGER_SIZES = (4, 8)
# In characters, each of which takes up to four bytes.
_SURELY_A_NAME = LONGEST_NAME // 4


class Envelope(Protocol):
    """What travels beside a body. An `Event` is one, and so is a decoded or a stored message."""

    @property
    def destination(self) -> str | None: ...
    @property
    def headers(self) -> str | None:
        """A JSON object."""

    @property
    def origin(self) -> str | None:
        """A JSON object, whose `key` is the record key."""


class PlainEnvelope(NamedTuple):
    destination: str | None = None
    headers: str | None = None
    origin: str | None = None


NO_ENVELOPE = PlainEnvelope()
Getter = Callable[[Payload, Envelope], str | None]
"""Gives a value as a name: text that is short enough to index."""
ValueGetter = Callable[[Payload, Envelope], Any]


def selector(place: Place | None) -> Getter:
    if isinstance(place, Cut) and place.pattern is None:
        return selector(place.field)
    if isinstance(place, str) and not place.startswith("$"):
        return first_of([place])
    get = value_selector(place)
    return lambda payload, envelope: as_name(get(payload, envelope))


def first_of(places: Iterable[Place]) -> Getter:
    """The first of the places that holds a name."""
    places = list(places)
    paths = [(each, _outermost(each)) for each in places if isinstance(each, str) and each[0] != "$"]
    if not places:
        return lambda _payload, _envelope: None
    if len(paths) < len(places):
        getters = list(map(selector, places))
        return lambda payload, envelope: next(filter(None, (get(payload, envelope) for get in getters)), None)

    def get_from_body(payload: Payload, _: Envelope) -> str | None:
        for path, outermost in paths:
            value = payload.get(path)
            if type(value) is str and 0 < len(value) <= _SURELY_A_NAME:
                return value
            if (value is not None or outermost in payload) and (name := as_name(look_up(payload, path))):
                return name
        return None

    return get_from_body


def _outermost(path: str) -> str | None:
    """The object that a nested field lies in."""
    return path.partition(".")[0] if "." in path else None


def value_selector(place: Place | None) -> ValueGetter:
    """Gives the value as it was sent, for times, totals and errors. Its getter raises PatternTooSlow."""
    if place is None:
        return lambda _payload, _envelope: None
    if isinstance(place, Join):
        return _joined(list(map(selector, place.join)), place.separator)
    if isinstance(place, Cut):
        if place.pattern is None:
            return value_selector(place.field)
        get, pattern = value_selector(place.field), place.pattern
        return lambda payload, envelope: cut_down(_as_text(get(payload, envelope)), pattern)
    start, _, rest = place.partition(".")
    if start == BODY and rest:
        return lambda payload, _: look_up(payload, rest)
    from_envelope = _on_envelope(start, rest)
    if from_envelope is None:
        return (lambda payload, _: look_up(payload, place)) if rest else lambda payload, _: payload.get(place)

    def get_from_envelope(payload: Payload, envelope: Envelope) -> Any:
        value = from_envelope(envelope)
        # A profile of an earlier version may mean a field of the body that has this very name.
        return look_up(payload, place) if value is None else value

    return get_from_envelope


def _as_text(value: object) -> str | None:
    return value or None if isinstance(value, str) else as_name(value)


def _joined(getters: list[Getter], separator: str) -> Getter:
    def get(payload: Payload, envelope: Envelope) -> str | None:
        parts = [part for each in getters if (part := each(payload, envelope))]
        return separator.join(parts) if len(parts) == len(getters) else None

    return get


def _on_envelope(start: str, rest: str) -> Callable[[Envelope], Any] | None:
    if start == DESTINATION and not rest:
        return lambda envelope: envelope.destination
    if start == HEADER and rest:
        return lambda envelope: header(envelope, rest)
    if start == KEY:
        return (lambda envelope: _in_key(envelope, rest)) if rest else record_key
    return None


def header(envelope: Envelope, name: str) -> Any:
    """A name in another case serves too. Of a repeated header the last value counts, as in Kafka's clients."""
    headers = _parsed(envelope.headers)
    value = headers.get(name)
    if value is None:
        lowered = name.lower()
        value = next((headers[each] for each in sorted(headers) if each.lower() == lowered), None)
    return readable(value[-1] if isinstance(value, list) and value else value)


def record_key(envelope: Envelope) -> Any:
    return readable(_parsed(envelope.origin).get("key"))


def _in_key(envelope: Envelope, path: str) -> Any:
    value = look_up(_parsed(key), path) if isinstance(key := record_key(envelope), str) else None
    return storable(value) if isinstance(value, str) else value


@lru_cache(64)
def _parsed(text: str | None) -> Payload:
    """Cached, because several selectors read the headers of one message in turn."""
    try:
        value = orjson.loads(text or "{}")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def readable(value: Any) -> Any:
    """The log keeps bytes that are not text as {"base64": …}. They are a number, or are given in hexadecimal."""
    if not isinstance(value, dict):
        return value
    if (raw := decode_value(value)) is None:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    return int.from_bytes(raw, signed=True) if len(raw) in _INTEGER_SIZES else raw.hex()
