"""Rules on how the run as a whole ended."""

from collections.abc import Iterator

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    consumer_name,
    examples_of,
    first,
    flow_line,
    job_lines,
    jobs_of,
    last_message_lines,
    listed,
    log_line,
    messages_of,
    task_line,
    when,
)
from episoded.analysis.episodes.rules.jobs import JOB_RULES, failed_without_retry
from episoded.analysis.episodes.rules.messages import LOSS_RULES, by_route
from episoded.analysis.episodes.rules.tasks import failed_tasks
from episoded.analysis.episodes.summary import Flow, Summary
from episoded.analysis.findings import CannotEvaluateError, RuleBook
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()


def _endings(episode: Summary) -> list[Flow]:
    return [flow for flow in episode.flows if flow.msg_type in episode.profile.episodes.ends]


def _status_lines(episode: Summary) -> list[str]:
    lines = [flow_line(flow) for flow in _endings(episode)[:MAX_LINES]]
    if episode.reported_status:
        at = f"{when(episode.reported_end_at)} " if episode.reported_end_at else ""
        lines.append(f"{at}the monitor has the execution as {episode.reported_status}")
    return lines


def _runners(episode: Summary) -> tuple[str, ...]:
    return first(session.agent for session in episode.sessions if session.is_runner)


def _require_settled(episode: Summary) -> None:
    if not episode.is_settled:
        raise CannotEvaluateError(f"the episode is still {episode.status}")


@book.rule(
    "completed-with-losses",
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=(*LOSS_RULES, "handler-failed", "task-failed", *JOB_RULES, "files-failed"),
    impact="Whoever goes by the status never learns that work is missing.",
    suggested_fix="Before the execution is marked completed, compare what was produced with what was processed.",
)
def completed_with_losses(episode: Summary) -> Iterator[Observation]:
    _require_settled(episode)
    if episode.status != "completed" or not (episode.end_at or episode.reported_status):
        return
    faults = episode.faults_of("unconsumed", "unfinished", "failed")
    jobs, tasks = failed_without_retry(episode), failed_tasks(episode)
    hidden = [f"{messages_of(same)} lost to {consumer_name(same[0].consumer)}" for same in by_route(faults)]
    hidden += [f"{counted(one.messages, f'{one.msg_type} message')} never sent" for one in episode.missing]
    hidden += [f"{counted(len(tasks), 'task')} failed"] if tasks else []
    hidden += [f"{jobs_of(jobs)} failed"] if jobs else []
    hidden += [f"{counted(one.files, f'{one.kind} file')} failed" for one in episode.failed_files]
    if hidden:
        examples = examples_of(faults)
        files = first(example.filename for example in examples if example.filename)
        yield Observation(
            f"The status completed hides {listed(hidden)}",
            f"The execution says completed, with {listed(hidden)}.",
            (
                *_status_lines(episode),
                *([f"lost: {', '.join(files)}"] if files else hidden[:MAX_LINES]),
                *map(task_line, tasks[:MAX_LINES]),
                *job_lines(jobs),
            ),
            frozenset({"lost work"}),
            began_at=episode.end_at,
            examples=examples,
            participants=_runners(episode),
            jobs=first(job for group in jobs for job in group.ids),
        )


@book.rule(
    "run-never-ended",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-left-early", "run-failed", "agent-disconnected", "broker-outage"),
    impact="Consumers keep the run open: nothing is closed, flushed or released.",
    suggested_fix="Announce the end on every way out, a stop and an error included, and have a supervisor do so "
    "for a runner that died.",
)
def run_never_ended(episode: Summary) -> Iterator[Observation]:
    _require_settled(episode)
    if not episode.lacks_end:
        return
    is_stale = episode.status == "stale"
    if not episode.flows and not (is_stale and episode.reported_status):
        return
    if episode.may_have_missed_messages:
        raise CannotEvaluateError("its end may have been announced while capture was blind")
    ends, runners = listed(episode.profile.episodes.ends), _runners(episode)
    if episode.status == "completed" and episode.only_from_monitor:
        yield Observation(
            f"The run is completed, but the monitor holds no {ends}",
            f"Either no {ends} was sent, or the monitor's listener missed it. The bus was not recorded.",
            (*last_message_lines(episode.flows), *_status_lines(episode)),
            severity=Severity.LOW,
            began_at=episode.last_at,
            participants=runners,
        )
        return
    yield Observation(
        "The run never ended"
        if is_stale
        else f"The run is {episode.status}, but its end was never announced",
        f"No {ends} was sent; the run fell silent at {when(episode.last_at)}.",
        (*last_message_lines(episode.flows), *_status_lines(episode)),
        frozenset({"run", "end", *(f"agent:{runner}" for runner in runners)}),
        severity=None if is_stale else Severity.MEDIUM,
        began_at=episode.last_at,
        participants=runners,
    )


@book.rule(
    "pause-never-resumed",
    Category.STATE_LIFECYCLE_BUG,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("agent-left-early",),
    impact="Consumers stay on standby, and may hold back work that they had been given.",
    suggested_fix="Resume or end the run on every way out of a pause.",
)
def pause_never_resumed(episode: Summary) -> Iterator[Observation]:
    _require_settled(episode)
    paused_at = episode.paused_at
    if paused_at and (episode.resumed_at is None or episode.resumed_at < paused_at):
        if episode.may_have_missed_messages:
            raise CannotEvaluateError("it may have been resumed while capture was blind")
        pauses = [flow for flow in episode.flows if flow.msg_type in episode.profile.episodes.pauses]
        yield Observation(
            "The run was paused and never resumed",
            f"It was paused at {when(paused_at)}, and nothing resumed it.",
            (*map(flow_line, pauses[:MAX_LINES]), *_status_lines(episode)),
            frozenset(f"agent:{runner}" for runner in _runners(episode)),
            # A run that ends while paused is unusual, but no consumer is left waiting.
            severity=Severity.LOW if _endings(episode) else None,
            began_at=paused_at,
            positions=first(flow.position for flow in pauses),
            participants=_runners(episode),
        )


@book.rule(
    "final-state-changed",
    Category.STATE_LIFECYCLE_BUG,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="Whoever acted on the first outcome acted on a wrong one.",
    suggested_fix="Work out the outcome first, then write and announce it once.",
)
def final_state_changed(episode: Summary) -> Iterator[Observation]:
    endings = _endings(episode)
    announced = [episode.profile.episodes.ends[flow.msg_type or ""] for flow in endings]
    outcomes = first([*announced, *episode.reported_outcomes])
    if len(outcomes) > 1:
        earlier = [f"the monitor had it as {outcome}" for outcome in episode.reported_outcomes[:-1]]
        yield Observation(
            f"The run ended as {' and then as '.join(outcomes)}",
            "A final state was followed by another.",
            (*earlier, *_status_lines(episode)),
            at=episode.end_at,
            positions=first(flow.position for flow in endings),
            participants=_runners(episode),
        )


@book.rule(
    "run-failed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-left-early",),
    impact="The rest of the run was never carried out, by the runner or by anyone who waits for it.",
    suggested_fix="Fix the first error that the runner reported.",
)
def run_failed(episode: Summary) -> Iterator[Observation]:
    if episode.status == "failed":
        runners = _runners(episode)
        errors = sorted(episode.errors, key=lambda error: error.line.agent not in runners)
        yield Observation(
            "The run failed",
            f"The execution ended as failed at {when(episode.end_at or episode.last_at)}.",
            (*(log_line(error.line) for error in errors[:MAX_LINES]), *_status_lines(episode)),
            frozenset({"run", *(f"agent:{runner}" for runner in runners)}),
            began_at=episode.end_at,
            participants=runners,
        )


@book.rule(
    "failure-without-reason",
    Category.OBSERVABILITY_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("run-failed", "handler-failed", "jobs-failed", "task-failed"),
    impact="The failure has to be reproduced before it can be understood.",
    suggested_fix="Report the error's text wherever a failure is reported.",
)
def failure_without_reason(episode: Summary) -> Iterator[Observation]:
    def unexplained(subject: str, what: str, entity: str, lines: tuple[str, ...]) -> Observation:
        description = f"{what} failed, and no error text was recorded."
        return Observation(
            f"{what} failed with no reason given", description, lines, frozenset({entity}), subject=subject
        )

    if jobs := [group for group in episode.jobs if group.status == "failed" and not group.error]:
        yield unexplained("jobs", jobs_of(jobs), "unexplained jobs", job_lines(jobs))
    explained = {group.task_id for group in episode.jobs if group.error}
    if tasks := [task for task in failed_tasks(episode) if not task.error and task.task_id not in explained]:
        lines = tuple(map(task_line, tasks[:MAX_LINES]))
        yield unexplained("tasks", counted(len(tasks), "task"), f"task:{tasks[0].task_id}", lines)
    if faults := [fault for fault in episode.faults_of("failed") if not fault.reason]:
        lines = tuple(
            f"{when(one.first_at)} {listed(one.agents)} failed on {messages_of([one])}" for one in faults
        )
        yield unexplained(
            "handlers", f"The handling of {messages_of(faults)}", "failed handler", lines[:MAX_LINES]
        )
    # Only a failure in the monitor counts here, because a message that announces one may carry its own reason.
    has_logs = any(session.in_monitor for session in episode.sessions)
    if episode.reported_outcomes[-1:] == ["failed"] and has_logs and not episode.errors:
        yield unexplained("run", "The run", "run", tuple(_status_lines(episode)))
