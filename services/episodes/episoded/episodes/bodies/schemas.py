"""The schemas that some events need. Each body is read with those that were in the log before it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from episoded.capture.parsing.payloads import LARGEST_BODY, Payload, Unreadable, parse
from episoded.capture.parsing.schema_names import ID, TOPIC, describe, may_need_schema, wanted_by
from episoded.capture.registry.stored import Schema, load_schemas
from episoded.store.database import Connection, Pool
from episoded.store.events import Event

_Reader = Callable[[bytes, bool], tuple[bytes, str | None]]


class NeedsSchema(Unreadable):
    """The body's schema is not known, or does not fit it."""


class Schemas:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._by_name: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            self.add(event)

    @classmethod
    async def needed_by(cls, db: Connection | Pool, events: Iterable[Event]) -> "Schemas":
        """JSON traffic costs no statement."""
        names = {each.name for event in filter(may_need_schema, events) for each in wanted_by(event)}
        return cls(await load_schemas(db, names)) if names else NO_SCHEMAS

    def add(self, event: Event) -> None:
        self._by_name[event.destination].append(event)

    def in_force(self, name: str, event: Event) -> Event | None:
        """An import may use a schema of live traffic, but not the other way round."""
        earlier = [each for each in self._by_name.get(name, ()) if each.position <= event.position]
        own = [each for each in earlier if each.live == event.live]
        usable = own if own or event.live else earlier
        return usable[-1] if usable else None

    def all_for(self, event: Event) -> list[Event]:
        """What a recording must hold before the event."""
        return list(filter(None, (self.in_force(each.name, event) for each in wanted_by(event))))

    def read(self, event: Event) -> tuple[Payload, str | None] | None:
        """The payload and the name of its type, or None if no schema is known for it. Raises Unreadable."""
        failure = None
        for name, data, is_framed in wanted_by(event) if self._by_name else ():
            if len(data) > LARGEST_BODY or (schema := self.in_force(name, event)) is None:
                continue
            try:
                text, type_name = _reader(schema.body or b"")(data, is_framed)
                return parse(text)[0], type_name
            except ImportError:
                raise NeedsSchema(
                    "reading it needs an extra: pip install 'episoded[protobuf]', then rebuild"
                ) from None
            except Exception as error:  # the libraries raise all kinds of errors for data that does not fit
                failure = (
                    failure or f"the body does not fit {describe(name)}: {str(error) or 'it ends early'}"
                )
        if failure:
            raise NeedsSchema(failure[:500])
        return None


NO_SCHEMAS = Schemas()


def unknown_schema(event: Event) -> NeedsSchema | None:
    """The reason for rejecting a body that is not JSON, if it names a schema."""
    for name, _, _ in wanted_by(event)[:1]:
        if not name.startswith(TOPIC):
            remedy = "set registry.url" + (
                ", or name its file under [[schemas]]" if name.startswith(ID) else ""
            )
            return NeedsSchema(f"{describe(name)} is not known, and the body is read once it is; {remedy}")
    return None


@lru_cache(1024)
def _reader(stored: bytes) -> _Reader:
    """The libraries are loaded here, because most systems need neither."""
    schema = Schema.model_validate_json(stored)
    if schema.format == "AVRO":
        from episoded.episodes.bodies.avro import AvroReader

        return AvroReader(schema.parts).read
    if schema.format == "PROTOBUF":
        from episoded.episodes.bodies.protobuf import ProtobufReader

        return ProtobufReader(schema.parts, schema.message).read
    return lambda data, _: (data, None)
