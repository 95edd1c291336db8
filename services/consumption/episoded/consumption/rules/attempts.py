"""Equal bodies, retries, dead letters and resends are attempts at one piece of work, and share their evidence."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING, REORDERING
from episoded.consumption.rules.evidence import Evidence, FollowUp, Receipt, is_from_consumer, match_evidence
from episoded.consumption.rules.obligations import UNTYPED_COPY, Obligation, Redelivery
from episoded.schemas.profile import ANY

_IN_ORDER = attrgetter("sent_at", "received_at", "content", "message", "expectation")
_BY_ARRIVAL = attrgetter("received_at", "message")


class Publisher(NamedTuple):
    """The agent that recorded sending a retry or a dead letter."""

    agent: str
    kind: str


@dataclass(slots=True)
class Work:
    """The obligations that ask one consumer to do one thing."""

    attempts: list[Obligation]
    """Each gets a verdict. The oldest is first. A copy is among them only where its original was not seen."""
    copies: list[Obligation] = field(default_factory=list)
    """Its other retries and dead letters. They get no verdict of their own."""
    receipts: Sequence[Receipt] = ()
    """The consumer's receipts for any of those, less the ones that a copy overrules."""
    retries: Sequence[Obligation] = ()
    dead_letters: Sequence[Obligation] = ()
    """Like `retries`: those that may come from this consumer, in the order received."""
    follow_up: FollowUp | None = None
    committed_at: datetime | None = None
    """When the consumer's group first passed one of the `deciding_messages`."""

    @property
    def is_given_up(self) -> bool:
        """Whether it was dead-lettered, and not sent again."""
        return bool(self.dead_letters) and not self.sent_again_after(self.dead_letters[-1])

    @property
    def deciding_messages(self) -> Sequence[Obligation]:
        """Those that no retry or dead letter followed. A consumer commits a message that it passes on, too."""
        last = max((*self.retries, *self.dead_letters), key=_BY_ARRIVAL, default=None)
        if last is None:
            return self.attempts
        if self.is_given_up:
            return ()
        return self.sent_again_after(last) + ([last] if last.redelivery == Redelivery.RETRY else [])

    def sent_again_after(self, dead_letter: Obligation) -> list[Obligation]:
        """A reader that catches up on several topics may see a dead letter first, so arrival alone shows nothing."""
        return [
            each
            for each in self.attempts
            if each.message != self.attempts[0].message
            and each.received_at > dead_letter.received_at
            and each.sent_at >= dead_letter.sent_at
        ]


def group_attempts(peers: Sequence[Obligation]) -> tuple[list[Work], list[Obligation]]:
    """Gives the work, oldest first, and the untyped copies that belong to none.

    The peers share an episode and a match key, or lack a key and share a body.
    """
    if len(peers) == 1 and not peers[0].redelivery:
        return [Work([peers[0]])], []
    by_body: dict[tuple[str | None, int], Work] = {}
    by_type: dict[str | None, list[Work]] = {}
    typed = [each for each in peers if each.msg_type != UNTYPED_COPY]
    for each in sorted(typed, key=lambda each: (each.redelivery is not None, _IN_ORDER(each))):
        same_type = by_type.setdefault(each.msg_type, [])
        work = by_body.get((each.msg_type, each.content))
        if work is None and each.redelivery:
            work = _latest_before(same_type, each.sent_at)
        if work is None:
            work = by_body[each.msg_type, each.content] = Work([each])
            insort(same_type, work, key=_first_sent_at)
        elif each.redelivery and each.message != work.attempts[0].message:
            work.copies.append(each)
        else:
            work.attempts.append(each)
    works = sorted(by_body.values(), key=lambda work: _IN_ORDER(work.attempts[0]))
    by_content = {work.attempts[0].content: work for work in works}
    strays: list[Obligation] = []
    for each in peers:
        if each.msg_type == UNTYPED_COPY:
            (by_content[each.content].copies if each.content in by_content else strays).append(each)
    return works, strays


def _first_sent_at(work: Work) -> datetime:
    return work.attempts[0].sent_at


def _latest_before(works: Sequence[Work], sent_at: datetime) -> Work | None:
    """The original of a copy whose body was changed, as by a count of attempts."""
    if index := bisect_right(works, sent_at, key=_first_sent_at):
        return works[index - 1]
    return works[0] if works and _first_sent_at(works[0]) <= sent_at + REORDERING else None


def pool_receipts(
    work: Work, receipts: Mapping[int, Sequence[Receipt]], publishers: Mapping[int, Publisher]
) -> None:
    """Both mappings are by message. A receipt names a body, so it cannot say which attempt it is for."""
    first = work.attempts[0]
    if len(work.attempts) == 1 and not work.copies and not first.redelivery:
        work.receipts = receipts.get(first.message, ())
        return
    messages = sorted({each.message: each for each in work.attempts + work.copies}.values(), key=_BY_ARRIVAL)
    own = [r for each in messages for r in receipts.get(each.message, ()) if is_from_consumer(r, first)]
    # Several consumers of one topic may share a dead-letter topic.
    copies = [
        each
        for each in messages
        if each.message not in publishers or first.consumer in (ANY, publishers[each.message].kind)
    ]
    work.retries = [each for each in copies if each.redelivery == Redelivery.RETRY]
    work.dead_letters = [each for each in copies if each.redelivery == Redelivery.DEAD_LETTER]
    work.receipts = _not_overruled(work, sorted(own, key=lambda each: (each.began_at, each.agent)))


def _not_overruled(work: Work, receipts: list[Receipt]) -> list[Receipt]:
    """A handler that publishes a retry or a dead letter, and returns, is recorded as `handled`. That is no success."""
    for retry in work.retries:
        if receipts and receipts[0].began_at <= retry.received_at:
            receipts = receipts[1:]
    retried_at = work.retries[-1].received_at if work.retries else BEGINNING
    given_up_at = work.dead_letters[-1].received_at if work.dead_letters else BEGINNING
    if work.is_given_up:
        # Whoever takes a dead letter at once is filing it, not doing the work.
        given_up_at += REORDERING
    return [each for each in receipts if each.began_at > (retried_at if each.is_failure else given_up_at)]


def evidence_of(
    work: Work, receipts: Mapping[int, Sequence[Receipt]], publishers: Mapping[int, Publisher]
) -> Iterator[tuple[Obligation, Evidence]]:
    """For each attempt. A success after any of them settles them all."""
    shared = match_evidence(work.attempts[0], work.receipts, work.follow_up, work.committed_at)
    if work.retries or work.dead_letters:
        yield from _with_copies(work, shared, publishers)
    elif len(work.attempts) == 1:
        yield work.attempts[0], shared
    else:
        for each in work.attempts:
            own = match_evidence(each, receipts.get(each.message, ()), work.follow_up)
            is_timely = own.evidence_at and own.evidence_at <= each.earliest_deadline
            yield each, shared if shared.evidence_at and not is_timely else own


def _with_copies(
    work: Work, shared: Evidence, publishers: Mapping[int, Publisher]
) -> Iterable[tuple[Obligation, Evidence]]:
    if shared.evidence_at:
        return [(each, shared) for each in work.attempts]
    if not work.dead_letters:
        shared = shared if shared.failed_by else Evidence(error=_describe("retried", work.retries[-1], work))
        return [(each, shared) for each in work.attempts]
    last = work.dead_letters[-1]
    publisher = publishers.get(last.message)
    failure = Evidence(
        progress_at=work.dead_letters[0].received_at,
        failed_by=publisher.agent if publisher else "a consumer" if last.consumer == ANY else last.consumer,
        error=_describe("dead-lettered", last, work, shared.error),
        dead_letter=last.message,
    )
    still_open = {each.message for each in work.sent_again_after(last)}
    return [(each, Evidence() if each.message in still_open else failure) for each in work.attempts]


def _describe(fate: str, copy: Obligation, work: Work, recorded_error: str | None = None) -> str:
    stated = (each.stated_error for each in (copy, *reversed(work.retries)))
    error = next(filter(None, stated), recorded_error)
    return f"it was {fate} on {copy.destination}" + (f" ({error})" if error else "")
