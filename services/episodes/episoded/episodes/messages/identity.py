"""Loads what is needed to tell new messages from known ones, and saves the messages."""

from collections import Counter
from operator import attrgetter
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.messages import Message
from episoded.episodes.messages.repeats import Identified, KnownMessage, Repeats
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, insert_new, select_by, upsert
from episoded.store.sql.statements import Statement

# A channel may deliver repeats out of order, so this many more are loaded than it has missed.
_SPARE_CANDIDATES = 100
_ALL_CHANNELS = ""

_KNOWN = Statement("""
select namespace, message_id, position, episode_id, witness, received_at, digest,
       channel || array(select d.channel from deliveries d where d.message = m.position) as channels
from messages m where message_id = any(:ids)
""")
_LOAD_COUNTS = select_by(tables.repeat_counts.c.message_id)
_SAVE_COUNTS = upsert(tables.repeat_counts)
_SAVE_ALIASES = insert_new(tables.message_aliases)
_DELETE_MESSAGES = Statement("delete from messages where position = any(:positions) returning episode_id")

_Content = tuple[str, str | None]
"""A hash of the body and None; or a message's own id and the namespace within which that is unique."""


class _RepeatCount(NamedTuple):
    message_id: str
    channel: str
    messages: int


async def identify(db: Connection, deliveries: list[Message], into: Identified) -> None:
    """Within a batch, all deliveries of one content must come in one call."""
    if not deliveries:
        return
    by_content = await _load_repeats(db, deliveries)
    for delivery in deliveries:
        into.add(delivery, by_content.get(_content(delivery)) if by_content else None)
    counts = [
        _RepeatCount(repeats.first_id, channel, count)
        for repeats in by_content.values()
        if repeats.total > 1
        for channel, count in [(_ALL_CHANNELS, repeats.total), *repeats.delivered.items()]
    ]
    await _SAVE_COUNTS.run(db, batch=counts)


async def save_messages(db: Connection, identified: Identified) -> set[str]:
    """Returns the episodes in which a stored message was rewritten."""
    episodes = (
        await _DELETE_MESSAGES.column(db, positions=identified.rewritten) if identified.rewritten else []
    )
    await copy(db, tables.messages, identified.messages.values())
    await copy(db, tables.deliveries, identified.later_deliveries)
    await _SAVE_ALIASES.run(db, batch=identified.aliases)
    return set(filter(None, episodes))


def _content(message: Message) -> _Content:
    return message.message_id, message.namespace if message.own_ids else None


async def _load_repeats(db: Connection, deliveries: list[Message]) -> dict[_Content, Repeats]:
    """For each content that is stored already, or that the batch holds twice."""
    in_batch = Counter([delivery.message_id for delivery in deliveries])
    stored = await _load_known(db, list(in_batch))
    if not stored and len(in_batch) == len(deliveries):
        return {}
    own_ids = {delivery.message_id for delivery in deliveries if delivery.own_ids}
    found = {_content(each): Repeats(each.message_id) for each in deliveries if in_batch[each.message_id] > 1}
    for namespace, first in stored:
        content = (first.message_id, namespace if first.message_id in own_ids else None)
        found[content] = Repeats(first.message_id, 1, Counter(set(first.channels)), [first])
    hashes = [first.message_id for _, first in stored if first.message_id not in own_ids]
    for count in await _LOAD_COUNTS.objects(db, _RepeatCount, values=hashes):
        if count.channel == _ALL_CHANNELS:
            found[count.message_id, None].total = count.messages
        else:
            found[count.message_id, None].delivered[count.channel] = count.messages

    wanted: dict[str, Repeats] = {}
    for content, channel in {(_content(delivery), delivery.channel) for delivery in deliveries}:
        if (repeats := found.get(content)) and repeats.total > 1:
            numbers = range(max(2, repeats.delivered[channel] - _SPARE_CANDIDATES), repeats.total + 1)
            wanted |= dict.fromkeys(map(repeats.id_of, numbers), repeats)
    later = [known for _, known in await _load_known(db, list(wanted))] if wanted else []
    for known in sorted(later, key=attrgetter("position")):
        wanted[known.message_id].candidates.append(known)
    return found


async def _load_known(db: Connection, ids: list[str]) -> list[tuple[str | None, KnownMessage]]:
    """Each with its namespace."""
    return await _KNOWN.objects(db, lambda namespace, **known: (namespace, KnownMessage(**known)), ids=ids)
