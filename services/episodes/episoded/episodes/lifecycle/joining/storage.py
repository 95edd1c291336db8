"""Loads and saves `message_links`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.link_values import Link
from episoded.episodes.lifecycle.joining.rules import NAMED, RANKS_IN_A_DEPTH, UNPLACED, Offer, Seeker
from episoded.store.database import Connection
from episoded.store.sql.derived import select_by
from episoded.store.sql.statements import Statement

_LINKS, _MESSAGES = tables.message_links.c, tables.messages.c
RANK_OF_MESSAGE = f"coalesce(m.link_rank, case when m.episode_id is null then {UNPLACED} else {NAMED} end)"
_LINKS_OF = select_by(_LINKS.message)
_MESSAGES_WITH_REFS = Statement(f"""
select position, sent_at, episode_id, {RANK_OF_MESSAGE} as link_rank,
       array(select ref from message_refs r where r.message = m.position and ref is not null) as refs
from messages m where position = any(:positions)
""")
_OFFERED = (
    "select value, depth, sent_at, episode_id, message from message_links l where l.value = batch.value"
)
_AT_LOWEST_DEPTH = f"{_OFFERED} and l.depth = lowest.depth"
# Of each value, only the offers of the lowest depth count, and of those only the ones around the seekers' times.
_OFFERS = Statement(
    f"""
    select found.* from :batch
    cross join lateral (select min(depth) as depth from message_links l where l.value = batch.value) lowest
    cross join lateral (
        ({_AT_LOWEST_DEPTH} and sent_at < batch.first_at order by sent_at desc, episode_id desc limit 1)
        union all
        ({_AT_LOWEST_DEPTH} and sent_at between batch.first_at and batch.last_at)
        union all
        ({_AT_LOWEST_DEPTH} and sent_at > batch.last_at order by sent_at, episode_id limit 1)) found
    """,
    [_LINKS.value, *tables.episodes.c["first_at", "last_at"]],
)
_OFFERS_OF_REFS = Statement(f"""
select r.ref as value, coalesce(m.link_rank, 0) / {RANKS_IN_A_DEPTH} as depth, m.sent_at, m.episode_id, r.message
from message_refs r join messages m on m.position = r.message where r.ref = any(:refs) and m.episode_id is not null
""")
_SEEKERS = Statement(
    f"""
    select distinct found.message from :batch cross join lateral (
        select message from message_links l
        where l.value = batch.value and l.seeks and l.link_rank > {NAMED}
          and (l.link_rank, l.sent_at) >= (batch.link_rank, batch.sent_at) offset 0) found
    """,
    list(_LINKS["value", "link_rank", "sent_at"]),
)
_PLACE_MESSAGES = Statement(
    f"""
    update messages m set episode_id = batch.episode_id, link_rank = nullif(batch.link_rank, {UNPLACED})
    from :batch where m.position = batch.position
    """,
    list(_MESSAGES["position", "episode_id", "link_rank"]),
)
_COPY_PLACES = Statement(f"""
update message_links l set episode_id = m.episode_id, sent_at = m.sent_at, link_rank = {RANK_OF_MESSAGE},
    depth = case when m.episode_id is not null and l.offers then coalesce(m.link_rank, 0) / {RANKS_IN_A_DEPTH} end
from messages m where m.position = any(:positions) and l.message = m.position
""")


class LinkRow(NamedTuple):
    """A row of `message_links`."""

    message: int
    precedence: int
    value: bytes
    seeks: bool
    offers: bool
    sent_at: datetime
    episode_id: str | None
    link_rank: int
    depth: int | None

    @classmethod
    def of(cls, link: Link, message: int, sent_at: datetime, episode_id: str | None) -> "LinkRow":
        """For a message that has not joined by a link."""
        rank, depth = (NAMED, None if link.is_ref else 0) if episode_id else (UNPLACED, None)
        row = (message, link.precedence, link.value, link.seeks, not link.is_ref)
        return cls(*row, sent_at, episode_id, rank, depth)


class Change(NamedTuple):
    """An offer came or went. It concerns the seekers of its value from this rank and time on."""

    value: bytes
    link_rank: int
    sent_at: datetime


class _Wanted(NamedTuple):
    value: bytes
    first_at: datetime
    last_at: datetime


async def load_messages(db: Connection, positions: Collection[int]) -> list[Seeker]:
    if not positions:
        return []
    links = defaultdict(list)
    for row in await _LINKS_OF.objects(db, LinkRow, values=positions):
        links[row.message].append(Link(row.value, row.precedence, row.seeks))
    rows = await _MESSAGES_WITH_REFS.rows(db, positions=positions)
    return [Seeker(links=links[row["position"]], **row) for row in rows]


async def load_offers(db: Connection, seekers: Iterable[Seeker]) -> list[Offer]:
    times, refs = defaultdict(list), set()
    for seeker in seekers:
        for link in seeker.links:
            if link.is_ref:
                refs.add(link.value)
            elif link.seeks:
                times[link.value].append(seeker.sent_at)
    wanted = [_Wanted(value, min(sent), max(sent)) for value, sent in times.items()]
    offers = await _OFFERS.objects(db, Offer, batch=wanted)
    return offers + (await _OFFERS_OF_REFS.objects(db, Offer, refs=refs) if refs else [])


async def seekers_concerned_by(db: Connection, changes: Iterable[Change]) -> set[int]:
    widest = {change.value: change for change in sorted(changes, reverse=True)}
    return set(await _SEEKERS.column(db, batch=widest.values()))


async def save_places(db: Connection, seekers: Collection[Seeker]) -> None:
    await _PLACE_MESSAGES.run(db, batch=seekers)
    await copy_places_to_links(db, [each.position for each in seekers])


async def copy_places_to_links(db: Connection, positions: Collection[int]) -> None:
    if positions:
        await _COPY_PLACES.run(db, positions=positions)
