create or replace view episoded.verdicts as
select m.message_id, m.episode_id, m.msg_type, o.consumer, o.verdict,
       -- Most verdicts are `consumed`. Their reasons are put in words here, to keep the table small.
       coalesce(case when o.error is null then o.reason else shown_text(o.reason) end, case
           when o.evidence is null then 'the deadline has not passed on every source'
           else format('%s was seen after %s s%s',
               case o.evidence when 'receipt' then 'a receipt' when 'file_row' then 'inferred: a matching file row'
                               when 'broker' then 'a commit by group ' || o.group_id
                               when 'follow_up' then 'inferred: a matching ' || o.follow_up_type end,
               round(greatest(0, extract(epoch from o.evidence_at - o.received_at)), 1),
               case when o.verdict = 'late' then ', past the deadline'
                    when o.evidence_at > o.received_at + o.within then ', while the consumer worked through a backlog' end)
       end) as reason,
       m.position, coalesce(o.deadline, o.received_at + o.within) as deadline,
       case when o.verdict in ('unconsumed', 'failed')
            then alert_id(o.episode_id, o.namespace, o.verdict, o.msg_type, o.consumer) end as alert_id
from obligations o join messages m on m.position = o.message
union all
select m.message_id, m.episode_id, m.msg_type, i.consumer, 'unexpected',
       format('%s acted on it, and the profile does not allow for %s', i.agent, i.consumer), m.position, null,
       alert_id(i.episode_id, i.namespace, 'unexpected', i.msg_type, i.consumer)
from unexpected_consumptions i join messages m on m.position = i.message;
call episoded_log.describe('verdicts', 'One row for each message and each expectation that applies to it.', '{
    "message_id": "The message.",
    "episode_id": "Its episode.",
    "msg_type": "Its type.",
    "consumer": "The kind of agent; * is anyone.",
    "verdict": "consumed, late, failed, pending, unknown, unconsumed or unexpected.",
    "reason": "What was and was not seen.",
    "position": "The message''s position.",
    "deadline": "A backlog may stretch it while the verdict is pending.",
    "alert_id": "The alert that groups it, if it is a fault."
}');

create or replace view episoded.stuck_files as
select * from (
    select f.episode_id, f.filename, f.kind, f.parent, f.stage, f.worker, f.created_at, case
        when fault.reason is not null then fault.reason
        when f.stage = 'failed' then 'its processing failed'
        when e.status in ('running', 'draining') then null
        when (select body -> 'unfinished_stages' ? f.stage from profiles where position = e.profile limit 1)
            then 'no result was seen'
        when f.rank < f.furthest_rank then 'others of its kind reached ' || f.furthest_stage
    end as reason
    from (select *, first_value(rank) over peers as furthest_rank, first_value(stage) over peers as furthest_stage
          from ranked_files window peers as (partition by episode_id, kind order by rank desc)) f
    join episodes e using (episode_id)
    left join (
        select o.episode_id, m.file_name, max(r.rank) as rank,
               min(format('%s %s %s', o.msg_type, case o.verdict when 'failed' then 'failed in' else 'unconsumed by' end,
                          case o.consumer when '*' then 'anyone' else o.consumer end)) as reason
        from obligations o join messages m on m.position = o.message join file_rules r on r.id = m.file_rule
        where o.verdict in ('unconsumed', 'failed') group by 1, 2
    ) fault on (fault.episode_id, fault.file_name) = (f.episode_id, f.filename) and fault.rank >= f.rank
) with_reasons where reason is not null;
call episoded_log.describe('stuck_files', 'Files that never got processed.', '{
    "episode_id": "The episode.",
    "filename": "Its name.",
    "kind": "As in files.",
    "parent": "The file that it was made from.",
    "stage": "Where it stopped.",
    "worker": "Who had it last.",
    "created_at": "When it was first mentioned.",
    "reason": "Why it counts as stuck."
}');
