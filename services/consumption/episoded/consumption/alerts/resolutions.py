"""Remembers what each open alert is about, so that it can say what became of that when it resolves."""

from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.rules import resolutions
from episoded.consumption.rules.alerts import Alert, AlertKind
from episoded.consumption.rules.resolutions import AgentNow, MessagesNow, Resolution, RunNow
from episoded.store.database import Connection
from episoded.store.sql.derived import delete_by
from episoded.store.sql.statements import Statement

_OF_MESSAGES = (AlertKind.UNCONSUMED, AlertKind.FAILED)
_REMEMBER_MESSAGES = Statement("""
insert into alerted_messages
select alert_id, message from (
    select alert_id(episode_id, namespace, verdict, msg_type, consumer) as alert_id, array_agg(message) as messages
    from obligations where episode_id = any(:episodes) and verdict in ('unconsumed', 'failed')
    group by episode_id, namespace, verdict, msg_type, consumer
) at_fault, lateral (
    select unnest(messages) except select message from alerted_messages known where known.alert_id = at_fault.alert_id
) new (message)
on conflict do nothing
""")
_REMEMBER_AGENTS = Statement("""
insert into alerted_agents
select distinct on (1, 2) alert_id(episode_id, namespace, kind, null, consumer), agent, at, cause
from run_faults where episode_id = any(:episodes) and kind = 'agent_lost' and agent is not null order by 1, 2, 3, 4
on conflict (alert_id, agent) do update set lost_at = excluded.lost_at, cause = excluded.cause
""")
_FORGET_MESSAGES = Statement("delete from alerted_messages where alert_id = any(:alerts)")
_FORGET_AGENTS = delete_by(tables.alerted_agents.c.alert_id)

# Where several expectations apply to a message and a consumer, one that was not met speaks for them all.
_MESSAGES_NOW = Statement("""
select o.verdict, count(*) as messages, min(o.reason) as reason, coalesce(o.episode_id <> :episode, false) as moved
from alerted_messages a left join lateral (
    select * from obligations o where o.message = a.message and o.consumer = :consumer
    order by o.verdict in ('consumed', 'late'), o.expectation limit 1
) o on true
where a.alert_id = :alert group by 1, 4
""")
_RUN_NOW = Statement("select status, outcome, end_at from episodes where episode_id = :episode")
_AGENTS_NOW = Statement("""
select a.agent, a.lost_at, a.cause, s.last_seen_at, s.exit_evidence,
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


async def remember_faults(db: Connection, counted: Collection[Alert]) -> None:
    for statement, kinds in ((_REMEMBER_MESSAGES, _OF_MESSAGES), (_REMEMBER_AGENTS, (AlertKind.AGENT_LOST,))):
        if episodes := {alert.episode_id for alert in counted if alert.kind in kinds}:
            await statement.run(db, episodes=episodes)


async def take_resolutions(db: Connection, resolved: Collection[Alert]) -> dict[str, Resolution]:
    """By alert. What was remembered of these alerts is then forgotten, so one that opens again starts afresh."""
    found = {alert.alert_id: await _resolution(db, alert) for alert in resolved}
    if found:
        await _FORGET_MESSAGES.run(db, alerts=list(found))
        await _FORGET_AGENTS.run(db, values=list(found))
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
        case AlertKind.AGENT_LOST:
            return resolutions.of_lost_agents(run, await _AGENTS_NOW.objects(db, AgentNow, **about))
    return resolutions.NO_GROUNDS
