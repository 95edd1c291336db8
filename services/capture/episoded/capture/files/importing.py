"""Appends the events of an import or a backfill to the log, and counts them."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter

from pydantic import ValidationError

from episoded.capture.profiles import PAST, put_in_force
from episoded.capture.registry.supply import SchemaSupply
from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.profile import Profile
from episoded.schemas.stored_profiles import upgraded
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Event, Kind

_KIND, _RECEIVED_AT = attrgetter("kind"), attrgetter("received_at")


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
    _appended: Callable[[list[Event]], Awaitable[None]]
    """Called after each append; with its events and their positions, if all were new."""
    _schemas: SchemaSupply
    read: int = 0
    added: int = 0
    latest: datetime | None = None

    async def use_profile(self, profile: Profile) -> None:
        await put_in_force(self._pool, profile, PAST, datetime.now(UTC))

    async def append(self, events: list[Event]) -> None:
        kinds = set(map(_KIND, events))
        if kinds == {Kind.MESSAGE}:
            await self._append(events)
            return
        if Kind.PROFILE in kinds:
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
        added, numbered = await log.append_and_number(self._pool, events)
        self.added += added
        self.read += len(events)
        latest = max(map(_RECEIVED_AT, events))
        self.latest = max(self.latest or latest, latest)
        await self._appended(numbered)
