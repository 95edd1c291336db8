create or replace view episoded.gaps as
select source, started_at, ended_at, reason, healed from gaps;
call episoded_log.describe('gaps', 'Periods in which a source was blind.', '{
    "source": "The source.",
    "started_at": "The last moment at which it is known to have seen everything.",
    "ended_at": "Null while it lasts.",
    "reason": "What happened.",
    "healed": "Whether the monitor''s copy has filled in the messages."
}');

create or replace view episoded.rejects as
select position, reason from rejects;
call episoded_log.describe('rejects', 'Events that could not be read. They stay in the log.', '{
    "position": "The row of events.",
    "reason": "What is wrong with it."
}');

create or replace view episoded.set_aside as
select position, received_at, reason, episode_id from set_aside;
call episoded_log.describe('set_aside', 'Events that could not be projected. A rebuild tries them again.', '{
    "position": "The row of events.",
    "received_at": "When capture took it.",
    "reason": "The error.",
    "episode_id": "The episode that it concerns. Null where it may concern any that ran at the time."
}');
