create or replace view episoded.resends as
select resend_id, message_id, episode_id, destination, outcome, error, at as resent_at, who as resent_by, why as reason
from resends;
call episoded_log.describe('resends', 'One row for each message that a resend published, or tried to.', '{
    "resend_id": "The same for the messages of one resend.",
    "message_id": "The original.",
    "episode_id": "Its episode.",
    "destination": "Where it was published.",
    "outcome": "sent, refused, or unknown: the broker did not answer, or the resend was interrupted.",
    "error": "What the broker said.",
    "resent_at": "Just before it was published.",
    "resent_by": "Who asked for it.",
    "reason": "Why."
}');
