"""An obligation: one message, and one expectation that applies to it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum


class Verdict(StrEnum):
    CONSUMED = "consumed"
    LATE = "late"
    FAILED = "failed"
    PENDING = "pending"
    UNKNOWN = "unknown"
    UNCONSUMED = "unconsumed"


FAULTS = frozenset({Verdict.FAILED, Verdict.UNCONSUMED})


class WaitingFor(StrEnum):
    DEADLINE = "deadline"
    MONITOR = "monitor"  # the deadline has passed on the bus, but the monitor has not been read that far


class EvidenceKind(StrEnum):
    RECEIPT = "receipt"
    FOLLOW_UP = "follow_up"
    FILE_ROW = "file_row"


@dataclass(slots=True)
class Obligation:
    """A row of `obligations`, whose declaration describes the fields."""

    message: int
    expectation: int
    live: bool
    received_at: datetime
    within: timedelta
    episode_id: str
    namespace: str
    msg_type: str | None
    sender: str | None
    consumer: str
    follow_up_type: str | None = None
    match_key: bytes | None = None
    not_before: datetime | None = None
    # `match_evidence` sets these.
    evidence: str | None = None
    evidence_at: datetime | None = None
    progress_at: datetime | None = None
    follow_up_message: int | None = None
    follow_up_file: bytes | None = None
    failed_by: str | None = None
    error: str | None = None
    # `decide` sets these.
    verdict: str = Verdict.PENDING
    waiting_for: str | None = WaitingFor.DEADLINE
    deadline: datetime | None = None
    reason: str | None = None

    @property
    def earliest_deadline(self) -> datetime:
        """A backlog can only make its deadline later than this."""
        return self.received_at + self.within
