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

create or replace view episoded.alerts as
select a.alert_id, nullif(a.episode_id, '') as episode_id, a.namespace, a.kind, a.msg_type, a.consumer, a.message_count,
       case when a.resolved_at is null then 'open' else 'resolved' end as state, a.raised_at,
       ack.at as acknowledged_at, ack.who as acknowledged_by, ack.why as acknowledged_reason, a.resolved_at,
       exists (select from episoded.mutes m where coalesce(m.kind, a.kind) = a.kind
                                              and (m.namespace is null or m.namespace = a.namespace)) as muted,
       case a.kind
           when 'run_stalled' then 'the run fell silent with no end'
           when 'run_failed' then 'the run failed'
           when 'missing' then format('%s %s never reached the bus', a.message_count, a.msg_type)
           when 'agent_absent' then format('no %s agent is there, although the run enables one', a.consumer)
           when 'agent_lost' then coalesce(
               (select string_agg(distinct f.agent || ' ' || f.description, '; ') from run_faults f
                where (f.episode_id, f.kind, f.consumer) = (a.episode_id, a.kind, a.consumer)),
               format('an agent of kind %s seemed to be lost', a.consumer))
           else format('%s %s %s %s', a.message_count, coalesce(a.msg_type, 'untyped'),
                       case a.kind when 'unconsumed' then 'unconsumed by' when 'failed' then 'failed in'
                                   else 'acted on unexpectedly by' end,
                       case a.consumer when '*' then 'anyone' else a.consumer end)
       end as summary, a.live, a.resolution, a.resolution_reason
from alerts a
left join lateral (
    select * from acks k where k.alert_id = a.alert_id and k.message_count >= a.message_count and k.position > a.renewed_position
    order by k.position desc limit 1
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
    "acknowledged_at": "Null again if more messages fall at fault, another agent is lost, or it opens anew.",
    "acknowledged_by": "Who acknowledged it.",
    "acknowledged_reason": "Why.",
    "resolved_at": "When it stopped being open.",
    "muted": "Whether a mute covers it now.",
    "summary": "The alert in a few words.",
    "live": "Whether it came from a live source. Only those notify.",
    "resolution": "done if the work was done after all; withdrawn if its grounds fell away. Null while it is open.",
    "resolution_reason": "What had become of its messages, agents or run when it was resolved."
}');
