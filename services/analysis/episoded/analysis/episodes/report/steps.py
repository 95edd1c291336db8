"""The tables of the report's steps 2 to 5, filled in from an episode."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from episoded.analysis.episodes.evidence import consumer_name, how_it_left, seconds, type_name, when
from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, losses
from episoded.analysis.episodes.rules.jobs import timed_out
from episoded.schemas.findings import StepTable

Rows = Iterator[list[str]]


def step_tables(data: ReportData) -> list[StepTable]:
    tables = (
        (2, "Traffic in the episode", "Sender|Sends|To|Messages|Awaited by|Which answers with", _traffic),
        (3, "Timeline of the episode", "From|Until|What|State", _timeline),
        (4, "Async boundaries in the episode", "Boundary|Crossings|Median latency|Longest", _boundaries),
        (5, "Failure modes in the episode", "Boundary|Too early|Silent|Too late", _failure_modes),
    )
    return [
        StepTable(step=step, title=title, columns=names.split("|"), rows=list(rows(data)))
        for step, title, names, rows in tables
    ]


def _traffic(data: ReportData) -> Rows:
    for flow in data.summary.flows:
        awaiting = [one for one in data.consumptions if one.msg_type == flow.msg_type]
        yield [
            flow.sender or "",
            type_name(flow.msg_type),
            flow.destination or "",
            f"{flow.messages:,}",
            ", ".join(consumer_name(one.consumer) for one in awaiting),
            ", ".join(one.follow_up for one in awaiting if one.follow_up),
        ]
    for run in data.task_runs:
        yield [f"task {run.task_id}", "jobs", "", f"{run.jobs:,}", "workers", ""]


def _timeline(data: ReportData) -> Rows:
    episode, lifecycle = data.summary, data.summary.profile.episodes
    lifecycle_types = {*lifecycle.starts, *lifecycle.ends, *lifecycle.pauses, *lifecycle.resumes}
    run = f"run {episode.run_id}" if episode.run_id else "the run"
    entries: list[tuple[datetime | None, datetime | None, str, str]] = [
        (episode.first_at, episode.last_at, f"episode {episode.episode_id}", episode.status),
        *(
            (f.first_at, f.last_at, run, type_name(f.msg_type))
            for f in episode.flows
            if f.msg_type in lifecycle_types
        ),
        *((m.first_at, m.last_at, m.what, f"{m.number:,} {m.state}") for m in data.milestones),
        *((t.created_at, t.ended_at, f"task {t.task_id}", t.status or "submitted") for t in episode.tasks),
    ]
    for session in episode.sessions:
        entries.append(
            (
                session.since,
                session.gone_at,
                session.agent,
                how_it_left(session) if session.gone_at else "no exit known",
            )
        )
    for start, end, what, state in sorted(entries, key=lambda entry: entry[0] or episode.last_at):
        yield [when(start) if start else "", when(end) if end and end != start else "", what, state]


def _boundaries(data: ReportData) -> Rows:
    def latency(period: timedelta | None) -> str:
        return "" if period is None else seconds(max(period, timedelta()))

    for one in data.consumptions:
        name = f"{type_name(one.msg_type)} to {consumer_name(one.consumer)}"
        yield [name, f"{one.messages:,}", latency(one.median), latency(one.longest)]
    for run in data.task_runs:
        yield [f"jobs of task {run.task_id}", f"{run.jobs:,}", latency(run.median), latency(run.longest)]


def _failure_modes(data: ReportData) -> Rows:
    def outcome(seen: object, doubtful: object) -> str:
        return "confirmed" if seen else "unknown" if doubtful else "refuted"

    episode = data.summary
    early, unexplained = (
        {(loss.fault.msg_type, loss.fault.consumer) for loss in losses(episode, state)}
        for state in (ConsumerState.NOT_STARTED, ConsumerState.UNKNOWN)
    )
    for one in data.consumptions:
        route = (one.msg_type, one.consumer)
        yield [
            f"{type_name(one.msg_type)} to {consumer_name(one.consumer)}",
            outcome(route in early, one.undecided or route in unexplained),
            outcome(one.lost, one.undecided),
            outcome(one.late, one.undecided),
        ]
    for run in data.task_runs:
        failed = [group for group in episode.jobs if (group.task_id, group.status) == (run.task_id, "failed")]
        is_alone = len(data.task_runs) == 1
        yield [
            f"jobs of task {run.task_id}",
            outcome(episode.early_jobs and is_alone, episode.early_jobs or run.open_jobs),
            outcome(episode.status == "completed" and any(not g.retried for g in failed), run.open_jobs),
            outcome(any(timed_out(episode, group) for group in failed), run.open_jobs),
        ]
