"""The queries of the figures by which episodes are compared. A summary keeps their rows when the messages go."""

from episoded.view.flows import FLOW_TOTALS

STAGES = f"""
select episode_id, row_number() over (order by min(sent_at), msg_type, consumer) as number, msg_type, consumer,
       {FLOW_TOTALS}, count(*) filter (where verdict = 'late') as late
from episoded.handoffs where episode_id = any($1::text[]) group by episode_id, msg_type, consumer
"""
# An agent that leaves after the last message has not left the episode early.
AGENTS = """
select p.episode_id, min(lane) as number, kind, count(*) as agents,
       count(*) filter (where role = 'agent' and exited_at < e.ended_at) as exited
from episoded.participants p cross join lateral (
    select coalesce(end_announced_at, last_activity_at) as ended_at from episoded.episodes e
    where e.episode_id = p.episode_id offset 0) e
where p.episode_id = any($1::text[]) group by p.episode_id, kind
"""
