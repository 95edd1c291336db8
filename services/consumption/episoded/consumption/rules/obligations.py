"""One message and one expectation, and the verdict that the evidence gives. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from episoded.schemas.profile import ANY


class Verdict(StrEnum):
    CONSUMED = "consumed"
    LATE = "late"
    FAILED = "failed"
    PENDING = "pending"
    UNKNOWN = "unknown"
    UNCONSUMED = "unconsumed"


FAULTS = frozenset({Verdict.FAILED, Verdict.UNCONSUMED})


class Heard(NamedTuple):
    """A receipt, from an agent of a known kind."""

    agent: str
    kind: str
    outcome: str
    first_received_at: datetime
    received_at: datetime
    error: str | None


class Answer(NamedTuple):
    message: int
    received_at: datetime


@dataclass(slots=True)
class Obligation:
    """A row of `obligations`."""

    message: int
    slot: int
    live: bool
    received_at: datetime
    within: timedelta
    episode_id: str
    namespace: str
    msg_type: str | None
    sender: str | None
    consumer: str
    follow_up: str | None
    match_key: bytes | None
    not_before: datetime | None
    answer: int | None = None
    evidence_at: datetime | None = None
    progress_at: datetime | None = None
    deadline: datetime | None = None
    verdict: str = Verdict.PENDING
    reason: str | None = None

    def weigh(self, receipts: Iterable[Heard], answer: Answer | None) -> None:
        """Gives the verdict if it does not turn on the deadline, and otherwise leaves it pending."""
        evidence = [answer.received_at] if answer else []
        failures = []
        for receipt in receipts:
            if receipt.kind != self.consumer and (self.consumer != ANY or receipt.agent == self.sender):
                continue
            if receipt.outcome == "failed":
                failures.append((receipt.received_at, receipt.agent, receipt.error or "no error text"))
            elif self.follow_up is None:
                evidence.append(receipt.first_received_at)
            elif receipt.outcome == "handled":
                evidence.append(receipt.received_at)
        self.answer = answer.message if answer else None
        self.evidence_at = self.progress_at = min(evidence) if evidence else None
        self.deadline = self.reason = None
        if self.evidence_at:
            in_time = self.evidence_at <= self.received_at + self.within
            self.verdict = Verdict.CONSUMED if in_time else Verdict.PENDING
        elif failures:
            self.progress_at, agent, error = min(failures)
            self.verdict, self.reason = Verdict.FAILED, f"{agent} failed: {error}"
        else:
            self.verdict = Verdict.PENDING

    def conclude(self, deadline: datetime, doubt: str | None) -> None:
        """For a deadline that has passed or been met. `doubt` says why evidence might have gone unseen."""
        self.deadline = deadline
        if self.evidence_at:
            self.verdict = Verdict.CONSUMED if self.evidence_at <= deadline else Verdict.LATE
        elif doubt:
            self.verdict, self.reason = Verdict.UNKNOWN, doubt
        else:
            who = "anyone" if self.consumer == ANY else self.consumer
            sought = (
                f"no matching {self.follow_up} and no receipt of handling" if self.follow_up else "no receipt"
            )
            waited = (deadline - self.received_at).total_seconds()
            self.verdict, self.reason = Verdict.UNCONSUMED, f"{sought} was seen from {who} in {waited:.4g} s"


COLUMNS = [column.name for column in fields(Obligation)]
