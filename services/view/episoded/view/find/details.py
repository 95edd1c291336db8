"""Loads what became of each candidate."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from episoded.store.database import Connection
from episoded.view.find.candidates import Candidate
from episoded.view.find.outcomes import Found, Mention, Verdict, counted, file_outcome, message_outcome
from episoded.view.find.words import all_of, words_in

_MOST_MENTIONS = 10_000
_MENTION = ", ".join(Mention._fields)
_IS_SMALL = "select message_count <= 500 from episoded.episodes where episode_id = $1"
# Neither way suits every store: an episode may have a million files, and a million episodes one file name.
_MENTIONS_IN_SMALL_EPISODE = f"""
select {_MENTION} from episoded.file_mentions
where $1 in (filename, parent) and episode_id = $2 and job_id is null limit {_MOST_MENTIONS}
"""
_MENTIONS_BY_WORDS = f"""
select {_MENTION} from (select * from episoded.file_mentions where words @@ $3::text::tsquery offset 0) worded
where $1 in (filename, parent) and episode_id is not distinct from $2 limit {_MOST_MENTIONS}
"""
_JOB_MENTIONS = f"""
select episode_id, {_MENTION} from episoded.file_mentions
where job_id is not null and episode_id = any($1) and filename = any($2) order by at, job_id
"""
_VERDICTS = f"""
select {", ".join(Verdict._fields)} from unnest($1::bigint[]) wanted,
lateral (select * from episoded.verdicts where position = wanted offset 0) v
"""
_MESSAGE = """
select concat_ws(' ', coalesce(msg_type, 'untyped'), 'about ' || filename, 'from ' || sender) as sent,
       array(select distinct consumer from episoded.consumptions where position = $1 and outcome = 'handled') as takers
from episoded.messages where position = $1
"""
_EPISODE = """
select integrity as state, status, coalesce(variant, workflow) as workflow, namespace, run_id, message_count,
       integrity_reason, archive_file
from episoded.episodes where episode_id = $1
"""
_OPEN_ALERTS = """
select alert_id, summary from episoded.alerts where episode_id = $1 and state = 'open' order by raised_at, alert_id
"""
_UTC = """to_char({} at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS"Z"')"""
# The view `agents` would read every episode of every agent, so the state is the one that the episode shows.
_AGENT_IN_EPISODE = f"""
select case when exited_at is null then 'seen' else 'gone' end as state,
       concat_ws('; ', 'of kind ' || kind, 'on host ' || hostname, 'last seen ' || {_UTC.format("last_seen_at")},
                 'exited ' || {_UTC.format("exited_at")} || ' ('
                 || concat_ws(', ', exit_evidence, signal, 'code ' || exit_code, exit_reason) || ')') as outcome
from episoded.participants where participant_id = $1 and episode_id = $2 and role <> 'worker'
"""
_IDLE_AGENT = f"""
select state,
       concat_ws('; ', 'of kind ' || kind, 'in no episode', 'last seen ' || {_UTC.format("last_seen_at")}) as outcome
from episoded.agents where agent = $1 order by last_seen_at desc limit 1
"""
_BY_KIND = {
    "incident": """
        select state, opened_at as at,
               concat_ws('; ', summary, 'cause: ' || cause, 'acknowledged by ' || acknowledged_by) as outcome
        from episoded.incidents where incident_id = $1""",
    "alert": """
        select state, alert_id,
               concat_ws('; ', summary, 'acknowledged by ' || acknowledged_by, resolution_reason,
                         'in incident ' || incident_id) as outcome
        from episoded.alerts where alert_id = $1""",
    "task": "select status as state, concat_ws('; ', name, 'at ' || site, error) as outcome "
    "from episoded.tasks where task_id = $1",
    "job": "select status as state, concat_ws('; ', 'of task ' || task_id, 'at ' || site, error) as outcome "
    "from episoded.jobs where job_id = $1",
}


async def describe(db: Connection, candidates: Sequence[Candidate]) -> list[Found]:
    jobs = await _jobs_reading(db, [each for each in candidates if each.kind == "file"])
    described = []
    for each in candidates:
        found = Found(each.kind, each.name, each.episode_id, "", "", each.at, position=each.position)
        if each.kind == "file":
            found = await _file(db, found, jobs[each.episode_id, each.name])
        elif each.kind == "message":
            [(sent, takers)] = await db.fetch(_MESSAGE, each.position)
            found = message_outcome(
                found._replace(outcome=sent), await _verdicts(db, [each.position]), takers
            )
        elif each.kind == "episode":
            found = await _episode(db, found)
        else:
            found = found._replace(**await _state_and_outcome(db, each))
        described.append(found)
    return described


async def _state_and_outcome(db: Connection, candidate: Candidate) -> dict[str, Any]:
    if candidate.kind != "agent":
        row = await db.fetchrow(_BY_KIND[candidate.kind], candidate.name)
    elif candidate.episode_id:
        row = await db.fetchrow(_AGENT_IN_EPISODE, candidate.name, candidate.episode_id)
    else:
        row = await db.fetchrow(_IDLE_AGENT, candidate.name)
    return dict(row or {})


async def _jobs_reading(
    db: Connection, files: Sequence[Candidate]
) -> defaultdict[tuple[str | None, str], list[Mention]]:
    jobs = defaultdict(list)
    if files:
        episodes, names = list({each.episode_id for each in files}), [each.name for each in files]
        for row in map(dict, await db.fetch(_JOB_MENTIONS, episodes, names)):
            jobs[row.pop("episode_id"), row["filename"]].append(Mention(**row))
    return jobs


async def _file(db: Connection, file: Found, jobs: list[Mention]) -> Found:
    if await db.fetchval(_IS_SMALL, file.episode_id):
        rows = await db.fetch(_MENTIONS_IN_SMALL_EPISODE, file.name, file.episode_id)
    else:
        rows = await db.fetch(_MENTIONS_BY_WORDS, file.name, file.episode_id, all_of(words_in(file.name)))
    mentions = [Mention(**row) for row in rows] + jobs
    return file_outcome(file, mentions, await _verdicts(db, [each.position for each in mentions]))


async def _verdicts(db: Connection, positions: list[int | None]) -> list[Verdict]:
    return [Verdict(**row) for row in await db.fetch(_VERDICTS, list(filter(None, positions)))]


async def _episode(db: Connection, found: Found) -> Found:
    [row] = await db.fetch(_EPISODE, found.name)
    alerts = await db.fetch(_OPEN_ALERTS, found.name)
    names = (row["workflow"], row["run_id"] and f"run {row['run_id']}", row["namespace"])
    parts = [
        f"{row['status']} with {counted(row['message_count'], 'message')}",
        *(alert["summary"] for alert in alerts),
        row["integrity_reason"],
        row["archive_file"] and f"archived in {row['archive_file']}",
        ", ".join(filter(None, names)),
    ]
    alert_id = alerts[0]["alert_id"] if alerts else None
    return found._replace(state=row["state"], outcome="; ".join(filter(None, parts)), alert_id=alert_id)
