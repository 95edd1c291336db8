"""Loads what shows the causes of alerts.

Each query asks only about the time before the fault. So its answer is the same at any later watermark.
"""

from collections import defaultdict
from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.rules import causes
from episoded.consumption.rules.alerts import Alert, AlertKind
from episoded.consumption.rules.causes import Link, LostAgent, LostMessages, Unanswered
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_OF_MESSAGES = (AlertKind.UNCONSUMED, AlertKind.FAILED)
_OF_RUNS = (AlertKind.RUN_STALLED, AlertKind.RUN_FAILED)
_LOST_MESSAGES = Statement("""
select alert_id(episode_id, namespace, verdict, msg_type, consumer) as alert_id, first_received_at, last_fault_at,
       sender, error, progress.at as last_progress_at,
       coalesce(failed_by, progress.agent, (select sender from messages where position = progress.follow_up_message),
                (select min(agent) from receipts r where r.message = progress.message
                 and progress.at in (r.first_received_at, r.received_at))) as agent,
       (select max(started_at) from bus_gaps g
        where coalesce(ended_at, 'infinity') >= greatest(progress.at, first_received_at - cast(:silence as interval))
          and started_at between progress.at and first_received_at
          and coalesce(g.live, lost.live) = lost.live) as gap_at
from (
    select episode_id, min(namespace) as namespace, verdict, msg_type, consumer, bool_or(live) as live,
           min(first_received_at) as first_received_at, min(sender) as sender, max(last_at) as last_fault_at,
           (array_agg(error order by first_at, error))[1] as error,
           (array_agg(failed_by order by first_at, failed_by))[1] as failed_by
    from fault_totals where episode_id = any(:episodes)
    group by episode_id, case when episode_id = '' then namespace end, verdict, msg_type, consumer
) lost left join lateral (
    select progress_at as at, message, follow_up_message, agent from (
        select namespace, consumer, live, received_at, progress_at, message, follow_up_message,
               cast(null as text) as agent from obligations
        union all
        select namespace, consumer, live, received_at, progress_at, message, null, agent from archived_progress
    ) p
    where (p.namespace, p.consumer) = (lost.namespace, lost.consumer) and p.live = lost.live
      and p.progress_at <= first_received_at and p.received_at <= first_received_at
    order by progress_at desc, message desc limit 1
) progress on true
""")
_LOST_AGENTS = Statement("""
select episode_id, consumer, agent, at, cause, coalesce(runner, false) as runner
from run_faults left join episode_agents using (episode_id, agent)
where episode_id = any(:episodes) and run_faults.kind = 'agent_lost'
""")
# A run stalls for want of any follow-up. One that fails always has messages under way, so only overdue ones count.
_UNANSWERED = Statement(
    """
    select batch.alert_id, last.* from :batch, lateral (
        select o.consumer, o.msg_type, o.received_at, o.received_at + o.within as deadline
        from messages m join obligations o on o.message = m.position
        where m.episode_id = batch.episode_id and o.received_at <= batch.raised_at
          and coalesce(o.evidence_at, 'infinity') > batch.raised_at
          and (o.match_key is not null or o.verdict in ('unconsumed', 'failed', 'late'))
          and (batch.kind = 'run_stalled' or least(o.received_at + o.within, o.progress_at) <= batch.raised_at)
        order by o.follow_up_type is null, o.received_at desc, o.consumer, o.msg_type, o.within limit 1
    ) last
    """,
    [tables.alerts.c[name] for name in ("alert_id", "episode_id", "kind", "raised_at")],
)


async def load_causes(db: Connection, alerts: Collection[Alert]) -> dict[str, list[Link]]:
    """For open alerts, by id."""
    lost: dict[str, LostMessages] = {}
    if episodes := {alert.episode_id for alert in alerts if alert.kind in _OF_MESSAGES}:
        rows = await _LOST_MESSAGES.objects(
            db, LostMessages, episodes=episodes, silence=causes.LONGEST_SILENCE
        )
        lost = {row.alert_id: row for row in rows}
    agents: dict[str, list[LostAgent]] = defaultdict(list)
    if episodes := {alert.episode_id for alert in alerts if alert.kind == AlertKind.AGENT_LOST}:
        for agent in await _LOST_AGENTS.objects(db, LostAgent, episodes=episodes):
            agents[agent.episode_id].append(agent)
    of_runs = [alert for alert in alerts if alert.kind in _OF_RUNS]
    unanswered = {row.alert_id: row for row in await _UNANSWERED.objects(db, Unanswered, batch=of_runs)}

    def links(alert: Alert) -> list[Link]:
        if alert.kind in _OF_MESSAGES:
            return list(causes.of_messages(alert, lost[alert.alert_id]))
        if alert.kind == AlertKind.AGENT_LOST:
            return list(causes.of_lost_agents(alert, agents[alert.episode_id]))
        if alert.kind in _OF_RUNS:
            return [causes.of_run(alert, agents[alert.episode_id], unanswered.get(alert.alert_id))]
        return [causes.of_symptom(alert)]

    return {alert.alert_id: links(alert) for alert in alerts}
