"""Which follow-up answers which piece of work, among those that share a match key.

A follow-up answers work that was sent before it. Clocks differ, so it may also answer work that seems to be a few
seconds younger, unless it is already the first answer to older work.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter

from episoded.capture.parsing.times import BEGINNING, REORDERING
from episoded.consumption.rules.attempts import Work
from episoded.consumption.rules.evidence import FollowUp, earliest_follow_up
from episoded.consumption.rules.obligations import ANY_TYPE
from episoded.episodes.clock import FOREVER

_NO_SKEW = timedelta()
_SENT, _RECEIVED = attrgetter("sent_at"), attrgetter("received_at")
_BY_SENDING = attrgetter("sent_at", "received_at", "message")


def _by_arrival(follow_up: FollowUp) -> tuple[datetime, datetime, int, bytes]:
    return follow_up.received_at, follow_up.sent_at, follow_up.message or 0, follow_up.file or b""


@dataclass(slots=True)
class _Wanted:
    """What a follow-up must be like to answer one piece of work."""

    sent_from: datetime
    received_after: datetime
    """Either of these two times will do."""
    not_before: datetime
    own_messages: set[int]
    sender: str | None

    @classmethod
    def by(cls, work: Work, skew: timedelta) -> "_Wanted":
        first = work.attempts[0]
        # The order of arrival needs no clock but ours. It says nothing once we lag, as when we catch up on history.
        is_prompt = first.received_at - first.sent_at <= REORDERING
        return cls(
            first.sent_at - skew,
            first.received_at - skew if is_prompt else FOREVER,
            (work.receipts and earliest_follow_up(first, work.receipts)) or BEGINNING,
            {each.message for each in work.attempts},
            first.sender,
        )

    def is_met_by(self, follow_up: FollowUp) -> bool:
        """A file row shows a state rather than a reply, so its time does not matter."""
        return (
            (
                follow_up.sent_at >= self.sent_from
                or follow_up.received_at > self.received_after
                or follow_up.file is not None
            )
            and follow_up.received_at >= self.not_before
            and follow_up.message not in self.own_messages
            and (follow_up.sender is None or follow_up.sender != self.sender)
        )

    def first_of(self, follow_ups: Iterable[FollowUp]) -> FollowUp | None:
        first = None
        for each in follow_ups:
            is_earlier = first is None or (
                each.received_at <= first.received_at and _by_arrival(each) < _by_arrival(first)
            )
            if is_earlier and self.is_met_by(each):
                first = each
        return first


class _Replies:
    """Messages in the order of both clocks, so that the search for each piece of work is short."""

    def __init__(self, follow_ups: Sequence[FollowUp]) -> None:
        self._by_sending = sorted(follow_ups, key=_BY_SENDING)
        self._by_arrival = sorted(follow_ups, key=_by_arrival)

    def candidates(self, wanted: _Wanted) -> Iterator[FollowUp]:
        for ordered, start in (
            (self._by_sending, bisect_left(self._by_sending, wanted.sent_from, key=_SENT)),
            (self._by_arrival, bisect_right(self._by_arrival, wanted.received_after, key=_RECEIVED)),
        ):
            rest = map(ordered.__getitem__, range(start, len(ordered)))
            if found := next(filter(wanted.is_met_by, rest), None):
                yield found

    def discard(self, follow_up: FollowUp) -> None:
        for ordered, key in ((self._by_sending, _BY_SENDING), (self._by_arrival, _by_arrival)):
            index = bisect_left(ordered, key(follow_up), key=key)
            if ordered[index : index + 1] == [follow_up]:
                del ordered[index]


def assign_follow_ups(works: Sequence[Work], follow_ups: Sequence[FollowUp]) -> None:
    """Sets the `follow_up` of each piece of work. They are given oldest first, with their receipts pooled."""
    if not follow_ups:
        return
    kind = works[0].attempts[0]
    skew = REORDERING
    if kind.follow_up_type == ANY_TYPE:
        # Any type would include the message that caused this one, and the one that compensates for a dead letter.
        skew, works = _NO_SKEW, [work for work in works if not work.is_given_up]
    if len(works) == 1:
        works[0].follow_up = _Wanted.by(works[0], skew).first_of(follow_ups)
        return
    # A message that names two episodes is stored twice.
    messages = list({each.message: each for each in follow_ups if each.message}.values())
    rows = [each for each in follow_ups if each.file]
    every, unclaimed = _Replies(messages), _Replies(messages)
    for is_closed, work in sorted(((_is_closed(work), work) for work in works), key=lambda pair: pair[0]):
        wanted = _Wanted.by(work, skew)
        candidates = [*rows, *unclaimed.candidates(wanted)]
        if not kind.each and not is_closed:
            candidates += every.candidates(_Wanted.by(work, _NO_SKEW))
        work.follow_up = wanted.first_of(candidates)
        if work.follow_up:
            unclaimed.discard(work.follow_up)


def _is_closed(work: Work) -> bool:
    """Work that is known to have failed gets only a follow-up that no other work needs."""
    if work.dead_letters or not work.attempts[0].each:
        return work.is_given_up
    return len(work.attempts) == 1 and bool(work.receipts) and all(each.is_failure for each in work.receipts)
