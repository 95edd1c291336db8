"""The rows of the view `flows`, over the latest messages only, so that a large store is as quick as a small one."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from episoded.store.database import Connection

DEFAULT_MESSAGES, MAX_MESSAGES = 20_000, 1_000_000

# The planner would rather read whole tables than look up some thousands of rows in each.
BY_INDEX_ONLY = (
    "set local enable_seqscan = off; set local enable_hashjoin = off; set local enable_mergejoin = off"
)
_LATEST = """
select episode_id, message_count from episoded.episodes
where ($1::text is null or workflow = $1 or ($1 = '' and workflow is null))
  and ($2::text is null or variant = $2 or ($2 = '' and variant is null))
  and ($3::text is null or episode_id = $3) and started_at is not null and archived_at is null
order by started_at desc
"""
_START_OF_LAST = (
    "select sent_at from episoded.messages where episode_id = $1 order by sent_at desc offset $2 - 1 limit 1"
)
FLOW_TOTALS = """
count(*) filter (where missing = 0) as messages,
count(*) filter (where verdict in ('unconsumed', 'failed')) + sum(missing)::bigint as lost,
percentile_cont(0.5) within group (order by extract(epoch from wait)::float) as median_wait,
percentile_cont(0.99) within group (order by extract(epoch from wait)::float) as p99_wait,
count(*) filter (where verdict = 'unknown') as unknown, count(*) filter (where verdict = 'pending') as pending,
sum(missing)::bigint as missing
"""
"""The view's totals over a group of `handoffs`, with waits in seconds."""
_FLOWS = f"""
select workflow, sender, msg_type, consumer, {FLOW_TOTALS}, min(sent_at) as first_at, max(sent_at) as last_at,
       (array_agg(episode_id order by sent_at desc) filter (where verdict in ('unconsumed', 'failed', 'missing')))[1]
           as last_lossy_episode_id
from (select * from episoded.handoffs where episode_id = any($1)
      union all
      select * from episoded.handoffs where episode_id = $2 and sent_at >= $3) latest
group by 1, 2, 3, 4 order by workflow, first_at, 2, 3, 4
"""
_WORKFLOWS = """
select workflow, variant, count(*) as episodes from episoded.episodes
group by 1, 2 order by max(started_at) desc nulls last limit 200
"""


class Selection(NamedTuple):
    """An empty workflow or variant means the episodes that have none."""

    workflow: str | None = None
    variant: str | None = None
    episode_id: str | None = None


@dataclass
class _Window:
    whole: list[str] = field(default_factory=list)
    cut: str | None = None
    """An episode that is too large to be read whole."""
    cut_at: datetime | None = None
    partial: bool = False


async def read_flows(
    db: Connection, selection: Selection, messages: int = DEFAULT_MESSAGES
) -> list[dict[str, Any]]:
    """Whole episodes, newest first, until they hold that many messages. Needs a transaction."""
    await db.execute(BY_INDEX_ONLY)
    window = await _window(db, selection, messages)
    rows = await db.fetch(_FLOWS, window.whole, window.cut, window.cut_at)
    return [dict(row, partial=window.partial) for row in rows]


async def list_workflows(db: Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in await db.fetch(_WORKFLOWS)]


async def _window(db: Connection, selection: Selection, messages: int) -> _Window:
    window, room = _Window(), messages
    async for episode_id, count in db.cursor(_LATEST, *selection, prefetch=1000):
        if room <= 0:
            window.partial = True
            break
        if count > messages:
            window.cut, window.partial = episode_id, True
            window.cut_at = await db.fetchval(_START_OF_LAST, episode_id, room)
            break
        window.whole.append(episode_id)
        room -= max(count, 1)
    return window
