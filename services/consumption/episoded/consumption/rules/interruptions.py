"""When a receipt that never finished means that its agent died at work."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from episoded.consumption.rules.run_faults import loss_signs
from episoded.episodes.agents.session import AgentSession, ExitEvidence
from episoded.episodes.gaps.coverage import Gap, hiding


class UnfinishedWork(NamedTuple):
    """The `received` receipts that an agent left behind at its exit, for one episode's messages of one type."""

    episode_id: str
    session: AgentSession
    messages: Sequence[int]
    received_at: Sequence[datetime]
    """Of each message's receipt."""
    finished_others: bool
    """It reported how other messages of that type ended."""
    dropped_records: bool = False


class Interruption(NamedTuple):
    """A row of `interruptions`."""

    message: int
    agent: str
    episode_id: str
    at: datetime
    description: str


def interruptions(work: UnfinishedWork, gaps: Sequence[Gap]) -> Iterator[Interruption]:
    """Some agents only ever report `received`. For them an open receipt shows nothing."""
    session = work.session
    crash = next(loss_signs(session), None)
    reports_outcomes = work.finished_others or (len(work.messages) == 1 and crash is not None)
    if not session.exited_at or not reports_outcomes or work.dropped_records:
        return
    at = max(session.exited_at, session.last_received_at or session.exited_at)
    description = f"it {crash.description if crash else 'exited'} before it had finished"
    # An inferred exit has the time of the last report. The agent may have finished before its next heartbeat was due.
    is_inferred = session.exit_evidence == ExitEvidence.INFERRED
    alive_until = at + session.heartbeat if is_inferred and session.heartbeat else at
    for message, received_at in zip(work.messages, work.received_at, strict=True):
        if not any(hiding(gaps, received_at, alive_until, live=session.live, records_too=True)):
            yield Interruption(message, session.agent, work.episode_id, at, description)
