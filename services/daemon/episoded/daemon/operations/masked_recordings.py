"""An episode's events for `export --format recording`, with masked values replaced."""

from collections.abc import AsyncIterator
from contextlib import suppress

import orjson

from episoded.daemon.operations.episode_events import events_of
from episoded.schemas.errors import InputError
from episoded.store.database import Connection
from episoded.store.events import Event, Kind

_IS_OUTDATED = "select outdated from masks"
_SHOWN = "select body, headers, origin from masked_events where position = $1"
_NEW_DIGESTS = """
select encode(r.ref, 'hex') as old, encode(k.digest, 'hex') as new
from messages m join message_refs r on r.message = m.position
join masked_events k on k.position = coalesce(m.best_delivery, m.position)
where m.episode_id = $1 and k.digest is not null
"""
_DIGEST_FIELDS = ("consumed_sha256", "sent_sha256", "caused_by_sha256")


async def events_to_export(db: Connection, episode_id: str) -> AsyncIterator[Event]:
    is_outdated = await db.fetchval(_IS_OUTDATED)
    if is_outdated:
        raise InputError("new masks are being applied to history; export again once the rebuild has finished")
    has_masks = is_outdated is not None
    digests = {row["old"]: row["new"] for row in await db.fetch(_NEW_DIGESTS, episode_id)}
    async for event in events_of(db, episode_id):
        if not has_masks or event.kind not in (Kind.MESSAGE, Kind.ROW):
            yield event
        elif shown := await db.fetchrow(_SHOWN, event.position):
            body = _naming_masked_bodies(shown["body"] or event.body, digests)
            yield event._replace(body=body, headers=shown["headers"], origin=shown["origin"])


def _naming_masked_bodies(body: bytes | None, digests: dict[str, str]) -> bytes | None:
    """A record names a message by the hash of its bytes, which masking has changed."""
    if body and b'_sha256"' in body:
        with suppress(ValueError):
            record = orjson.loads(body)
            old = {name: str(record[name]).lower() for name in _DIGEST_FIELDS if name in record}
            if new := {name: digests[digest] for name, digest in old.items() if digest in digests}:
                return orjson.dumps(record | new)
    return body
