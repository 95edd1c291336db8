"""Rules on consumers that take too long."""

from collections.abc import Iterator

from episoded.analysis.episodes.evidence import (
    Observation,
    consumer_name,
    messages_of,
    seconds,
    type_name,
    when,
)
from episoded.analysis.episodes.rules.messages import about_messages, by_route
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import RuleBook
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
_MIN_BACKLOG = 10


@book.rule(
    "answered-after-deadline",
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("agent-froze", "agent-disconnected", "broker-outage"),
    impact="Work that does get done is first taken for lost.",
    suggested_fix="Find what holds the consumer up, or raise `within` in the profile to what the work needs.",
)
def answered_after_deadline(episode: Summary) -> Iterator[Observation]:
    for faults in by_route(episode.faults_of("late")):
        allowed = seconds(faults[0].deadline - faults[0].first_at)
        yield about_messages(
            faults,
            f"{messages_of(faults)} taken by {consumer_name(faults[0].consumer)} after the deadline",
            "The deadline passed with no progress from the consumer, which did the work later.",
            [f"the first was {faults[0].reason}, where {allowed} were allowed"],
            (session.agent for session in episode.sessions_of(faults[0].consumer)),
        )


@book.rule(
    "backlog-growing",
    Category.TIMEOUT_INADEQUACY,
    Severity.LOW,
    FixSize.LARGE,
    impact="Nothing was lost, but in a longer run the wait would grow without bound.",
    suggested_fix="Make the consumer faster than its input, or run more of it.",
)
def backlog_growing(episode: Summary) -> Iterator[Observation]:
    for backlog in episode.backlogs:
        is_growing = backlog.last_wait >= max(1.5 * backlog.first_wait, 0.9 * backlog.longest_wait)
        if is_growing and backlog.messages >= _MIN_BACKLOG:
            what, who = type_name(backlog.msg_type), consumer_name(backlog.consumer)
            yield Observation(
                f"The backlog of {what} for {who} grew to {seconds(backlog.longest_wait)}",
                f"{backlog.messages:,} messages waited behind others, and the last waited about the longest.",
                (
                    f"{when(backlog.first_at)} {what} waited {seconds(backlog.first_wait)}",
                    f"{when(backlog.last_at)} {what} waited {seconds(backlog.last_wait)}",
                ),
                at=backlog.first_at,
                subject=f"{what} to {backlog.consumer}",
                positions=tuple(backlog.positions),
                participants=tuple(session.agent for session in episode.sessions_of(backlog.consumer)),
            )
