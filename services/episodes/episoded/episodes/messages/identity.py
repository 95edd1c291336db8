"""Tells a new message from another sighting of a known one, and stores messages."""

from collections import Counter
from dataclasses import dataclass, field, fields
from datetime import timedelta
from operator import attrgetter

from episoded.episodes.decoding.messages import Message, id_ref
from episoded.episodes.messages.repeats import Known, Twins
from episoded.store.database import Connection, columns

COLUMNS = [column.name for column in fields(Message)][:-2]
_row = attrgetter(*COLUMNS)
# Two live sources race by milliseconds all day; that is no reason to rewrite a message.
_CLEARLY_EARLIER = timedelta(seconds=1)
# A channel may have delivered twins out of turn, so this many more are looked at than it has missed.
_SPARE_TWINS = 100
_ALL_CHANNELS = ""

_KNOWN = """
select namespace, message_id, position, episode_id, witness, received_at, digest,
       channel || array(select r.channel from resightings r where r.message = m.position)
from messages m where message_id = any($1::text[])
"""
_COUNTS = "select message_id, channel, count from twins where message_id = any($1::text[])"
_SAVE_COUNTS = """
insert into twins select * from unnest($1::text[], $2::text[], $3::integer[])
on conflict (message_id, channel) do update set count = excluded.count
"""
_SAVE_ALIASES = "insert into aliases select * from unnest($1::bytea[], $2::bigint[]) on conflict do nothing"
_FORGET = "delete from messages where position = any($1::bigint[]) returning episode_id"
_Identity = tuple[str, str | None]


@dataclass
class Sorted:
    messages: dict[int, Message] = field(default_factory=dict)
    """By position: those that are new, and known ones with a better sighting."""
    improved: set[int] = field(default_factory=set)
    resightings: list[tuple[int, int, str]] = field(default_factory=list)
    aliases: set[tuple[bytes, int]] = field(default_factory=set)

    async def take(self, db: Connection, sightings: list[Message]) -> None:
        """All sightings of one content must come in one call."""
        if not sightings:
            return
        families = await _load(db, sightings)
        for message in sightings:
            family = families.get(_identity(message)) if families else None
            if family is None or self._is_worth_storing(message, family):
                self.messages[message.position] = message
                self.aliases.update((id_ref(own_id), message.position) for own_id in message.own_ids)
        counts = [
            (family.first_id, *count)
            for family in families.values()
            if family.total > 1
            for count in [(_ALL_CHANNELS, family.total), *family.seen.items()]
        ]
        if counts:
            await db.execute(_SAVE_COUNTS, *columns(counts))

    def _is_worth_storing(self, message: Message, family: Twins) -> bool:
        earlier = family.recent[0] if message.own_ids and family.recent else family.match(message)
        known = earlier or family.add(message)
        family.note(known, message.channel)
        if earlier:
            self.resightings.append((earlier.position, message.position, message.channel))
            if message.digest != earlier.digest:
                self.aliases.update((d, earlier.position) for d in (message.digest, earlier.digest) if d)
            if (message.witness, message.received_at + _CLEARLY_EARLIER) >= (
                earlier.witness,
                earlier.received_at,
            ):
                return False
            if earlier.position not in self.messages:
                self.improved.add(earlier.position)
            message.payload = message.fields
        message.message_id, message.position, message.channel = (
            known.message_id,
            known.position,
            known.channels[0],
        )
        known.digest = message.digest = message.digest or known.digest
        known.witness, known.received_at = message.witness, message.received_at
        return True

    async def save(self, db: Connection) -> set[str]:
        """Returns the episodes in which a message was rewritten."""
        rewritten = await db.fetch(_FORGET, self.improved) if self.improved else []
        if self.messages:
            await db.copy_records_to_table(
                "messages", records=map(_row, self.messages.values()), columns=COLUMNS
            )
        if self.resightings:
            await db.copy_records_to_table("resightings", records=self.resightings)
        if self.aliases:
            await db.execute(_SAVE_ALIASES, *columns(self.aliases))
        return {row[0] for row in rewritten if row[0]}


def _identity(message: Message) -> _Identity:
    return message.message_id, message.namespace if message.own_ids else None


async def _load(db: Connection, sightings: list[Message]) -> dict[_Identity, Twins]:
    """For each content that is stored already, or that the batch holds twice."""
    in_batch = Counter([message.message_id for message in sightings])
    rows = await db.fetch(_KNOWN, list(in_batch))
    if not rows and len(in_batch) == len(sightings):
        return {}
    own = {message.message_id for message in sightings if message.own_ids}
    families = {_identity(m): Twins(m.message_id) for m in sightings if in_batch[m.message_id] > 1}
    for namespace, *row in rows:
        first = Known(*row)
        identity = (first.message_id, namespace if first.message_id in own else None)
        families[identity] = Twins(first.message_id, 1, Counter(set(first.channels)), [first])
    for message_id, channel, count in await db.fetch(_COUNTS, [row[1] for row in rows if row[1] not in own]):
        if channel == _ALL_CHANNELS:
            families[message_id, None].total = count
        else:
            families[message_id, None].seen[channel] = count

    wanted: dict[str, Twins] = {}
    for identity, channel in {(_identity(message), message.channel) for message in sightings}:
        if (family := families.get(identity)) and family.total > 1:
            numbers = range(max(2, family.seen[channel] - _SPARE_TWINS), family.total + 1)
            wanted |= dict.fromkeys(map(family.numbered, numbers), family)
    later = [Known(*row[1:]) for row in await db.fetch(_KNOWN, list(wanted))] if wanted else []
    for twin in sorted(later, key=attrgetter("position")):
        wanted[twin.message_id].recent.append(twin)
    return families
