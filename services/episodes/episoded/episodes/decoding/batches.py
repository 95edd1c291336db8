"""Decodes whole batches, ahead of their turn where it can."""

import asyncio
from typing import NamedTuple

from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes.decoding.fields import Reader
from episoded.episodes.decoding.messages import Decoded
from episoded.episodes.gaps import Gap, read_gap
from episoded.episodes.profiles import Profiles
from episoded.store.events import Event, Kind

_EVENTS_BETWEEN_YIELDS = 64


class _Name(NamedTuple):
    """All that a batch's decoding depends on."""

    first: int
    last: int
    length: int
    readers: tuple[Reader, Reader]


class Decoder:
    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._ready: dict[_Name, tuple[Decoded, list[Gap]]] = {}
        self._older: dict[_Name, tuple[Decoded, list[Gap]]] = {}

    async def prepare(self, batches: list[list[Event]]) -> None:
        # The page before this one may still be under way.
        self._older, self._ready = self._ready, {}
        for events in batches:
            name = self._name(events)
            self._ready[name] = await _decode(events, name.readers)

    async def take(self, events: list[Event]) -> tuple[Decoded, list[Gap]]:
        name = self._name(events)
        return (
            self._ready.pop(name, None) or self._older.pop(name, None) or await _decode(events, name.readers)
        )

    def _name(self, events: list[Event]) -> _Name:
        readers = self._profiles.in_force(False), self._profiles.in_force(True)
        return _Name(events[0].position, events[-1].position, len(events), readers)


async def _decode(events: list[Event], readers: tuple[Reader, Reader]) -> tuple[Decoded, list[Gap]]:
    decoded, gaps = Decoded(), []
    for number, event in enumerate(events, start=1):
        try:
            if event.kind == Kind.MESSAGE:
                decoded.add(event, readers[event.live])
            elif event.kind == Kind.GAP:
                gaps.append(read_gap(event))
        except Unreadable as error:
            decoded.reject(event, str(error))
        if number % _EVENTS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
    return decoded, gaps
