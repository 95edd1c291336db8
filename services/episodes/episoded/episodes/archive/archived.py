"""Keeps a batch from changing archived episodes, until an import has brought all their events back.

A late message is stored in its episode as usual, but adds to no total, and nothing is expected of it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from episoded.episodes.archive.format import Sections, episodes_in, read_sections
from episoded.episodes.archive.summaries import freeze, mentions_of
from episoded.episodes.decoding.messages import Message
from episoded.episodes.external.linking import LinkChanges
from episoded.episodes.lifecycle.assignment import RangeChanges
from episoded.episodes.lifecycle.mentions import Origin
from episoded.episodes.lifecycle.ranges import Mention
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.sql.statements import Statement

_ANY = Statement("select exists (select from archived_episodes)")
_AMONG = Statement("select episode_id from archived_episodes where episode_id = any(:episodes)")
_LAST_ARCHIVED = Statement("""
select execution_id, max(last_at) as last_at from episodes
where execution_id = any(:executions) and archived group by 1
""")
_NOTE_IMPORT = Statement(
    "insert into imports values (:position, cast(cast(:ended_at as text) as timestamptz))"
)
_TOUCH = Statement(
    "update archived_episodes set touched = true where episode_id = any(:episodes) and not touched"
)
# A file holds the events in order, so one that was cut short lacks the last.
_BRING_BACK = Statement("""
with whole as (
    delete from archived_episodes a
    where touched and (select count(*) from unnest(array[first_key, last_key]) wanted (key)
                       join episoded_log.events e using (key) where e.position < :position) = 2
    returning episode_id
)
update episodes set archived = false where episode_id in (table whole) returning episode_id
""")
_STORED_MESSAGES = Statement(
    "select position from messages where episode_id = any(:episodes) and position < :before"
)
_EXECUTIONS = Statement("select execution_key from executions where episode_id = any(:episodes)")
_BESIDE = Statement("""
with summarized as (
    select min(first_at) as since, max(last_at) as until from episodes where episode_id = any(:episodes))
select episode_id from episodes where due_at is null and not archived
   and first_at <= (select until from summarized) and last_at >= (select since from summarized)
""")


@dataclass
class Archived:
    """For one batch. In a store with no archived episode, no method runs a statement."""

    any: bool
    position: int
    """Of the batch's last event."""
    summary: Sections = field(default_factory=dict)
    """Of the summary event that ends the batch, if one does."""
    brought_back: set[str] = field(default_factory=set)
    _known: dict[str, bool] = field(default_factory=dict)

    @classmethod
    async def load(cls, db: Connection, last: Event, profiles: Profiles) -> "Archived":
        if last.kind == Kind.SUMMARY:
            summary = read_sections(last, profiles)
            await freeze(db, last, summary)
            return cls(True, last.position, summary)
        return cls(await _ANY.value(db), last.position)

    async def without(self, db: Connection, episodes: Iterable[str]) -> set[str]:
        """Those that are not archived."""
        episodes = set(episodes)
        if not self.any:
            return episodes
        if unknown := episodes - self._known.keys():
            self._known |= dict.fromkeys(unknown, False)
            self._known |= dict.fromkeys(await _AMONG.column(db, episodes=unknown), True)
        return {each for each in episodes if not self._known[each]}

    async def admit(self, db: Connection, mentions: dict[Mention, Origin]) -> dict[Mention, Origin]:
        """Leaves out the mentions that could renumber an archived episode, and adds those of the summary."""
        if self.any and mentions:
            rows = await _LAST_ARCHIVED.rows(db, executions={each.execution_id for each in mentions})
            ends = {row["execution_id"]: row["last_at"] for row in rows}
            mentions = {
                each: origin
                for each, origin in mentions.items()
                if each.execution_id not in ends or each.at > ends[each.execution_id]
            }
        if self.summary:
            mentions = mentions | dict.fromkeys(mentions_of(self.summary), Origin(self.position, live=True))
        return mentions

    async def bring_back(
        self,
        db: Connection,
        events: list[Event],
        messages: Collection[Message],
        ranges: RangeChanges,
        links: LinkChanges,
    ) -> None:
        """At the end of an import. To the later steps, it is as if all their messages had just moved into them."""
        last = events[-1]
        if last.kind == Kind.SETTLE:
            await _NOTE_IMPORT.run(db, position=last.position, ended_at=last.fields().get("ended_at"))
        if not self.any or all(event.live for event in events):
            return
        await _TOUCH.run(db, episodes={each.episode_id for each in messages} | links.episodes)
        if last.kind == Kind.SETTLE and (back := set(await _BRING_BACK.column(db, position=last.position))):
            self.brought_back, self._known = back, {}
            ranges.moved_messages.update(
                await _STORED_MESSAGES.column(db, episodes=back, before=events[0].position)
            )
            ranges.shrunk_episodes |= back
            links.with_changed_execution |= back
            links.moved_executions += await _EXECUTIONS.column(db, episodes=back)

    async def beside_summary(self, db: Connection) -> set[str]:
        """The settled episodes that ran at the same time. A finding may rest on what else ran."""
        return set(await _BESIDE.column(db, episodes=episodes_in(self.summary))) if self.summary else set()
