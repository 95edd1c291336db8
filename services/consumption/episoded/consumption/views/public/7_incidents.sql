create or replace view episoded.incidents as
select i.incident_id,
       case when total.alerts = 1 then (select summary from episoded.alerts a where a.incident_id = i.incident_id limit 1)
            else total.parts || case when total.kinds > 3 then format('; and %s more', total.kinds - 3) else '' end
                 || case when spread.episodes > 1 then format(', in %s episodes', spread.episodes) else '' end
                 || case when cardinality(spread.namespaces) > 1
                         then format(' of %s namespaces', cardinality(spread.namespaces)) else '' end
       end as summary,
       i.state, i.opened_at, case when i.state = 'resolved' then total.resolved_at end as resolved_at,
       total.alerts as alert_count, spread.episodes as episode_count, total.messages as message_count,
       (select description from alerts a join alert_causes c using (alert_id) where a.incident_id = i.incident_id
        group by cause, description, scope
        order by count(distinct a.namespace) desc, count(distinct a.consumer) desc, count(*) desc, scope, description
        limit 1) as cause,
       spread.namespaces, total.open_alerts as open_alert_count, total.open_messages as open_message_count,
       case when i.state = 'open' then null when total.withdrawn then 'withdrawn' else 'done' end as resolution,
       ack.at as acknowledged_at, ack.who as acknowledged_by, ack.why as acknowledged_reason,
       mute.until is not null as muted, mute.until as muted_until, spread.live
from (
    select *, case when exists (select from pressing_alerts a where a.incident_id = i.incident_id)
                   then 'open' else 'resolved' end as state
    from incidents i
) i
left join incident_acks ack using (incident_id)
left join mutes_of_alerts mute on mute.target = i.incident_id
left join lateral (
    select count(distinct nullif(episode_id, '')) as episodes, bool_or(live) as live,
           coalesce(array_agg(distinct namespace) filter (where namespace is not null), '{}') as namespaces
    from alerts a where a.incident_id = i.incident_id
) spread on true
left join lateral (
    select count(*) as kinds, sum(alerts)::bigint as alerts, sum(messages)::bigint as messages,
           sum(open_alerts)::bigint as open_alerts, sum(open_messages)::bigint as open_messages,
           max(resolved_at) as resolved_at,
           -- A lost agent's alert is always withdrawn, which says nothing of the work.
           coalesce(bool_or(withdrawn) filter (where kind not in ('agent_lost', 'agent_absent')), true) as withdrawn,
           array_to_string((array_agg(alerts_in_words(kind, alerts, messages, msg_type, consumer)
                                      order by messages desc, first_at, kind, msg_type, consumer))[:3], '; ') as parts
    from (
        select kind, msg_type, consumer, count(*) as alerts, sum(message_count)::bigint as messages,
               count(*) filter (where resolved_at is null) as open_alerts,
               coalesce(sum(message_count) filter (where resolved_at is null), 0) as open_messages,
               min(opened_at) as first_at, max(resolved_at) as resolved_at, bool_or(resolution = 'withdrawn') as withdrawn
        from alerts a where a.incident_id = i.incident_id group by 1, 2, 3
    ) by_kind
) total on true;
call episoded_log.describe('incidents', 'Alerts that overlap in time and share a cause, as one row.', '{
    "incident_id": "inc- and the id of its first alert, so it stays the same through a rebuild.",
    "summary": "The incident in a few words.",
    "state": "open while any of its alerts is, except that of a lost agent whose work has been done; then resolved.",
    "opened_at": "When its earliest fault became one.",
    "resolved_at": "When its last alert was resolved.",
    "alert_count": "Its alerts, resolved ones too.",
    "episode_count": "The episodes that they are in.",
    "message_count": "The sum of their message counts.",
    "cause": "What most of its alerts have in common: a consumer, an agent, a service, the bus, or only a symptom.",
    "namespaces": "Those of its alerts.",
    "open_alert_count": "Its alerts that are open.",
    "open_message_count": "The sum of their message counts.",
    "resolution": "done if all the work was done after all; otherwise withdrawn. Null while it is open.",
    "acknowledged_at": "When the incident as a whole was acknowledged. That covers alerts that join it later.",
    "acknowledged_by": "Who acknowledged it.",
    "acknowledged_reason": "Why.",
    "muted": "Whether the incident as a whole is muted now.",
    "muted_until": "When that mute runs out.",
    "live": "Whether it came from a live source. Only those notify."
}');
