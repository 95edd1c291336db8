"""The log into messages, episodes and participants."""

from dataclasses import dataclass
from datetime import datetime

from episoded.episodes.agents import sessions as lives
from episoded.episodes.agents.reports import save_reports
from episoded.episodes.clock import Clock, advance
from episoded.episodes.decoding.batches import Decoder
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.external.linking import Joined, join
from episoded.episodes.external.rows import mirror
from episoded.episodes.gaps import Gap, end_abandoned_gaps, save_gaps
from episoded.episodes.lifecycle import assignment as placement
from episoded.episodes.lifecycle import totals
from episoded.episodes.lifecycle.ranges import Mark
from episoded.episodes.lifecycle.status import Episode, load_episodes, save_episodes
from episoded.episodes.messages import identity, receipts
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection, columns
from episoded.store.events import Event, Kind
from episoded.store.projector.projection import Batch

_SAVE_REJECTS = "insert into rejects select * from unnest($1::bigint[], $2::text[]) on conflict do nothing"
_NEXT_DUE = """
select least((select min(due_at) from episodes where live and due_at is not null),
             (select min(due_at) from lives where live and due_at is not null))
"""


@dataclass
class Changes:
    """What a batch changed, for the projections that follow."""

    clock: Clock
    profiles: Profiles
    messages: list[Message]
    """New, or rewritten from a better sighting."""
    moved: set[int]
    """Messages of earlier batches whose episode or times changed."""
    receipted: set[int]
    """Messages whose receipts changed."""
    unmatched: list[datetime]
    """When those receipts were received that have just lacked a message, or ceased to."""
    records: list[Reported]
    gaps: list[Gap]
    episodes: dict[str, Episode]
    """Those whose totals or status may have changed."""
    recast: set[str]
    """Episodes whose participants changed."""
    concerned: set[str]
    """Every episode about which anything may have changed, even one that is no more."""
    joined: Joined


class EpisodeProjection:
    version = 1

    def __init__(self) -> None:
        self._profiles = Profiles()
        self._decoder = Decoder(self._profiles)

    async def prepare(self, batches: list[list[Event]]) -> None:
        await self._decoder.prepare(batches)

    async def start_over(self, db: Connection) -> None:
        await self._profiles.start_over(db)

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        events, profiles = batch.events, self._profiles
        await profiles.refresh(db)
        clock = await advance(db, events)
        decoded, gaps = await self._decoder.take(events)
        mirrored = await mirror(db, [event for event in events if event.kind == Kind.ROW], profiles, decoded)
        if decoded.rejects:
            await db.execute(_SAVE_REJECTS, *columns(decoded.rejects.items()))
        await save_gaps(db, gaps)
        if events[-1].kind == Kind.SOURCES:
            gaps += await end_abandoned_gaps(db, events[-1])

        sighted, placed = await self._identify(db, decoded.messages, mirrored.marks)
        messages = list(sighted.messages.values())
        # Totals can only be added to, so an episode that loses a message is counted afresh.
        recounted = placed.left | await sighted.save(db)
        moved = sighted.improved.union(placed.moved)
        joined = await join(db, mirrored, placed, messages, decoded.records, profiles)
        recounted |= joined.shrunk

        refs = [message.digest for message in messages if message.digest] + [
            ref for ref, _ in sighted.aliases
        ]
        receipted, unmatched = await receipts.save_receipts(db, decoded.records, refs)
        await receipts.save_causes(db, decoded.records)

        tallies = await totals.tally_messages(db, events[0].position, events[-1].position, moved, recounted)
        receivers = await totals.tally_receivers(db, receipted | moved, recounted)
        touched = {row.episode_id for row in tallies} | {row.episode_id for row in receivers}
        touched |= placed.named | recounted | joined.episodes
        episodes = await load_episodes(db, touched, profiles, clock)
        episodes |= {name: episodes[name].emptied() for name in recounted if name in episodes}
        for tally in tallies:
            episodes[tally.episode_id].count(tally)
        for episode in episodes.values():
            episode.settle(clock)
        await save_episodes(db, episodes.values())

        recast = recounted | await totals.save_actors(db, episodes, tallies, receivers, recounted)
        touched |= await lives.update_lives(db, await save_reports(db, decoded.records, profiles), clock)
        touched |= await lives.episodes_since(db, mirrored.lives_since)
        recast |= await lives.update_presences(db, touched)

        if events[-1].kind == Kind.PROFILE:
            await profiles.add(db, events[-1])
        concerned = touched.union(episodes)
        batch.leave(
            Changes(
                clock,
                profiles,
                messages,
                moved,
                receipted,
                unmatched,
                decoded.records,
                gaps,
                episodes,
                recast,
                concerned,
                joined,
            )
        )
        due_at: datetime | None = await db.fetchval(_NEXT_DUE)
        return due_at

    async def _identify(
        self, db: Connection, sightings: list[Message], marks: dict[Mark, bool]
    ) -> tuple[identity.Sorted, placement.Placed]:
        """Only a new start message begins an episode, and the rest are told apart by their episodes."""
        sighted = identity.Sorted()
        starts, others = placement.split_starts(sightings, self._profiles)
        await sighted.take(db, starts)
        marks = placement.marks_of(sighted.messages.values(), others) | marks
        placed = await placement.note_marks(db, marks, self._profiles)
        await placement.place(db, sightings)
        await sighted.take(db, others)
        return sighted, placed
