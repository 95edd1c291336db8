"""Decodes whole batches. The next page is decoded while PostgreSQL works on the current one."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable
from episoded.capture.parsing.schema_names import may_need_schema
from episoded.episodes.bodies.schemas import NO_SCHEMAS, Schemas
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.gaps import read_gap
from episoded.episodes.decoding.messages import Decoded
from episoded.episodes.decoding.notifications import read_notification
from episoded.schemas.patterns import PatternTooSlow
from episoded.store.events import Event, Kind
from episoded.store.projector.set_aside import SetAside

_EVENTS_BETWEEN_YIELDS = 25


class _CacheKey(NamedTuple):
    """All that a batch's decoding depends on."""

    first: int
    last: int
    length: int
    past_reader: FieldReader
    live_reader: FieldReader


class BatchDecoder:
    def __init__(self, reader_in_force: Callable[[bool], FieldReader]) -> None:
        self._reader_in_force = reader_in_force
        self._next_page: dict[_CacheKey, Decoded] = {}
        self._this_page: dict[_CacheKey, Decoded] = {}

    async def prepare(self, batches: list[list[Event]]) -> None:
        self._this_page, self._next_page = self._next_page, {}
        for events in batches:
            # Schemas are loaded only as a batch is applied.
            if not any(map(may_need_schema, events)):
                key = self._key(events)
                self._next_page[key] = await _decode(events, key, NO_SCHEMAS)

    async def decode(self, events: list[Event], schemas: Schemas = NO_SCHEMAS) -> Decoded:
        """The caller may change the result, so a prepared one is given out only once."""
        key = self._key(events)
        return (
            self._next_page.pop(key, None)
            or self._this_page.pop(key, None)
            or await _decode(events, key, schemas)
        )

    def _key(self, events: list[Event]) -> _CacheKey:
        readers = self._reader_in_force(False), self._reader_in_force(True)
        return _CacheKey(events[0].position, events[-1].position, len(events), *readers)


async def _decode(events: list[Event], key: _CacheKey, schemas: Schemas) -> Decoded:
    decoded, message = Decoded(), Kind.MESSAGE
    for number, event in enumerate(events, start=1):
        try:
            if event.kind == message:
                decoded.add(event, key.live_reader if event.live else key.past_reader, schemas)
            elif event.kind == Kind.SET_ASIDE:
                decoded.set_aside.append(SetAside.from_stand_in(event))
            elif event.kind == Kind.GAP:
                decoded.gaps.append(read_gap(event))
            elif event.kind == Kind.GROUP:
                decoded.groups.add(event)
            elif event.kind == Kind.NOTIFICATION:
                reader = key.live_reader if event.live else key.past_reader
                decoded.notifications += filter(None, [read_notification(event, reader)])
        except Unreadable as error:
            decoded.reject(event, str(error))
        if number % _EVENTS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
    await _set_aside_slow_agents(events, decoded, key)
    return decoded


async def _set_aside_slow_agents(events: list[Event], decoded: Decoded, key: _CacheKey) -> None:
    """An agent's name is in every message that it sends. A slow pattern found later would fail each by itself."""
    senders = {(each.sender, each.live) for each in decoded.messages}
    senders |= {(as_name(record.sender), event.live) for record, event in decoded.records}
    errors = {}
    for sender, live in senders:
        try:
            if sender:
                (key.live_reader if live else key.past_reader).kind(sender)
        except PatternTooSlow as error:
            errors[sender, live] = error
            await asyncio.sleep(0)
    if not errors:
        return
    failed = {each.position: errors.get((each.sender, each.live)) for each in decoded.messages}
    for record, event in decoded.records:
        failed[event.position] = failed.get(event.position) or errors.get(
            (as_name(record.sender), event.live)
        )
    decoded.messages = [each for each in decoded.messages if not failed[each.position]]
    decoded.records = [each for each in decoded.records if not failed[each.event.position]]
    decoded.set_aside += [
        SetAside.after(each, cause) for each in events if (cause := failed.get(each.position))
    ]
