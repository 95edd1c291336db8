"""An obligation: one message, and one expectation that applies to it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from operator import attrgetter

from episoded.capture.parsing.times import BEGINNING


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
    BROKER = "broker"


class Redelivery(StrEnum):
    RETRY = "retry"
    DEAD_LETTER = "dead_letter"


ANY_TYPE = "follow-up of any type"
"""The `follow_up_type` where a profile says "*"."""
UNTYPED_COPY = ""
"""The `msg_type` for a retry or dead letter of which nothing is expected. Only an equal body ties it to a message."""


@dataclass(slots=True)
class Obligation:
    """A row of `obligations` or `copies`, whose declaration describes the fields."""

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
    sent_at: datetime = BEGINNING
    content: int = 0
    each: bool = False
    redelivery: str | None = None
    destination: str | None = None
    stated_error: str | None = None
    group_id: str | None = None
    partition: int | None = None
    partition_offset: int | None = None
    # `match_evidence` sets these.
    evidence: str | None = None
    evidence_at: datetime | None = None
    progress_at: datetime | None = None
    follow_up_message: int | None = None
    follow_up_file: bytes | None = None
    failed_by: str | None = None
    error: str | None = None
    answered_at: datetime | None = None
    dead_letter: int | None = None
    copy_of_at: datetime | None = None
    committed_at: datetime | None = None
    commit_doubt: str | None = None
    # `decide` sets these.
    verdict: str = Verdict.PENDING
    waiting_for: str | None = WaitingFor.DEADLINE
    deadline: datetime | None = None
    reason: str | None = None

    @property
    def earliest_deadline(self) -> datetime:
        """A backlog can only make its deadline later than this."""
        return self.received_at + self.within

    def copy(self) -> "Obligation":
        """Several times as fast as `copy.copy`."""
        return Obligation(*_all_fields(self))


_all_fields = attrgetter(*Obligation.__match_args__)
