create or replace view episoded.files as
select episode_id, filename, kind, parent, stage, worker, created_at, updated_at from ranked_files;
call episoded_log.describe('files', 'The files of each episode.', '{
    "episode_id": "The episode.",
    "filename": "Its name.",
    "kind": "As the profile calls it: in the built-in one, stf, tf or slice.",
    "parent": "The file that it was made from.",
    "stage": "The furthest stage that it was seen to reach.",
    "worker": "The lane of the worker that processed it.",
    "created_at": "When it was first mentioned.",
    "updated_at": "When it was last mentioned."
}');
