"""What counts as evidence that a message was consumed."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING, REORDERING
from episoded.consumption.rules.obligations import EvidenceKind, Obligation
from episoded.schemas.profile import ANY


class Receipt(NamedTuple):
    agent: str
    kind: str
    """Of the agent."""
    outcome: str
    first_received_at: datetime
    received_at: datetime
    """Of the record that gave the outcome."""
    error: str | None = None
    position: int = 0
    """Of its last record."""
    interrupted_at: datetime | None = None
    """When its agent exited without having finished. `error` then says how."""
    began_at: datetime = BEGINNING
    """By the agent's clock."""

    @property
    def is_failure(self) -> bool:
        return self.outcome == "failed" or self.interrupted_at is not None


class FollowUp(NamedTuple):
    """A row of `follow_ups`: either a message or a file row."""

    received_at: datetime
    message: int | None = None
    file: bytes | None = None
    sent_at: datetime = BEGINNING
    match_key: bytes = b""
    episode_id: str = ""
    namespace: str | None = None
    consumer: str | None = None
    sender: str | None = None


class Evidence(NamedTuple):
    """The fields of an obligation that have the same names."""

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

    @classmethod
    def of(cls, obligation: Obligation) -> "Evidence":
        return cls._make(_evidence_fields(obligation))

    def put_in(self, obligation: Obligation) -> None:
        obligation.evidence, obligation.evidence_at = self.evidence, self.evidence_at
        obligation.progress_at = self.progress_at
        obligation.follow_up_message, obligation.follow_up_file = self.follow_up_message, self.follow_up_file
        obligation.failed_by, obligation.error = self.failed_by, self.error
        obligation.answered_at, obligation.dead_letter = self.answered_at, self.dead_letter
        obligation.copy_of_at = self.copy_of_at
        obligation.committed_at, obligation.commit_doubt = self.committed_at, self.commit_doubt


NO_EVIDENCE = Evidence()
_evidence_fields = attrgetter(*Evidence._fields)


def is_from_consumer(receipt: Receipt, obligation: Obligation) -> bool:
    """Where anyone may consume a message, its own sender does not count."""
    return receipt.kind == obligation.consumer or (
        obligation.consumer == ANY and receipt.agent != obligation.sender
    )


def earliest_follow_up(obligation: Obligation, receipts: Iterable[Receipt]) -> datetime | None:
    """Follow-ups from an agent that then died at work show only part of the work. Later ones show another try."""
    own = [receipt for receipt in receipts if is_from_consumer(receipt, obligation)]
    interrupted_at = max(filter(None, (receipt.interrupted_at for receipt in own)), default=None)
    if interrupted_at is None or any(receipt.outcome == "handled" for receipt in own):
        return None
    return interrupted_at + REORDERING


def match_evidence(
    obligation: Obligation,
    receipts: Iterable[Receipt],
    follow_up: FollowUp | None,
    committed_at: datetime | None = None,
) -> Evidence:
    """The earliest success counts. A failure counts only while there is no success.

    Where a follow-up is declared, a receipt must say `handled`: that the message was received is not enough.
    A committed offset shows only that much, and counts only where nothing else is known.
    """
    successes, failures = [], []
    for receipt in receipts:
        if not is_from_consumer(receipt, obligation):
            continue
        if receipt.is_failure:
            failures.append(
                (
                    receipt.interrupted_at or receipt.received_at,
                    receipt.agent,
                    receipt.error or "no error text",
                )
            )
        elif obligation.follow_up_type is None:
            successes.append(receipt.first_received_at)
        elif receipt.outcome == "handled":
            successes.append(receipt.received_at)
    kind, at = (EvidenceKind.RECEIPT, min(successes)) if successes else (None, None)
    if follow_up:
        if at is None or follow_up.received_at <= at:
            kind, at = (
                EvidenceKind.FILE_ROW if follow_up.file else EvidenceKind.FOLLOW_UP,
                follow_up.received_at,
            )
        return Evidence(kind, at, at, follow_up.message, follow_up.file, None, None, follow_up.received_at)
    if at:
        return Evidence(kind, at, at)
    if failures:
        failed_at, agent, error = min(failures)
        return Evidence(progress_at=failed_at, failed_by=agent, error=error)
    if committed_at and obligation.follow_up_type is None:
        at = max(committed_at, obligation.received_at)
        return Evidence(EvidenceKind.BROKER, at, at)
    return NO_EVIDENCE
