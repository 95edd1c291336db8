"""Loads what is needed to tell new messages from known ones, and saves the messages."""

from collections import Counter
from operator import attrgetter
from typing import Any, NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.messages import Message
from episoded.episodes.messages.repeats import DeclaredType, Identified, KnownMessage, Repeats
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, insert_new, select_by, upsert
from episoded.store.sql.statements import Statement

# A channel may deliver repeats out of order, so this many more are loaded than it has missed.
_SPARE_CANDIDATES = 100
_ALL_CHANNELS = ""

_KNOWN = """
select namespace, message_id, content_id, position, episode_id, witness, received_at, digest, msg_type,
       destination, is_copy,
       (select e.headers from episoded_log.events e where e.position = m.position and m.channel = e.source) as headers,
       channel || array(select d.channel from deliveries d where d.message = m.position) as channels
"""
# These ids hold no space, and the driver sends one long text much faster than an array.
_BY_HASH = Statement(
    f"{_KNOWN} from messages m where message_id = any(string_to_array(:ids, ' ')) and content_id is null"
)
_BY_OWN_ID = Statement(
    f"{_KNOWN} from :batch join messages m using (message_id, content_id) order by position",
    [tables.messages.c.message_id, tables.messages.c.content_id],
)
_LOAD_COUNTS = select_by(tables.repeat_counts.c.message_id)
_SAVE_COUNTS = upsert(tables.repeat_counts)
_SAVE_ALIASES = insert_new(tables.message_aliases)
_DELETE_MESSAGES = Statement("delete from messages where position = any(:positions) returning episode_id")

_Content = tuple[str, str | None, str | None]
"""A hash of the body, and None twice; or a message's own id, the hash of its body, and its namespace."""


class _RepeatCount(NamedTuple):
    message_id: str
    channel: str
    messages: int


async def identify(db: Connection, deliveries: list[Message]) -> Identified:
    identified = Identified()
    if not deliveries:
        return identified
    by_content = await _load_repeats(db, deliveries)
    for delivery in deliveries:
        identified.add(delivery, by_content.get(_content(delivery)) if by_content else None)
    counts = [
        _RepeatCount(repeats.first_id, channel, count)
        for (_, content_id, _), repeats in by_content.items()
        if repeats.total > 1 and content_id is None
        for channel, count in [(_ALL_CHANNELS, repeats.total), *repeats.delivered.items()]
    ]
    await _SAVE_COUNTS.run(db, batch=counts)
    return identified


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
    return message.message_id, message.content_id, message.namespace if message.content_id else None


async def _load_repeats(db: Connection, deliveries: list[Message]) -> dict[_Content, Repeats]:
    """For each content that is stored already, or that the batch holds twice."""
    with_own_ids = {(each.message_id, each.content_id): each for each in deliveries if each.content_id}
    in_batch = Counter([delivery.message_id for delivery in deliveries])
    hashed = list(
        {each.message_id for each in deliveries if not each.content_id} if with_own_ids else in_batch
    )
    stored = await _BY_HASH.objects(db, _known, ids=" ".join(hashed)) if hashed else []
    hashes = [first.message_id for _, first in stored]
    stored += await _BY_OWN_ID.objects(db, _known, batch=with_own_ids.values())
    if not stored and len(in_batch) == len(deliveries):
        return {}
    found = {_content(each): Repeats(each.message_id) for each in deliveries if in_batch[each.message_id] > 1}
    for content, known in stored:
        repeats = found.setdefault(content, Repeats(known.message_id))
        repeats.total, repeats.delivered = 1, Counter(set(known.channels))
        repeats.candidates.append(known)
    for count in await _LOAD_COUNTS.objects(db, _RepeatCount, values=hashes):
        if count.channel == _ALL_CHANNELS:
            found[count.message_id, None, None].total = count.messages
        else:
            found[count.message_id, None, None].delivered[count.channel] = count.messages

    wanted: dict[str, Repeats] = {}
    for content, channel in {(_content(delivery), delivery.channel) for delivery in deliveries}:
        if (same := found.get(content)) and same.total > 1:
            numbers = range(max(2, same.delivered[channel] - _SPARE_CANDIDATES), same.total + 1)
            wanted |= dict.fromkeys(map(same.id_of, numbers), same)
    later = [known for _, known in await _BY_HASH.objects(db, _known, ids=" ".join(wanted))] if wanted else []
    for known in sorted(later, key=attrgetter("position")):
        wanted[known.message_id].candidates.append(known)
    return found


def _known(
    namespace: str | None,
    content_id: str | None,
    msg_type: str | None,
    headers: str | None,
    destination: str | None,
    is_copy: bool,
    **columns: Any,
) -> tuple[_Content, KnownMessage]:
    known = KnownMessage(**columns, kind=DeclaredType.of(msg_type, headers, destination, is_copy))
    return (known.message_id, content_id, namespace if content_id else None), known
