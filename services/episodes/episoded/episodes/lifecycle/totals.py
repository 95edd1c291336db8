"""Adds a batch's messages and receipts to the totals of their episodes and agents.

Totals are only ever added to. An episode that loses a message is therefore *recounted* from nothing.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.clock import Clock
from episoded.episodes.lifecycle.status import Episode, ExternalSummary, MessageGroup
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.sql.derived import delete_by, names, update, upsert
from episoded.store.sql.statements import Statement

_TOTALS = [
    each.name for each in fields(Episode) if each.name in tables.episodes.c and each.name != "episode_id"
]
_GROUPED = """
select episode_id, sender, msg_type, live, count(*) as messages, min(sent_at) as first_at, max(sent_at) as last_at,
       max(received_at) as last_received_at
"""
_MESSAGE_GROUPS = Statement(f"""
{_GROUPED} from messages where (position between :first and :last or position = any(:moved))
                           and episode_id <> all(:recounted) and episode_id is not null
group by 1, 2, 3, 4
union all
{_GROUPED} from messages where episode_id = any(:recounted) group by 1, 2, 3, 4
""")
_RECEIPT_GROUPS = Statement("""
select m.episode_id, r.agent, min(r.at) as first_at, max(coalesce(r.finished_at, r.at)) as last_at
from messages m join receipts r on r.message = m.position
where (m.position = any(:messages) or m.episode_id = any(:recounted)) and m.episode_id is not null
  and (r.namespace = m.namespace) is not false
group by 1, 2
""")
_LOAD_EPISODES = Statement(f"""
select e.episode_id, e.profile, {names(_TOTALS, "e")},
       (select ({names(ExternalSummary._fields, "s")}) from external_summaries s where s.episode_id = e.episode_id)
           as summary
from episodes e
where (episode_id = any(:episodes) and not archived)
   or (live and due_at <= :live_horizon) or (not live and due_at <= :past_horizon)
""")
_SAVE_EPISODES = update(tables.episodes, _TOTALS)
_DELETE_AGENTS = delete_by(tables.episode_agents.c.episode_id)
_LOAD_AGENTS = Statement(
    "select a.* from :batch join episode_agents a using (episode_id, agent)",
    list(tables.episode_agents.primary_key),
)
_SAVE_AGENTS = upsert(tables.episode_agents)


class _ReceiptGroup(NamedTuple):
    """One agent's receipts for an episode's messages."""

    episode_id: str
    agent: str
    first_at: datetime
    last_at: datetime


class _EpisodeAgent(NamedTuple):
    """A row of `episode_agents`."""

    episode_id: str
    agent: str
    kind: str
    runner: bool
    records: bool
    first_at: datetime
    last_at: datetime

    def merged(self, other: "_EpisodeAgent") -> "_EpisodeAgent":
        return self._replace(
            runner=self.runner or other.runner,
            records=self.records or other.records,
            first_at=min(self.first_at, other.first_at),
            last_at=max(self.last_at, other.last_at),
        )


class Additions(NamedTuple):
    """What a batch adds to the totals."""

    first_position: int
    last_position: int
    has_messages: bool
    moved_messages: set[int]
    messages_with_new_receipts: set[int]
    recounted_episodes: set[str]
    other_episodes: set[str]
    """Those to be loaded and saved although they may have no new message."""


@dataclass
class TotalChanges:
    before: dict[str, Episode]
    """Each episode that was added to, or whose silence ran out, as it was before the batch."""
    added_to: set[str]
    with_new_agents: set[str]
    """Episodes that gained an agent, or learned that one of their agents records."""
    settled: set[str]
    """Those of `before` that are now neither running nor draining."""


async def update_totals(db: Connection, added: Additions, profiles: Profiles, clock: Clock) -> TotalChanges:
    recounted, with_receipts = (
        added.recounted_episodes,
        added.messages_with_new_receipts | added.moved_messages,
    )
    messages: list[MessageGroup] = []
    if added.has_messages or added.moved_messages or recounted:
        messages = await _MESSAGE_GROUPS.objects(
            db,
            MessageGroup,
            first=added.first_position,
            last=added.last_position,
            moved=added.moved_messages,
            recounted=recounted,
        )
    receipts: list[_ReceiptGroup] = []
    if with_receipts or recounted:
        receipts = await _RECEIPT_GROUPS.objects(
            db, _ReceiptGroup, messages=with_receipts, recounted=recounted
        )
    added_to = {each.episode_id for each in messages} | {each.episode_id for each in receipts}
    added_to |= recounted | added.other_episodes
    before = await _load_episodes(db, added_to, profiles, clock)

    episodes = {name: each.emptied() if name in recounted else replace(each) for name, each in before.items()}
    # An archived episode is not loaded, and takes nothing in.
    messages = [each for each in messages if each.episode_id in episodes]
    receipts = [each for each in receipts if each.episode_id in episodes]
    for group in messages:
        episodes[group.episode_id].add(group)
    horizons = clock.horizon(live=True), clock.horizon(live=False)
    for episode in episodes.values():
        episode.update_status(*horizons)

    await _SAVE_EPISODES.run(db, batch=episodes.values())
    if recounted:
        await _DELETE_AGENTS.run(db, values=recounted)
    with_new_agents = await _save_agents(db, list(_agents_in(episodes, messages, receipts)))
    settled = {name for name, each in episodes.items() if each.status not in ("running", "draining")}
    return TotalChanges(before, added_to, recounted | with_new_agents, settled)


async def _load_episodes(
    db: Connection, wanted: Collection[str], profiles: Profiles, clock: Clock
) -> dict[str, Episode]:
    """The wanted ones, and those whose status is due to change."""
    rows = await _LOAD_EPISODES.rows(
        db, episodes=wanted, live_horizon=clock.horizon(live=True), past_horizon=clock.horizon(live=False)
    )
    episodes = {}
    for row in map(dict, rows):
        reader, summary = await profiles.at(db, row.pop("profile")), row.pop("summary")
        episodes[row["episode_id"]] = Episode(reader, summary=summary and ExternalSummary(*summary), **row)
    return episodes


def _agents_in(
    episodes: dict[str, Episode], messages: Iterable[MessageGroup], receipts: Iterable[_ReceiptGroup]
) -> Iterable[_EpisodeAgent]:
    for sent in messages:
        if sent.sender:
            reader = episodes[sent.episode_id].reader
            kind = reader.kind(sent.sender)
            runner = kind in reader.profile.agents.runners or sent.msg_type in reader.profile.episodes.starts
            yield _EpisodeAgent(
                sent.episode_id, sent.sender, kind, runner, False, sent.first_at, sent.last_at
            )
    for taken in receipts:
        kind = episodes[taken.episode_id].reader.kind(taken.agent)
        yield _EpisodeAgent(taken.episode_id, taken.agent, kind, False, True, taken.first_at, taken.last_at)


async def _save_agents(db: Connection, additions: list[_EpisodeAgent]) -> set[str]:
    """Returns the episodes that gained an agent, or learned that one records."""
    distinct = {(each.episode_id, each.agent): each for each in additions}
    stored = await _LOAD_AGENTS.objects(db, _EpisodeAgent, batch=distinct.values())
    agents = {(each.episode_id, each.agent): each for each in stored}
    changed = set()
    for each in additions:
        known = agents.get((each.episode_id, each.agent))
        agents[each.episode_id, each.agent] = known.merged(each) if known else each
        if known is None or (each.records and not known.records):
            changed.add(each.episode_id)
    await _SAVE_AGENTS.run(db, batch=agents.values())
    return changed
