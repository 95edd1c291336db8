"""One word for whether an episode lost anything."""

from enum import StrEnum
from typing import NamedTuple


class Integrity(StrEnum):
    INTACT = "intact"
    LOSSY = "lossy"
    UNVERIFIED = "unverified"
    PENDING = "pending"


class IntegrityFacts(NamedTuple):
    has_settled: bool = True
    any_lost: bool = False
    """A message is unconsumed, failed or missing."""
    any_unknown: bool = False
    """A verdict or a hole is `unknown`, or a count cannot be trusted."""
    any_pending: bool = False
    any_checked: bool = True
    """Some expectation or count applied."""
    in_gap: bool = False
    """It overlaps a gap that the monitor's copies have not healed."""
    counts_complete: bool = False
    """It has a count, and every message of every count was seen, up to the announced total."""
    any_follow_up_unseen: bool = False
    """A message was consumed, but its follow-up was not seen, so nothing checked the stage after it."""
    set_aside: str | None = None
    """Names an event that could not be projected, and may concern it."""
    any_work_unannounced: bool = False
    """A consumer did its work, but a follow-up that the next stage needs was not seen, or its send failed."""


class IntegrityDecision(NamedTuple):
    integrity: Integrity
    reason: str | None = None
    """Why it is `unverified`."""


def decide_integrity(facts: IntegrityFacts) -> IntegrityDecision:
    if facts.any_lost:
        return IntegrityDecision(Integrity.LOSSY)
    if facts.set_aside:
        return IntegrityDecision(Integrity.UNVERIFIED, facts.set_aside)
    if facts.any_unknown:
        return IntegrityDecision(Integrity.UNVERIFIED, "the record cannot tell what became of some messages")
    if facts.any_pending or not facts.has_settled:
        return IntegrityDecision(Integrity.PENDING)
    if not facts.any_checked:
        return IntegrityDecision(Integrity.UNVERIFIED, "no expectation and no count applies to its messages")
    if facts.any_work_unannounced:
        return IntegrityDecision(Integrity.UNVERIFIED, "some work was done, but not seen to be announced")
    if facts.in_gap and (not facts.counts_complete or facts.any_follow_up_unseen):
        return IntegrityDecision(Integrity.UNVERIFIED, "messages may have gone unseen in a gap")
    return IntegrityDecision(Integrity.INTACT)
