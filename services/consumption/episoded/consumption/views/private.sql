-- Everything that an alert may count. A new kind of fault is added here.
create view faults as
select episode_id, namespace, verdict as kind, msg_type, consumer, message,
       case when verdict = 'failed' then progress_at else deadline end as at, live, 0::bigint as unseen_messages
from obligations where verdict in ('unconsumed', 'failed')
union all
select episode_id, namespace, 'unexpected', msg_type, consumer, message, received_at, live, 0
from unexpected_consumptions
union all
select episode_id, namespace, kind, null, consumer, null, at, live, 0 from run_faults
union all
select episode_id, namespace, 'agent_absent', null, consumer, null, at, live, 0 from absent_agents
union all
select episode_id, namespace, 'missing', msg_type, null, null, deadline, live, size from missing_ranges
where state = 'missing';

-- Acknowledgements and notices refer to this id, so the way it is made must never change.
create function alert_id(episode text, space text, kind text, msg_type text, consumer text) returns text
language sql stable parallel safe
return left(encode(sha256(convert_to(jsonb_build_array(
    episode, case when episode = '' then space end, kind, msg_type, consumer)::text, 'UTF8')), 'hex'), 12);
