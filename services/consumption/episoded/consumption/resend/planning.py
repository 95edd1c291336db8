"""Loads what a resend's plan is made of."""

from datetime import datetime

from episoded.consumption.rules.resends import Habits, KnownAgent, Lost, Plan, Route, make_plan
from episoded.episodes.decoding.messages import Witness
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection

# Those that have been consumed since are loaded too, so that the plan can say why it skips them.
_LOST = f"""
with counted as (
    select o.message, max(o.within) as within,
           coalesce(array_agg(distinct o.consumer) filter (where o.verdict = a.kind), array[]::text[]) as lost_by,
           bool_or(o.verdict = 'unconsumed' and o.reason not like '%committed but not answered%') as maybe_undelivered
    from alerts a join lateral (
        select * from obligations o where o.episode_id = a.episode_id and o.verdict in ('unconsumed', 'failed')
        union all
        select * from obligations o where o.episode_id = a.episode_id and evidence_at - received_at > within
                                      and o.verdict = 'late'
    ) o on o.verdict in (a.kind, 'late') and o.consumer = a.consumer and o.msg_type is not distinct from a.msg_type
       and (a.episode_id <> '' or o.namespace = coalesce(a.namespace, ''))
    where a.{{column}} = $1 and a.kind in ('unconsumed', 'failed') group by o.message
)
select m.position, m.message_id, m.episode_id, m.namespace, m.msg_type, m.file_name as filename, m.received_at,
       lost_by, within, maybe_undelivered, m.is_copy, is_enclosed, e.source,
       case when is_enclosed then coalesce(m.best_delivery, m.position) else e.position end as event,
       case when is_enclosed then m.destination else e.destination end as destination,
       (m.episode_id, m.namespace, m.msg_type, m.digest, regexp_replace(m.message_id, '~[0-9]+$', ''),
        e.origin::jsonb ->> 'key')::text as work,
       array(select consumer from obligations o where o.message = m.position
             union select consumer from unexpected_consumptions u where u.message = m.position
             except select unnest(lost_by) order by 1) as taken_by,
       exists (select from messages c join obligations o on o.message = c.position
               where c.digest = m.digest and c.position > m.position and c.episode_id is not distinct from m.episode_id
                 and o.consumer = any(lost_by) and o.verdict = 'pending') as copy_is_pending,
       r.at as resent_at, r.who as resent_by, r.outcome as resend_outcome
from counted join messages m on m.position = counted.message
left join lateral (
    select e.position, e.source, e.destination, e.origin from episoded_log.events e
    where e.position = any(m.position || array(select position from deliveries d where d.message = m.position))
      and e.kind = 'message' and coalesce(sha256(e.body) = m.digest, e.body is null)
    order by e.source = 'http', e.destination is null, e.position limit 1
) e on true
cross join lateral (
    select e.position is null and m.witness in ({Witness.SENDER:d}, {Witness.RECEIVER:d}) as is_enclosed
) enclosed
left join lateral (
    select at, who, outcome from resends r
    where r.message_id = m.message_id and r.episode_id is not distinct from m.episode_id and outcome <> 'refused'
    order by at desc limit 1
) r on true
"""
_AGENTS = "select agent, namespace, kind, state, subscriptions from episoded.agents where live"
# A receipt that never finished does not show what its handler does.
_ACTED = """
select kind, msg_type, bool_or(acted) from (
    select coalesce(k.declared ->> r.agent, a.kind) as kind, m.msg_type, r.outcome <> 'received' as acted
    from messages m join receipts r on r.message = m.position
    join episode_agents a using (episode_id, agent) left join participant_kinds k using (episode_id)
    where m.episode_id = any($1::text[]) and m.msg_type = any($2::text[])
      and (r.outcome <> 'received' or r.finished_at is not null)
    union all
    select consumer, msg_type, true from unexpected_consumptions where episode_id = any($1::text[])
) seen group by 1, 2
"""
_OTHER_FAULTS = """
select coalesce(sum(message_count) filter (where kind = 'missing'), 0) as missing, bool_or(not live) as imported,
       array_agg(distinct (select file from archived_episodes e where e.episode_id = alerts.episode_id))
           filter (where kind in ('unconsumed', 'failed')) as archives
from alerts where {column} = $1 and resolved_at is null
"""


async def load_plan(db: Connection, column: str, name: str, route: Route, now: datetime) -> Plan:
    """For the alerts that have `name` in that column of `alerts`."""
    lost = [Lost(**row) for row in await db.fetch(_LOST.format(column=column), name)]
    agents = [KnownAgent(**row) for row in await db.fetch(_AGENTS)] if lost else []
    plan = make_plan(lost, agents, route, now, await _load_habits(db, lost))
    (others,) = await db.fetch(_OTHER_FAULTS.format(column=column), name)
    if others["missing"]:
        plan.warnings.append(
            f"{others['missing']:,} more never reached the bus, so only their sender can send them"
        )
    if archives := list(filter(None, others["archives"] or ())):
        more = f" and {len(archives) - 1:,} more" if archives[1:] else ""
        plan.warnings.append(
            f"archived messages are left out; to send them, first import {archives[0]}{more}"
        )
    if others["imported"] and plan.messages:
        plan.warnings.append(
            "these come from an import, which cannot show whether they have been consumed since"
        )
    return plan


async def _load_habits(db: Connection, lost: list[Lost]) -> Habits:
    """The live profile is the one that describes today's agents."""
    profiles = Profiles()
    await profiles.refresh(db)
    rows = await db.fetch(_ACTED, {each.episode_id for each in lost}, {each.msg_type for each in lost})
    acted = {(kind, msg_type): acted for kind, msg_type, acted in rows}
    return Habits(profiles.in_force(live=True).profile.expect, acted)
