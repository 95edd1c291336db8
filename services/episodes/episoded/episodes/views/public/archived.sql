create or replace view episoded.archived_stages as
select episode_id, number::integer, stage ->> 0 as msg_type, stage ->> 1 as consumer, (stage ->> 2)::bigint as messages,
       (stage ->> 3)::bigint as lost, (stage ->> 4)::bigint as late, (stage ->> 5)::bigint as unknown,
       (stage ->> 6)::bigint as pending, (stage ->> 7)::float as median_wait, (stage ->> 8)::float as p99_wait
from archived_episodes, jsonb_array_elements(stages::jsonb) with ordinality each (stage, number);
call episoded_log.describe('archived_stages', 'The totals of each archived episode''s handoffs, by which it is compared.', '{
    "episode_id": "The episode.",
    "number": "The stage''s place in the order of first messages, from 1.",
    "msg_type": "As in flows.",
    "consumer": "As in flows.",
    "messages": "As in flows.",
    "lost": "As in flows.",
    "late": "Those that were consumed after their deadlines.",
    "unknown": "As in flows.",
    "pending": "As in flows.",
    "median_wait": "In seconds.",
    "p99_wait": "In seconds."
}');

create or replace view episoded.archived_agents as
select episode_id, number::integer, kind ->> 0 as kind, (kind ->> 1)::bigint as agents, (kind ->> 2)::bigint as exited
from archived_episodes, jsonb_array_elements(agents::jsonb) with ordinality each (kind, number);
call episoded_log.describe('archived_agents', 'The kinds of participant in each archived episode.', '{
    "episode_id": "The episode.",
    "number": "The kind''s place in the order of lanes, from 1.",
    "kind": "As in participants.",
    "agents": "How many took part.",
    "exited": "The agents among them that exited before the episode''s end."
}');
