"""Sees to it that a body's schema is in the log before the body. If it cannot be had, capture goes on without it."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from episoded.capture.parsing.schema_names import ID, TOPIC, describe, may_need_schema, wanted_by
from episoded.capture.registry.files import read_schema_file
from episoded.capture.registry.settings import RegistrySettings, SchemaFile
from episoded.capture.registry.stored import RegistryDown, Schema, SchemaUnavailable, put_schema
from episoded.store.database import Connection, Pool
from episoded.store.events import Event

if TYPE_CHECKING:
    from episoded.capture.registry.client import Registry

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2.0, 60.0
_LONGEST_DELAY_SECONDS = 10
_MOST_REPORTS = 20


class _Pause(NamedTuple):
    until: float = 0
    seconds: float = FIRST_PAUSE_SECONDS / 2

    def longer(self) -> "_Pause":
        seconds = min(2 * self.seconds, LONGEST_PAUSE_SECONDS)
        return _Pause(time.monotonic() + seconds, seconds)


class SchemaSupply:
    def __init__(
        self,
        registry: "Registry | None" = None,
        files: Sequence[tuple[SchemaFile, Schema]] = (),
        report: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.registry, self._files, self._report = registry, files, report
        self._tried: set[tuple[str, bool]] = set()
        self._carried: set[str] = set()
        self._pauses: dict[tuple[str, bool], _Pause] = {}
        self._is_down = False
        self._reported: set[str] = set()

    @classmethod
    async def open(
        cls, registry: RegistrySettings | None, files: Sequence[SchemaFile], report: Callable[[str], object]
    ) -> "SchemaSupply":
        """Raises InputError for a file that cannot be used."""
        read = [(entry, await read_schema_file(entry)) for entry in files]
        if registry is None:
            return cls(None, read, report)
        from episoded.capture.registry.client import Registry  # its HTTP library is slow to load

        return cls(Registry(registry), read, report)

    @property
    def has_sources(self) -> bool:
        return bool(self.registry or self._files)

    async def supply_for(self, db: Connection | Pool, events: Iterable[Event]) -> None:
        """Tries each schema once. An unreachable registry delays only the first batch that needs it."""
        if not self.has_sources:
            return
        names = dict.fromkeys(
            (name, event.live) for event in filter(may_need_schema, events) for name in self._names_for(event)
        )
        give_up_at = time.monotonic() + _LONGEST_DELAY_SECONDS
        for name, live in names:
            if (name, live) not in self._tried:
                may_ask = not self._is_down and (not live or time.monotonic() < give_up_at)
                await self._supply(db, name, live, may_ask)
                self._tried.add((name, live))

    async def try_again(self, db: Connection | Pool, names: Iterable[tuple[str, bool]]) -> None:
        """For the schemas that rejects are waiting for. Each is tried less and less often."""
        may_ask = True
        for name, live in names:
            pause = self._pauses.get((name, live), _Pause())
            if time.monotonic() >= pause.until:
                self._pauses[name, live] = pause.longer()
                if await self._supply(db, name, live, may_ask):
                    may_ask = not self._is_down

    async def take_from_recording(self, db: Connection | Pool, event: Event) -> None:
        """A recording's own schema outranks the registry's, which may give that id to another."""
        if event.destination and event.body:
            await put_schema(db, event.destination, event.body, live=False)
            self._carried.add(event.destination)

    def next_recording(self) -> None:
        self._tried -= {(name, False) for name in self._carried}
        self._carried.clear()

    def _names_for(self, event: Event) -> list[str]:
        names = [each.name for each in wanted_by(event)]
        return [name for name in names if self._in_files(name)] or names[:1]

    def _in_files(self, name: str) -> Schema | None:
        topic = name.removeprefix(TOPIC) if name.startswith(TOPIC) else None
        for entry, schema in self._files:
            if name == f"{ID}{entry.id}" or (
                topic and any(fnmatchcase(topic, each) for each in entry.topics)
            ):
                return schema
        return None

    async def _supply(self, db: Connection | Pool, name: str, live: bool, may_ask: bool) -> bool:
        """Returns whether the registry was asked."""
        if not live and name in self._carried:
            return False
        schema, asks = self._in_files(name), False
        if schema is None and self.registry and may_ask and not name.startswith(TOPIC):
            schema, asks = await self._fetch(self.registry, name), True
        if schema:
            await put_schema(db, name, schema.model_dump_json().encode(), live)
        return asks

    async def _fetch(self, registry: "Registry", name: str) -> Schema | None:
        trouble: SchemaUnavailable = RegistryDown(
            f"fetching {describe(name)} from {registry.address} took too long"
        )
        with suppress(TimeoutError):
            try:
                async with asyncio.timeout(_LONGEST_DELAY_SECONDS * 1.5):
                    schema = await registry.fetch(name)
            except SchemaUnavailable as error:
                trouble = error
            else:
                if self._is_down:
                    self._is_down = False
                    self._reported.clear()
                return schema
        self._is_down = isinstance(trouble, RegistryDown)
        cause = (
            str(trouble)
            if describe(name) in str(trouble) or self._is_down
            else f"{describe(name)}: {trouble}"
        )
        if cause not in self._reported and len(self._reported) < _MOST_REPORTS:
            self._reported.add(cause)
            self._report(cause)
        return None
