"""Which masks apply: those of every profile since the last `rebuild --profile`, and to the whole log.

So an import with another profile lifts no mask. New masks call for a rebuild, unless nothing is recorded yet.
"""

from hashlib import sha256
from typing import Any, NamedTuple

from episoded.capture.profiles import ALL_HISTORY
from episoded.episodes import tables
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.projector.checkpoints import call_for_rebuild
from episoded.store.sql.derived import upsert
from episoded.store.sql.statements import Statement

_PROFILES = Statement("select * from episoded_log.events where kind = 'profile' order by position")
_HAS_TRAFFIC = Statement("""
select exists (select from episoded_log.events
               where position < :position and kind in ('message', 'row', 'summary', 'remnant'))
""")
_LOAD = Statement("select * from masks")
_SAVE = upsert(tables.masks)
_CLEAR = Statement("delete from masks")


class _Masks(NamedTuple):
    body: dict[str, Any] | None = None
    key: bytes | None = None
    outdated: bool = False
    only_row: bool = True


async def put_masks_in_force(db: Connection) -> None:
    """Before any message or row is projected."""
    await _CLEAR.run(db)
    if (wanted := _masks_of(await _PROFILES.objects(db, Event))).body:
        await _SAVE.run(db, batch=[wanted])


async def notice_new_masks(db: Connection, position: int) -> None:
    """After the profile at that position."""
    applied = next(iter(await _LOAD.objects(db, _Masks)), _Masks())
    if _masks_of(await _PROFILES.objects(db, Event)).body == applied.body:
        return
    if await _HAS_TRAFFIC.value(db, position=position):
        await _SAVE.run(db, batch=[applied._replace(outdated=True)])
        await call_for_rebuild(db, "episodes")
    else:
        await put_masks_in_force(db)


def _masks_of(profiles: list[Event]) -> _Masks:
    key = None
    union: dict[str, set[str]] = {}
    for event in profiles:
        if event.source == ALL_HISTORY:
            union = {}
        for name, entries in event.fields().get("mask", {}).items():
            if entries:
                union.setdefault(name, set()).update(entries)
                key = key or sha256((event.origin or "").encode() + event.key).digest()
    return _Masks({name: sorted(entries) for name, entries in union.items()} or None, key)
