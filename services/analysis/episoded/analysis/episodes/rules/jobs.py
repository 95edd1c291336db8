"""Rules on jobs, and on the files that workers process."""

import re
from collections.abc import Iterator

from episoded.analysis.episodes.evidence import (
    Observation,
    clipped,
    first,
    job_lines,
    jobs_of,
    listed,
    seconds,
    when,
)
from episoded.analysis.episodes.rules.tasks import failed_tasks, require_tasks
from episoded.analysis.episodes.summary import JobGroup, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity
from episoded.schemas.patterns import search

book: RuleBook[Summary] = RuleBook()
JOB_RULES = ("site-fails-in-setup", "wall-time-kills", "jobs-failed")
_MAX_ERRORS = 10


def failed_without_retry(episode: Summary) -> list[JobGroup]:
    return [group for group in episode.jobs if group.status == "failed" and not group.retried]


def timed_out(episode: Summary, group: JobGroup) -> bool:
    return group.started and bool(search(episode.profile.findings.timeout_errors, group.error or ""))


def _broken_sites(episode: Summary) -> dict[str | None, list[JobGroup]]:
    in_setup = (
        group
        for group in episode.jobs
        if group.status == "failed"
        and group.site
        and (not group.started or search(episode.profile.findings.setup_errors, group.error or ""))
    )
    return {
        site: same
        for site, same in grouped(in_setup, lambda group: group.site).items()
        if sum(group.jobs for group in same) == same[0].ended_at_site > 1
    }


def _error_pattern(group: JobGroup) -> str:
    return clipped(re.sub(r"\S*\d\S*", "#", (group.error or "")[:500]))


def _about_jobs(
    groups: list[JobGroup], title: str, description: str, subject: str = "", severity: Severity | None = None
) -> Observation:
    entities = {f"task:{group.task_id}" for group in groups}
    entities |= {f"input:{name}" for group in groups for name in group.inputs}
    entities |= {"lost work" for group in groups if not group.retried}
    entities |= {"unexplained jobs" for group in groups if not group.error}
    return Observation(
        title,
        description,
        job_lines(groups),
        frozenset(entities),
        severity=severity,
        subject=subject,
        began_at=min(group.first_at for group in groups),
        jobs=first(job for group in groups for job in group.ids),
        files=first(name for group in groups for name in group.inputs),
    )


@book.rule(
    "site-fails-in-setup",
    Category.CONFIGURATION_GAP,
    Severity.HIGH,
    FixSize.SMALL,
    severity_as_root=Severity.CRITICAL,
    impact="Every job that is sent to the site is wasted.",
    suggested_fix="Provide at the site what the error names, and send no jobs there until a test job passes.",
)
def site_fails_in_setup(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    for site, same in _broken_sites(episode).items():
        title = f"All {jobs_of(same)} at {site} failed in set-up"
        yield _about_jobs(same, title, f"No job at {site} got as far as its work.", site or "")


@book.rule(
    "wall-time-kills",
    Category.TIMEOUT_INADEQUACY,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The jobs use their whole allowance and deliver nothing.",
    suggested_fix="Ask for more time, or give each job less input.",
)
def wall_time_kills(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    broken = _broken_sites(episode)
    if killed := [g for g in failed_without_retry(episode) if timed_out(episode, g) and g.site not in broken]:
        yield _about_jobs(killed, f"{jobs_of(killed)} ran out of time", "No later job finished their work.")


@book.rule(
    "timed-out-then-succeeded",
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The work is paid for twice, and comes late.",
    suggested_fix="Raise the time limit to what the successful attempts needed, with a margin.",
)
def timed_out_then_succeeded(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    if again := [group for group in episode.jobs if group.retried and timed_out(episode, group)]:
        title = f"{jobs_of(again)} timed out, and a retry succeeded"
        yield _about_jobs(
            again, title, "A later job finished the same work, so the limit is too near its need."
        )


@book.rule(
    "jobs-failed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("job-before-input",),
    impact="The jobs' inputs stay unprocessed until a retry succeeds.",
    suggested_fix="Fix the error that the jobs share, and retry them.",
)
def jobs_failed(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    broken = _broken_sites(episode)
    failed = (g for g in episode.jobs if g.status == "failed" and g.site not in broken)
    alike = list(grouped((g for g in failed if not timed_out(episode, g)), _error_pattern).items())
    for error_pattern, same in alike[:_MAX_ERRORS]:
        error = f": {clipped(same[0].error, 120)}" if same[0].error else ""
        redone = sum(group.jobs for group in same if group.retried)
        severity = Severity.LOW if all(group.retried for group in same) else None
        description = (
            f"They failed in the same way. Later jobs finished the work of {redone or 'none'} of them."
        )
        yield _about_jobs(same, f"{jobs_of(same)} failed{error}", description, error_pattern, severity)
    if rest := [group for _, same in alike[_MAX_ERRORS:] for group in same]:
        yield _about_jobs(
            rest, f"{jobs_of(rest)} failed with other errors", "These errors are the rarer.", "other"
        )


@book.rule(
    "jobs-cancelled",
    Category.CASCADING_FAILURE,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("task-failed",),
    impact="Their inputs stay unprocessed, through no fault of their own.",
    suggested_fix="Fix what failed the task, and submit their inputs again.",
)
def jobs_cancelled(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    failed = {task.task_id for task in failed_tasks(episode)}
    if cancelled := [
        g for g in episode.jobs if g.status != "failed" and not g.retried and g.task_id in failed
    ]:
        tasks = listed(group.task_id for group in cancelled)
        title = f"{jobs_of(cancelled)} cancelled because task {tasks} failed"
        yield _about_jobs(cancelled, title, "They were withdrawn before they could finish.")


@book.rule(
    "job-before-input",
    Category.RACE_CONDITION,
    Severity.MEDIUM,
    FixSize.SMALL,
    severity_as_root=Severity.HIGH,
    impact="The job may read a missing or partial file.",
    suggested_fix="Add a file to the task's input only once it is ready.",
)
def job_before_input(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    for early in episode.early_jobs:
        job, name = early.ids[0], early.inputs[0]
        yield Observation(
            f"{counted(early.jobs, 'job')} started before the input was ready",
            f"Job {job} started {seconds(early.ready_at - early.started_at)} before {name} was ready.",
            (f"{when(early.started_at)} job {job} started", f"{when(early.ready_at)} {name} was announced"),
            frozenset(f"input:{one}" for one in early.inputs),
            early.started_at,
            jobs=tuple(early.ids),
            files=tuple(early.inputs),
        )


@book.rule(
    "files-failed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=JOB_RULES,
    impact="These files have no result.",
    suggested_fix="Find the workers' error in their results or logs, and queue the files again.",
)
def files_failed(episode: Summary) -> Iterator[Observation]:
    for failed in episode.failed_files:
        yield Observation(
            f"The processing of {counted(failed.files, f'{failed.kind} file')} failed",
            "A failure was reported for each, and no success after it.",
            (f"{when(failed.first_at)} {failed.names[0]} failed", f"failed: {', '.join(failed.names)}"),
            frozenset({"lost work", *(f"input:{name}" for name in failed.names)}),
            began_at=failed.first_at,
            subject=failed.kind,
            files=tuple(failed.names),
        )
