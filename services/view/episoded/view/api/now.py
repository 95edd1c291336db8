"""What the Now page needs beyond the lists: running episodes with their accounts, busy agents, and a day's traffic."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from episoded.view.api.connections import ViewConnections
from episoded.view.api.paced import PacedReading

MOST_RUNNING, MOST_AGENTS = 8, 12
_URGENCY = "open_alerts = 0, started_at desc, episode_id"

_RUNNING = f"""
with running as (
    select episode_id, workflow, namespace, run_id, status, integrity, integrity_reason, started_at, last_activity_at,
           message_count, open_alerts
    from episoded.episodes where status in ('running', 'draining')
), shown as (
    select *, (
        select coalesce(json_agg(a order by first_at nulls first, msg_type, consumer), '[]') from (
            select msg_type, consumer, announced, seen, case when consumer is not null then consumed end as consumed,
                   lost, unknown, pending, first_at
            from episoded.accounts where episode_id = e.episode_id
        ) a
    ) as stages
    from (select * from running order by {_URGENCY} limit {MOST_RUNNING}) e
)
select json_build_object(
    'total', (select count(*) from running), 'any', exists (select from episoded.episodes),
    'episodes', (select coalesce(json_agg(shown order by {_URGENCY}), '[]') from shown)
)::text
"""

# An imported agent says nothing of the present, nor does one that left long ago with no work waiting.
_AGENTS = f"""
with present as (
    select *, row_number() over (
        order by backlog desc, state <> 'disconnected', state = 'gone', namespace, agent) as place
    from episoded.agents where live and (state <> 'gone' or backlog > 0 or since > now() - interval '1 day')
)
select json_build_object(
    'total', count(*),
    'agents', coalesce(json_agg(to_jsonb(present) - 'place' order by place) filter (where place <= {MOST_AGENTS}), '[]')
)::text from present
"""

# Messages have no index by time alone. They are reached through the episodes that were active in the day, so that the
# work is in proportion to the day's traffic and not to the store. A missing message has no time, and takes its alert's.
_TRAFFIC = """
with day as (
    select step, origin, date_bin(step, now(), origin) - interval '1 day' + step as since
    from (values (interval '30 minutes', timestamptz '2000-01-01Z')) bins (step, origin)
), active as materialized (
    select episode_id, integrity from episoded.episodes where last_activity_at >= (select since from day)
), sent as (
    select bin.* from active e, day, lateral (
        select date_bin(step, sent_at, origin) as at, count(*) as messages from episoded.messages
        where episode_id = e.episode_id and sent_at >= since group by 1
    ) bin
    union all
    select bin.* from day, lateral (
        select date_bin(step, sent_at, origin), count(*) from episoded.messages
        where episode_id is null and sent_at >= since group by 1
    ) bin
), lost as (
    select date_bin(step, m.sent_at, origin) as at, count(*) as messages from day, episoded.messages m
    where m.sent_at >= since and m.position in (
        select position from episoded.verdicts
        where verdict in ('unconsumed', 'failed') and deadline >= (select since from day))
    group by 1
    union all
    select date_bin(step, raised_at, origin), message_count from day, episoded.alerts
    where kind = 'missing' and state = 'open' and raised_at >= since
), periods as (
    select at as started_at, at + step as ended_at, coalesce(sent.messages, 0) as messages,
           coalesce(lost.messages, 0) as lost
    from day cross join generate_series(since, now(), step) at
    left join (select at, sum(messages) as messages from sent group by 1) sent using (at)
    left join (select at, sum(messages) as messages from lost group by 1) lost using (at)
)
select json_agg(periods order by started_at)::text from periods
"""


def now_routes(connections: ViewConnections) -> APIRouter:
    router = APIRouter(prefix="/api/now", tags=["now"])

    async def read(query: str) -> str:
        async with connections.connection() as db:
            text: str = await db.fetchval(query)
        return text

    running_now = PacedReading(partial(read, _RUNNING), least_seconds=1, factor=10)
    agents_now = PacedReading(partial(read, _AGENTS), least_seconds=1, factor=10)
    traffic_today = PacedReading(partial(read, _TRAFFIC), least_seconds=3, factor=50)

    @router.get("/running", response_model=dict[str, Any])
    async def running() -> Response:
        """The `total` of running and draining episodes, and a few with their accounts: alerting first, then newest."""
        return Response(await running_now.get(), media_type="application/json")

    @router.get("/agents", response_model=dict[str, Any])
    async def agents() -> Response:
        """The `total` of live agents that are there or left within a day, and a few: longest backlog first."""
        return Response(await agents_now.get(), media_type="application/json")

    @router.get("/traffic", response_model=list[dict[str, Any]])
    async def traffic() -> Response:
        """For each half hour of the last day, the `messages` that were sent, and how many are `lost`."""
        return Response(await traffic_today.get(), media_type="application/json")

    return router
