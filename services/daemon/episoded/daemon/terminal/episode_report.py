"""`episoded show`: one episode, from the public views."""

from episoded.consumption.account_report import Stage, load_account
from episoded.daemon.terminal.options import Format
from episoded.daemon.terminal.output import print_query, print_rows, printable
from episoded.daemon.terminal.progress import say
from episoded.store.database import Connection, Pool
from episoded.view.archived import where_archived
from episoded.view.lookup import find_episode

_TABLE_ROWS = 500
_EPISODE = """
select episode_id, workflow, namespace, run_id, status, integrity, started_at,
       coalesce(ended_at, last_activity_at) - started_at as duration, message_count, reported_status
from episoded.episodes where episode_id = $1
"""
_WHY_UNVERIFIED = "select integrity_reason from episoded.episodes where episode_id = $1"
# An inferred consumption begins at its first follow-up, so its waiting includes the work before that.
_CONSUMPTIONS = """
select c.*, m.msg_type, m.filename, m.sent_at, greatest(c.consumed_at - m.sent_at, '0') as waiting,
       c.finished_at - c.consumed_at as handling
from episoded.consumptions c join episoded.messages m using (position)
where c.episode_id = $1 and m.episode_id = $1
"""
_TIMELINE = f"""
select at, at - (select started_at from episoded.episodes where episode_id = $1) as elapsed,
       participant_id, event, msg_type, detail, waiting, handling {{more}}
from (
    select sent_at, sender, 'sent', msg_type, filename, null::interval, null::interval, null, message_id, sent_at
    from episoded.messages where episode_id = $1
    union all
    select consumed_at, consumer, outcome, msg_type, nullif(concat_ws(': ', filename, error), ''), waiting, handling,
           null, message_id, sent_at
    from ({_CONSUMPTIONS}) consumptions
    union all
    select m.sent_at, null, v.verdict, m.msg_type,
           concat_ws(' ', m.filename, 'by', coalesce(nullif(v.consumer, '*'), 'anyone')),
           null, null, null, m.message_id, m.sent_at
    from episoded.verdicts v join episoded.messages m using (position)
    where v.episode_id = $1 and m.episode_id = $1 and v.verdict = 'unconsumed'
    union all
    select at, participant_id, event, null, detail, null, null, null, null, at
    from episoded.participants, lateral (values
        (born_at, 'appeared', hostname),
        (exited_at, 'exited', concat_ws(', ', exit_evidence, signal, 'code ' || exit_code, exit_reason))
    ) step (at, event, detail) where episode_id = $1 and task_id is null
    union all
    select at, null, 'task ' || event, null, concat_ws(' ', task_id, detail), null, null, site, null, at
    from episoded.tasks, lateral (values (created_at, 'created', name), (ended_at, status, error))
         step (at, event, detail) where episode_id = $1
    union all
    select at, participant_id, 'job ' || event, null, detail, waiting, handling, site, null, at
    from episoded.jobs, lateral (values
        (created_at, 'queued', site, null::interval, null::interval),
        (started_at, 'started', host, started_at - created_at, null),
        (ended_at, status, error, null, ended_at - started_at)
    ) step (at, event, detail, waiting, handling) where episode_id = $1
) timeline (at, participant_id, event, msg_type, detail, waiting, handling, site, message_id, cause_at)
where at is not null
order by at, event <> 'appeared', event = 'exited', cause_at, event <> 'sent', participant_id, event, message_id, detail
limit $2
"""
_MEDIAN = "percentile_cont(0.5) within group (order by {})"
_AGENTS = f"""
select p.participant_id as agent, p.kind, coalesce(sent.count, 0) as sent, coalesce(consumed.count, 0) as consumed,
       waiting_median, waiting_max, handling_median, handling_max, handling_total
from episoded.participants p
left join (select sender, count(*) from episoded.messages where episode_id = $1 group by 1) sent
       on sent.sender = p.participant_id
left join (
    select consumer, count(*), {_MEDIAN.format("waiting")} as waiting_median, max(waiting) as waiting_max,
           {_MEDIAN.format("handling")} as handling_median, max(handling) as handling_max,
           sum(handling) as handling_total
    from ({_CONSUMPTIONS}) consumptions group by 1
) consumed on consumed.consumer = p.participant_id
where p.episode_id = $1 and p.role <> 'worker' order by p.lane
"""
# A job that has not ended is counted up to the episode's last activity.
_SITES = f"""
with known as (select last_activity_at as until from episoded.episodes where episode_id = $1), timed as (
    select coalesce(j.site, t.site) as site, j.job_id, j.status, j.created_at - t.created_at as before_job,
           coalesce(j.started_at, j.ended_at, until) - j.created_at as waiting,
           coalesce(j.ended_at, until) - j.started_at as running
    from known, episoded.tasks t left join episoded.jobs j using (task_id) where t.episode_id = $1
)
select site, count(job_id) as jobs, count(*) filter (where status = 'failed') as failed,
       min(before_job) as task_to_first_job, {_MEDIAN.format("waiting")} as waiting_median,
       max(waiting) as waiting_max, {_MEDIAN.format("running")} as running_median, max(running) as running_max
from timed group by site order by site
"""
_WORKERS = f"""
select participant_id as worker, count(*) as files, {_MEDIAN.format("ended_at - started_at")} as running_median,
       max(ended_at - started_at) as running_max, sum(ended_at - started_at) as running_total
from episoded.spans where episode_id = $1 and phase = 'running'
 and participant_id not in (select participant_id from episoded.jobs where episode_id = $1)
group by 1 order by 1
"""
_FILES = """
select kind, stage, count(*) as files from episoded.files where episode_id = $1 group by 1, 2 order by min(created_at)
"""
_ALERTS = """
select alert_id, coalesce(nullif(resolution, 'done'), state) as state, kind, summary, raised_at, acknowledged_by,
       resolution_reason
from episoded.alerts a where episode_id = $1 order by a.state, raised_at, alert_id
"""
_FINDINGS = (
    "select id, severity, cascades_from, title from episoded.findings where episode_id = $1 order by id"
)
_SECTIONS = {
    "Time per agent": _AGENTS,
    "Time per site": _SITES,
    "Time per worker": _WORKERS,
    "Files": _FILES,
    "Alerts": _ALERTS,
    "Findings": _FINDINGS,
}


async def show(
    pool: Pool, name: str, format: Format, limit: int | None, uncounted: str | None = None
) -> None:
    episode_id = await find_episode(pool, name)
    async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
        # A pager may block the output for a long time, which must not end the transaction.
        await db.execute("set local idle_in_transaction_session_timeout = 0")
        archived = await where_archived(db, episode_id)
        if format != Format.TABLE:
            if archived:
                say(printable(f"{episode_id} was {archived}"))
            await print_query(db, format, _TIMELINE.format(more=", site, message_id"), episode_id, limit)
            return
        await print_query(db, format, _EPISODE, episode_id)
        if archived:
            print(f"\nIt was {printable(archived)}.")
        await _print_account(db, episode_id)
        if uncounted:
            print(f"Not counted: {printable(uncounted)}")
        await _print_timeline(db, episode_id, _TABLE_ROWS if limit is None else limit)
        for title, query in _SECTIONS.items():
            if rows := await db.fetch(query, episode_id):
                print(f"\n{title}")
                print_rows(list(rows[0].keys()), rows, format)
            elif query in (_ALERTS, _FINDINGS):
                print(f"\n{title}: none")


async def _print_account(db: Connection, episode_id: str) -> None:
    account = await load_account(db, episode_id)
    print("\nAccount" if account.stages else "\nAccount: no message is counted or expected")
    if account.stages:
        print_rows(
            list(Stage.model_fields), [each.model_dump().values() for each in account.stages], Format.TABLE
        )
    if reason := await db.fetchval(_WHY_UNVERIFIED, episode_id):
        print(f"Unverified: {printable(reason)}")
    for line in account.notes(printable):
        print(line)


async def _print_timeline(db: Connection, episode_id: str, limit: int) -> None:
    rows = await db.fetch(_TIMELINE.format(more=""), episode_id, limit + 1) if limit else []
    if rows:
        print("\nTimeline")
        print_rows(list(rows[0].keys()), rows[:limit], Format.TABLE)
    if len(rows) > limit:
        print(f"… these are its first {limit:,} rows; raise --limit, or use --format csv for all")
