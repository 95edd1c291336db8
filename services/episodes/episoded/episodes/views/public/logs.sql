create or replace view episoded.logs as
select episode_id, agent as participant_id, logged_at, level, message from episode_logs;
call episoded_log.describe('logs', 'What each participant logged to the monitor during the episode.', '{
    "episode_id": "The episode. A line is in each episode that its agent was serving.",
    "participant_id": "The agent.",
    "logged_at": "The agent''s stamp.",
    "level": "DEBUG, INFO, WARNING, ERROR or CRITICAL.",
    "message": "The text, with credentials taken out."
}');
