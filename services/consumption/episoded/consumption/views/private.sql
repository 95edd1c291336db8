-- What an alert may count, apart from obligations. A new kind of fault is added here.
create view other_faults as
select episode_id, namespace, 'unexpected' as kind, msg_type, consumer, message, received_at as at, live,
       0::bigint as unseen_messages
from unexpected_consumptions
union all
select episode_id, namespace, kind, null, consumer, null, at, live, 0 from run_faults
union all
select episode_id, namespace, 'agent_absent', null, consumer, null, at, live, 0 from absent_agents
union all
select episode_id, namespace, 'missing', msg_type, null, null, deadline, live, size from missing_ranges
where state = 'missing';

create view faults as
select episode_id, namespace, verdict as kind, msg_type, consumer, message,
       case when verdict = 'failed' then progress_at else deadline end as at, live, 0::bigint as unseen_messages
from obligations where verdict in ('unconsumed', 'failed')
union all
table other_faults;

create view obligations_and_copies as table obligations union all table copies;

-- Who sent a message that names no sender: the agent that recorded sending it, or the one expected to answer with it.
create view unsigned_messages as
select position, episode_id, sent_at, coalesce(
    (select s.agent from sends s where s.digest = m.digest and s.outcome = 'sent'
     order by abs(extract(epoch from s.at - m.sent_at)), s.agent limit 1),
    (select min(consumer) from follow_ups f where f.message = m.position and consumer <> '*'
     having min(consumer) = max(consumer))) as agent
from messages m where sender is null;

-- Of an archived episode. Users call it through a view, and may not read the table.
create function late_messages(episode text) returns bigint language sql stable parallel safe security definer
return (select count(*) from messages where episode_id = episode);

-- Acknowledgements and notices refer to this id, so the way it is made must never change.
create function alert_id(episode text, space text, kind text, msg_type text, consumer text) returns text
language sql stable parallel safe
return left(encode(sha256(convert_to(jsonb_build_array(
    episode, case when episode = '' then space end, kind, msg_type, consumer)::text, 'UTF8')), 'hex'), 12);

create function messages_at_fault(kind text, messages bigint, msg_type text, consumer text) returns text
language sql stable parallel safe
return case kind when 'missing' then format('%s %s never reached the bus', messages, msg_type)
       else format('%s %s %s %s', messages, coalesce(msg_type, 'untyped'),
                   case kind when 'unconsumed' then 'unconsumed by' when 'failed' then 'failed in'
                             else 'acted on unexpectedly by' end,
                   case consumer when '*' then 'anyone' else consumer end) end;

create function alerts_in_words(kind text, alerts bigint, messages bigint, msg_type text, consumer text) returns text
language sql stable parallel safe
return case kind when 'run_stalled' then format('%s run%s stalled', alerts, case when alerts > 1 then 's' end)
                 when 'run_failed' then format('%s run%s failed', alerts, case when alerts > 1 then 's' end)
                 when 'agent_lost' then format('%s agent lost', consumer)
                 when 'agent_absent' then format('no %s agent', consumer)
                 else messages_at_fault(kind, messages, msg_type, consumer) end;

-- The alerts that keep an incident open. A crash stays on record, but is over once the work that it cost is done.
create view pressing_alerts as
select alert_id, incident_id from alerts a where resolved_at is null and (kind <> 'agent_lost' or not exists (
    select from alerts work where (work.incident_id, work.consumer) = (a.incident_id, a.consumer)
    and work.resolved_at is not null and work.resolution = 'done'));

-- An action on an incident names one of its alerts, and so follows it when two incidents become one.
create view incident_acks as
select distinct on (a.incident_id) a.incident_id, k.position, k.at, k.who, k.why
from acks k join alerts a using (alert_id) where k.whole_incident and k.position > a.reopened_position
order by a.incident_id, k.position desc;

-- The mutes in force of single alerts and of incidents. The target is the id of either.
create view mutes_of_alerts as
select * from (
    select distinct on (1) case when m.whole_incident then a.incident_id else a.alert_id end as target,
           m.at, m.until, m.who, m.why
    from alert_mutes m join alerts a using (alert_id) order by 1, m.position desc
) latest where until > now();
