"""Adds to summaries their tasks, jobs and failed files."""

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.reading.rows import Summaries, fields_of
from episoded.analysis.episodes.summary import EarlyJobs, FailedFiles, JobGroup, Task
from episoded.store.database import Connection

_SUCCESSFUL_JOB_STATUSES = ("finished",)


async def read_tasks(db: Connection, summaries: Summaries) -> None:
    episodes = [episode for episode, summary in summaries.items() if summary.has_tasks]
    if not episodes:
        return
    for row in await db.fetch(queries.TASKS, episodes):
        summaries[row["episode_id"]].tasks.append(Task(**fields_of(row)))
    for row in await db.fetch(queries.UNSUCCESSFUL_JOBS, episodes, _SUCCESSFUL_JOB_STATUSES):
        summaries[row["episode_id"]].jobs.append(JobGroup(**fields_of(row)))
    ready_stages = [summaries[episode].profile.findings.ready_stage for episode in episodes]
    for row in await db.fetch(queries.EARLY_JOBS, episodes, ready_stages):
        summaries[row["episode_id"]].early_jobs.append(EarlyJobs(**fields_of(row)))


async def read_failed_files(db: Connection, summaries: Summaries) -> None:
    """Ranks the files only of episodes in which a message or a monitor row reports a failure, since that is slow."""
    episodes = [
        episode
        for episode, summary in summaries.items()
        if any(flow.reports_failed_files for flow in summary.flows)
    ]
    if in_monitor := [episode for episode, summary in summaries.items() if summary.reported_status]:
        rows = await db.fetch(queries.EPISODES_WITH_FAILED_FILE_ROWS, in_monitor)
        episodes += [row["episode_id"] for row in rows]
    if episodes:
        for row in await db.fetch(queries.FAILED_FILES, episodes):
            summaries[row["episode_id"]].failed_files.append(FailedFiles(**fields_of(row)))
