create or replace view episoded.mutes as
select * from (
    select distinct on (namespace, kind) namespace, kind, at as muted_at, until, who as muted_by, why as reason
    from mutes order by namespace, kind, position desc
) latest where until > now();
call episoded_log.describe('mutes', 'The mutes in force now.', '{
    "namespace": "Null for all.",
    "kind": "The kind of alert; null for all.",
    "muted_at": "When it was set.",
    "until": "When it runs out.",
    "muted_by": "Who set it.",
    "reason": "Why."
}');

create or replace view episoded.alert_mutes as
select target, at as muted_at, until, who as muted_by, why as reason from mutes_of_alerts;
call episoded_log.describe('alert_mutes', 'The mutes of incidents and of single alerts that are in force now.', '{
    "target": "The id of the incident or alert.",
    "muted_at": "When it was set.",
    "until": "When it runs out.",
    "muted_by": "Who set it.",
    "reason": "Why."
}');

create or replace view episoded.alerts as
select a.alert_id, nullif(a.episode_id, '') as episode_id, a.namespace, a.kind, a.msg_type, a.consumer, a.message_count,
       case when a.resolved_at is null then 'open' else 'resolved' end as state, a.raised_at,
       coalesce(ack.at, whole.at) as acknowledged_at, coalesce(ack.who, whole.who) as acknowledged_by,
       coalesce(ack.why, whole.why) as acknowledged_reason, a.resolved_at,
       a.alert_id in (select target from mutes_of_alerts) or a.incident_id in (select target from mutes_of_alerts) or
       exists (select from episoded.mutes m where coalesce(m.kind, a.kind) = a.kind
                                              and (m.namespace is null or m.namespace = a.namespace)) as muted,
       case a.kind
           when 'run_stalled' then 'the run fell silent with no end'
           when 'run_failed' then 'the run failed'
           when 'agent_absent' then format('no %s agent is there, although the run enables one', a.consumer)
           when 'agent_lost' then coalesce(
               (select string_agg(distinct f.agent || ' ' || f.description, '; ') from run_faults f
                where (f.episode_id, f.kind, f.consumer) = (a.episode_id, a.kind, a.consumer)),
               format('an agent of kind %s seemed to be lost', a.consumer))
           else messages_at_fault(a.kind, a.message_count, a.msg_type, a.consumer)
       end as summary, a.live, a.resolution, a.resolution_reason, a.incident_id
from alerts a left join incident_acks whole using (incident_id)
left join lateral (
    select * from acks k where k.alert_id = a.alert_id and k.message_count >= a.message_count and k.position > a.renewed_position
      and not k.whole_incident order by k.position desc limit 1
) ack on true;
call episoded_log.describe('alerts', 'The faults of one episode, kind, message type and consumer, as one row.', '{
    "alert_id": "A hash of those four, so it stays the same through a rebuild.",
    "episode_id": "Null for messages in no episode, which are grouped by namespace.",
    "namespace": "Where it happened.",
    "kind": "unconsumed, unexpected, failed, missing, agent_lost, agent_absent, run_stalled or run_failed.",
    "msg_type": "Null where it is not about messages.",
    "consumer": "The kind of agent.",
    "message_count": "The messages at fault; once resolved, the last such count.",
    "state": "open or resolved.",
    "raised_at": "When its earliest fault became one.",
    "acknowledged_at": "Null again if more messages fall at fault, another agent is lost, or it opens anew; unless its incident is acknowledged.",
    "acknowledged_by": "Who acknowledged it.",
    "acknowledged_reason": "Why.",
    "resolved_at": "When it stopped being open.",
    "muted": "Whether a mute covers it now.",
    "summary": "The alert in a few words.",
    "live": "Whether it came from a live source. Only those notify.",
    "resolution": "done if the work was done after all; withdrawn if its grounds fell away. Null while it is open.",
    "resolution_reason": "What had become of its messages, agents or run when it was resolved.",
    "incident_id": "The incident that it is part of."
}');
