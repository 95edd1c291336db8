"""Tells a new message from another sighting of a known one, and stores messages."""

from collections import Counter
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from episoded.capture.decode import Message, Witness, id_ref
from episoded.store.database import Connection, columns

COLUMNS = [column.name for column in fields(Message)][:-2]
_row = attrgetter(*COLUMNS)
# Two live sources race by milliseconds all day; that is no reason to rewrite a message.
_CLEARLY_EARLIER = timedelta(seconds=1)

_KNOWN = """
select message_id, namespace, position, channel, witness, received_at, digest
from messages where message_id = any($1::text[])
"""
_COUNTS = "select message_id, channel, count from sightings where message_id = any($1::text[])"
_SAVE_COUNTS = """
insert into sightings select * from unnest($1::text[], $2::text[], $3::integer[])
on conflict (message_id, channel) do update set count = excluded.count
"""
_SAVE_ALIASES = "insert into aliases select * from unnest($1::bytea[], $2::bigint[]) on conflict do nothing"
_FORGET = "delete from messages where position = any($1::bigint[]) returning episode_id"


class _Known(NamedTuple):
    position: int
    channel: str
    witness: int
    received_at: datetime
    digest: bytes | None


@dataclass
class Sorted:
    messages: dict[int, Message] = field(default_factory=dict)
    """By position: those that are new, and known ones with a better sighting."""
    improved: set[int] = field(default_factory=set)
    resightings: list[tuple[int, int]] = field(default_factory=list)
    aliases: set[tuple[bytes, int]] = field(default_factory=set)


def _identity(message: Message) -> tuple[str, str | None]:
    return message.message_id, message.namespace if message.own_ids else None


async def sort_sightings(db: Connection, sightings: list[Message]) -> Sorted:
    known = await _load(db, sightings)
    twins = await _number_twins(db, sightings, known)
    known |= await _load(db, twins)
    result = Sorted()
    for message in sightings:
        identity = _identity(message)
        earlier = known.get(identity)
        if earlier is not None:
            result.resightings.append((earlier.position, message.position))
            if message.digest != earlier.digest:
                result.aliases.update((d, earlier.position) for d in (message.digest, earlier.digest) if d)
            if not _is_better(message, earlier):
                continue
            if earlier.position not in result.messages:
                result.improved.add(earlier.position)
            message.position, message.channel = earlier.position, earlier.channel
            message.digest = message.digest or earlier.digest
            message.payload = message.fields
        result.messages[message.position] = message
        known[identity] = _Known(
            message.position, message.channel, message.witness, message.received_at, message.digest
        )
        for own_id in message.own_ids:
            result.aliases.add((id_ref(own_id), message.position))
    return result


async def save(db: Connection, result: Sorted) -> set[str]:
    """Returns the episodes in which a message was rewritten."""
    rewritten = await db.fetch(_FORGET, result.improved) if result.improved else []
    if result.messages:
        await db.copy_records_to_table(
            "messages", records=map(_row, result.messages.values()), columns=COLUMNS
        )
    if result.resightings:
        await db.copy_records_to_table("resightings", records=result.resightings)
    if result.aliases:
        await db.execute(_SAVE_ALIASES, *columns(result.aliases))
    return {row[0] for row in rewritten if row[0]}


def _is_better(message: Message, earlier: _Known) -> bool:
    return (message.witness, message.received_at + _CLEARLY_EARLIER) < (earlier.witness, earlier.received_at)


async def _load(db: Connection, messages: list[Message]) -> dict[tuple[str, str | None], _Known]:
    rows = await db.fetch(_KNOWN, [message.message_id for message in messages]) if messages else []
    own = {message.message_id for message in messages if message.own_ids} if rows else set()
    return {(row[0], row[1] if row[0] in own else None): _Known(*row[2:]) for row in rows}


async def _number_twins(
    db: Connection, sightings: list[Message], known: dict[tuple[str, str | None], _Known]
) -> list[Message]:
    """The n-th delivery of one content by one channel is the message `id~n`. Returns those that it renamed."""
    in_batch = Counter(message.message_id for message in sightings)
    if not known and len(in_batch) == len(sightings):
        return []
    first_channels = {message_id: earlier.channel for (message_id, _), earlier in known.items()}
    counts = Counter(dict.fromkeys(first_channels.items(), 1))
    for message_id, channel, count in await db.fetch(_COUNTS, list(first_channels)):
        counts[message_id, channel] = count
    renamed, changed = [], set()
    for message in sightings:
        if message.own_ids or (
            in_batch[message.message_id] == 1 and message.message_id not in first_channels
        ):
            continue
        first_channel = first_channels.setdefault(message.message_id, message.channel)
        # Each update of a receipt may repeat the body, so a receiver's copy is never a twin.
        if message.witness == Witness.RECEIVER:
            continue
        key = (message.message_id, message.channel)
        counts[key] += 1
        if counts[key] > 1 or message.channel != first_channel:
            changed.add(key)
        if counts[key] > 1:
            message.message_id += f"~{counts[key]}"
            renamed.append(message)
    if changed:
        await db.execute(_SAVE_COUNTS, *columns((*key, counts[key]) for key in changed))
    return renamed
