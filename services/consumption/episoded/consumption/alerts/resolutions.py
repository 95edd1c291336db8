"""Remembers what each open alert is about, so that it can say what became of that when it resolves."""

from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.alerts.fault_totals import UNCOUNTED
from episoded.consumption.rules import resolutions
from episoded.consumption.rules.alerts import Alert, AlertKind
from episoded.consumption.rules.resolutions import AgentNow, HolesNow, MessagesNow, Resolution, RunNow
from episoded.episodes.agents.session import AgentSession
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_OF_MESSAGES = (AlertKind.UNCONSUMED, AlertKind.FAILED)
_REMEMBER_MESSAGES = Statement(f"""
insert into alerted_messages
select alert_id, unnest(messages) from (
    select alert_id(episode_id, namespace, verdict, msg_type, consumer) as alert_id, array_agg(message) as messages
    from ({UNCOUNTED}) o group by episode_id, namespace, verdict, msg_type, consumer
) at_fault
on conflict do nothing
""")
_REMEMBER_AGENTS = Statement("""
insert into alerted_agents
select distinct on (1, 2) alert_id(episode_id, namespace, kind, null, consumer), agent, at, cause
from run_faults where episode_id = any(:episodes) and kind = 'agent_lost' and agent is not null order by 1, 2, 3, 4
on conflict (alert_id, agent) do update set lost_at = excluded.lost_at, cause = excluded.cause
""")
_REMEMBER_HOLES = Statement("""
insert into alerted_holes
select alert_id(episode_id, namespace, 'missing', msg_type, null), first_number, size
from missing_ranges where episode_id = any(:episodes) and state = 'missing' and first_number is not null
on conflict do nothing
""")
_REMEMBER = {
    _REMEMBER_AGENTS: (AlertKind.AGENT_LOST,),
    _REMEMBER_HOLES: (AlertKind.MISSING,),
}
_FORGET = [
    Statement(f"delete from {table.name} where alert_id = any(:alerts)")
    for table in (tables.alerted_messages, tables.alerted_agents, tables.alerted_holes)
]

# Where several expectations apply to a message and a consumer, one that was not met speaks for them all.
_MESSAGES_NOW = Statement("""
select o.verdict, count(*) as messages, shown_text(min(o.reason)) as reason,
       coalesce(o.episode_id <> :episode, false) as moved
from alerted_messages a left join lateral (
    select * from obligations o where o.message = a.message and o.consumer = :consumer
    order by o.verdict in ('consumed', 'late'), o.expectation limit 1
) o on true
where a.alert_id = :alert group by 1, 4
""")
# Messages that have no numbers have all been seen if the total stands and no hole is left.
# A numbering that restarts also fills a hole, but with other messages.
_HOLES_NOW = Statement("""
select coalesce(
           (select range_agg(numrange(first_number, cast(first_number as numeric) + size)) <@ (
                select coalesce(range_agg(numrange(first, cast(last as numeric) + 1)), '{}')
                from unnest(t.firsts, t.lasts) run (first, last))
            from alerted_holes where alert_id = :alert),
           i.counts -> cast(:msg_type as text) ->> 'announced' is not null and hole.state is null)
       and t.repeated_number is null as all_seen,
       i.counts -> cast(:msg_type as text) ->> 'problem' as problem, hole.state, hole.reason
from episode_integrity i
left join tallies t on (t.episode_id, t.msg_type) = (i.episode_id, :msg_type)
left join lateral (
    select state, reason from missing_ranges r where (r.episode_id, r.msg_type) = (i.episode_id, :msg_type)
    order by state desc, first_number limit 1
) hole on true
where i.episode_id = :episode
""")
_HAS_APPEARED = Statement("select silent ? :consumer from participant_kinds where episode_id = :episode")
_RUN_NOW = Statement("select status, outcome, end_at from episodes where episode_id = :episode")
_AGENTS_NOW = Statement("""
select a.agent, a.lost_at, a.cause, s.last_seen_at,
       exists (select from agent_sessions later
               where (later.agent, later.namespace, later.witness) = (a.agent, s.namespace, 'broker')
               and later.born_at >= a.lost_at) as subscribed_again,
       (select last_at from episode_agents e where (e.episode_id, e.agent) = (:episode, a.agent)) as last_acted_at,
       exists (select from run_faults f where (f.episode_id, f.kind, f.agent) = (:episode, 'agent_lost', a.agent))
           as still_lost,
       (select min(reason) from gaps where coalesce(ended_at, 'infinity') >= s.last_seen_at) as gap_reason
from alerted_agents a left join lateral (
    select s.* from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
    where (o.episode_id, o.agent) = (:episode, a.agent) and s.born_at <= a.lost_at
    order by s.last_seen_at desc, s.witness, s.born_at limit 1
) s on true
where a.alert_id = :alert
""")
_SESSIONS = Statement("""
select s.* from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
where (o.episode_id, o.agent) = (:episode, :agent) and s.born_at <= :lost_at
  and s.alive_until >= cast(:lost_at as timestamptz) - interval '1 minute'
""")


async def remember_messages(db: Connection, episodes: Collection[str]) -> None:
    """Call this before the episodes' totals take in their new faults."""
    await _REMEMBER_MESSAGES.run(db, episodes=episodes)


async def remember_faults(db: Connection, counted: Collection[Alert]) -> None:
    """Those that are not messages."""
    for statement, kinds in _REMEMBER.items():
        if episodes := {alert.episode_id for alert in counted if alert.kind in kinds}:
            await statement.run(db, episodes=episodes)


async def take_resolutions(db: Connection, resolved: Collection[Alert]) -> dict[str, Resolution]:
    """By alert. What was remembered of these alerts is then forgotten, so one that opens again starts afresh."""
    found = {alert.alert_id: await _resolution(db, alert) for alert in resolved}
    for statement in _FORGET if found else ():
        await statement.run(db, alerts=list(found))
    return found


async def _resolution(db: Connection, alert: Alert) -> Resolution:
    about = {"alert": alert.alert_id, "episode": alert.episode_id, "consumer": alert.consumer}
    if alert.kind in _OF_MESSAGES:
        return resolutions.of_messages(await _MESSAGES_NOW.objects(db, MessagesNow, **about))
    if alert.kind == AlertKind.UNEXPECTED:
        return resolutions.NOT_UNEXPECTED
    run = next(iter(await _RUN_NOW.objects(db, RunNow, **about)), None)
    if run is None:
        return resolutions.EPISODE_GONE
    match alert.kind:
        case AlertKind.RUN_STALLED:
            return resolutions.of_stalled_run(run)
        case AlertKind.RUN_FAILED:
            return resolutions.of_failed_run(run)
        case AlertKind.MISSING:
            holes = await _HOLES_NOW.objects(db, HolesNow, **about, msg_type=alert.msg_type)
            return resolutions.of_missing(next(iter(holes), HolesNow(all_seen=False)))
        case AlertKind.AGENT_ABSENT:
            return resolutions.of_absent_agent(bool(await _HAS_APPEARED.value(db, **about)))
        case AlertKind.AGENT_LOST:
            agents = [
                AgentNow(**row, sessions=await _SESSIONS.objects(db, AgentSession, **about, **row))
                for row in await _AGENTS_NOW.rows(db, **about)
            ]
            return resolutions.of_lost_agents(run, agents)
    return resolutions.NO_GROUNDS
