"""Appends the events of an import or a backfill to the log, and counts them."""

import asyncio
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import ValidationError

from episoded.capture.profiles import PAST, put_in_force
from episoded.capture.registry.supply import SchemaSupply
from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.profile import Profile
from episoded.schemas.stored_profiles import upgraded
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Event, Kind


def in_batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    rest = iter(events)
    for first in rest:
        batch, size = [], 0
        for event in itertools.chain([first], rest):
            batch.append(event)
            size += len(event.body or b"")
            if len(batch) >= log.BATCH_EVENTS or size >= log.BATCH_BYTES:
                break
        yield batch


def _read_profile(event: Event) -> Profile:
    """An archive begins with the profile that was in force for its episode."""
    try:
        return Profile.model_validate(upgraded(event.fields()))
    except ValidationError as error:
        raise InputError(f"its profile is invalid: {describe_invalid(error)}") from error
    except ValueError as error:
        raise InputError(f"its profile is not JSON: {error}") from error


@dataclass
class Import:
    _pool: Pool
    _appended: asyncio.Event
    _schemas: SchemaSupply
    read: int = 0
    added: int = 0
    latest: datetime | None = None

    async def use_profile(self, profile: Profile) -> None:
        await put_in_force(self._pool, profile, PAST, datetime.now(UTC))

    async def append(self, events: list[Event]) -> None:
        if any(event.kind == Kind.PROFILE for event in events):
            await self.use_profile(_read_profile(next(e for e in events if e.kind == Kind.PROFILE)))
            events = [event for event in events if event.kind != Kind.PROFILE]
        for are_schemas, group in itertools.groupby(events, lambda event: event.kind == Kind.SCHEMA):
            if are_schemas:
                for schema in group:
                    await self._schemas.take_from_recording(self._pool, schema)
            else:
                await self._append(list(group))

    async def _append(self, events: list[Event]) -> None:
        await self._schemas.supply_for(self._pool, events)
        self.added += await log.append(self._pool, events)
        self.read += len(events)
        self.latest = max(filter(None, [self.latest, *(event.received_at for event in events)]), default=None)
        self._appended.set()
