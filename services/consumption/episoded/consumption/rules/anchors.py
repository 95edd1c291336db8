"""A body that is sent over and over makes one long piece of work, whose attempts share its earliest success.

The attempt that has this success is the work's *anchor*. While no news touches the anchor or comes before it, the
attempts that changed can be judged beside the anchor alone, and the others stay as they are.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from episoded.consumption.rules.evidence import Receipt, match_evidence
from episoded.consumption.rules.obligations import Obligation
from episoded.episodes.clock import FOREVER


def choose_anchors(
    attempts: Iterable[Obligation], receipts: Mapping[int, Sequence[Receipt]]
) -> list[Obligation]:
    """For all obligations of one body in one episode. None where copies or commits bear on the shared evidence."""
    by_work = defaultdict(list)
    for each in attempts:
        by_work[_work_of(each)].append(each)

    def succeeded_at(attempt: Obligation) -> datetime:
        return match_evidence(attempt, receipts.get(attempt.message, ()), None).evidence_at or FOREVER

    anchors = []
    for own in by_work.values():
        anchor = min(own, key=lambda each: (succeeded_at(each), each.message))
        if not all(_is_plain(each, anchor, succeeded_at(anchor)) for each in own):
            return []
        anchors.append(anchor)
    return anchors


def are_enough(
    anchors: Iterable[Obligation], changed: Iterable[Obligation], taken_at: Mapping[int, datetime]
) -> bool:
    """`taken_at` has, by message, the arrival of its first receipt that may be a success."""
    by_work = {_work_of(each): each for each in anchors}
    for each in changed:
        anchor = by_work.get(_work_of(each))
        if anchor is None or anchor.message == each.message:
            return False
        success = anchor.evidence_at or FOREVER
        if not _is_plain(each, anchor, success) or taken_at.get(each.message, FOREVER) < success:
            return False
    return True


def _work_of(attempt: Obligation) -> tuple[object, ...]:
    namespace = "" if attempt.episode_id else attempt.namespace
    return namespace, attempt.consumer, attempt.expectation, attempt.msg_type


def _is_plain(attempt: Obligation, anchor: Obligation, succeeded_at: datetime) -> bool:
    """A commit counts only where there is no success. Who may consume a message can depend on its sender."""
    may_be_committed = attempt.group_id and succeeded_at == FOREVER
    return not (attempt.redelivery or may_be_committed) and attempt.sender == anchor.sender
