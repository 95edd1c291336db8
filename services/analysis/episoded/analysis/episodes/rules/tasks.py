"""Rules on the tasks that agents submit to a batch system."""

from collections.abc import Iterator
from dataclasses import replace

from episoded.analysis.episodes.evidence import MAX_LINES, Observation, exit_lines, first, listed, task_line
from episoded.analysis.episodes.summary import AgentSession, Summary, Task
from episoded.analysis.findings import CannotEvaluateError, RuleBook
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
_FAILED = ("failed", "broken", "exhausted", "aborted")
# `done` means that every input was processed, and `finished` that only some were.
_PARTLY_DONE = "finished"
_RAN_JOBS = ("done", _PARTLY_DONE)


def require_tasks(episode: Summary) -> list[Task]:
    if tasks := [task for task in episode.tasks if task.status]:
        return tasks
    raise CannotEvaluateError("no task of it was read")


def failed_tasks(episode: Summary) -> list[Task]:
    return [task for task in episode.tasks if task.status in _FAILED]


def idle_submitters(episode: Summary) -> list[AgentSession]:
    """The agents that should have submitted a task, if there is no task and all of them left before the end."""
    if episode.has_tasks or not episode.is_settled:
        return []
    sessions = [
        session for session in episode.sessions if session.kind in episode.profile.findings.submitters
    ]
    end_at = episode.end_at or episode.last_at
    return (
        sessions
        if all(session.lost_how or (session.gone_at and session.gone_at < end_at) for session in sessions)
        else []
    )


def _about_tasks(tasks: list[Task], title: str, description: str, *entities: str) -> Observation:
    return Observation(
        f"Task{'s' * (len(tasks) > 1)} {listed(task.task_id for task in tasks)} {title}",
        description,
        tuple(map(task_line, tasks[:MAX_LINES])),
        frozenset({*entities, *(f"task:{task.task_id}" for task in tasks)}),
        began_at=tasks[0].ended_at or tasks[0].created_at,
    )


@book.rule(
    "task-never-submitted",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-left-early",),
    impact="None of the run's files is processed.",
    suggested_fix="Restart the agent, and have it look at start for open runs that have no task.",
)
def task_never_submitted(episode: Summary) -> Iterator[Observation]:
    if not episode.profile.findings.submitters:
        raise CannotEvaluateError("the profile has no findings.submitters")
    if sessions := idle_submitters(episode):
        names = first(session.agent for session in sessions)
        yield Observation(
            f"No task is known after {listed(names)} left",
            f"{listed(names)} submits the run's task, and left before the end with none on record.",
            tuple(line for session in sessions[:MAX_LINES] for line in exit_lines(session)),
            frozenset(f"agent:{name}" for name in names),
            began_at=sessions[0].gone_at,
            participants=names,
        )


@book.rule(
    "task-failed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("site-fails-in-setup", "wall-time-kills", "jobs-failed"),
    severity_as_root=Severity.CRITICAL,
    impact="The files that the task had not finished stay unprocessed.",
    suggested_fix="Fix the task's error, or its jobs', and submit it again.",
)
def task_failed(episode: Summary) -> Iterator[Observation]:
    require_tasks(episode)
    if tasks := failed_tasks(episode):
        statuses = listed(task.status or "" for task in tasks)
        yield _about_tasks(
            tasks, "failed", f"The batch system gave up, with the status {statuses}.", "lost work"
        )


@book.rule(
    "task-partly-done",
    Category.CASCADING_FAILURE,
    Severity.MEDIUM,
    FixSize.MEDIUM,
    caused_by=("site-fails-in-setup", "wall-time-kills", "jobs-failed"),
    impact="Some of the task's input files may be unprocessed.",
    suggested_fix="Look for the inputs that have no successful job, and retry the task.",
)
def task_partly_done(episode: Summary) -> Iterator[Observation]:
    if tasks := [task for task in require_tasks(episode) if task.status == _PARTLY_DONE]:
        description = "The status is finished, not done: the batch system may have given up on some inputs."
        yield _about_tasks(tasks, "may be incomplete", description)


@book.rule(
    "task-without-jobs",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("task-failed",),
    impact="A task exists, so the work looks under way, but nothing ran.",
    suggested_fix="Check that the task's input dataset is the one that files are added to, and that it is closed.",
)
def task_without_jobs(episode: Summary) -> Iterator[Observation]:
    tasks = [t for t in require_tasks(episode) if not t.has_jobs and (t.ended_at or episode.is_settled)]
    if any(task.status not in _RAN_JOBS for task in tasks):
        yield _about_tasks(tasks, "had no jobs", "The batch system knows the task, and no job of it.")
    elif tasks:
        description = (
            "The task did work, so its jobs may only have been purged, or be in a table that was not read."
        )
        yield replace(_about_tasks(tasks, "had no jobs on record", description), severity=Severity.LOW)


@book.rule(
    "task-unannounced",
    Category.OBSERVABILITY_GAP,
    Severity.LOW,
    FixSize.SMALL,
    impact="The task is tied to the episode only by the run in its name, and runs' numbers can be used again.",
    suggested_fix="Send a task_submitted record when the task is submitted.",
)
def task_unannounced(episode: Summary) -> Iterator[Observation]:
    if tasks := [task for task in require_tasks(episode) if not task.announced]:
        yield _about_tasks(tasks, "went unannounced", "No record, message or file of the episode names it.")
