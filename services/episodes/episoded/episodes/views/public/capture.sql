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
