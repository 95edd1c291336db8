"""How a page of the log is cut into batches. Pure.

Alerts change only at a watermark, so an exact replay would end a batch at each one: far too slow for a quiet
system, which has a watermark for every message. But while faults only accumulate, the alerts at the last of
many watermarks say all that the earlier ones would. The projector therefore applies many *segments* (the events
up to a watermark) as one batch. If a projection reports that some event may have taken a fault back, the batch
is rolled back, and that event's segment is applied by itself.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, TypeVar, cast

from episoded.store.events import Event, Kind

T = TypeVar("T")
_ENDS_A_SEGMENT = frozenset({Kind.WATERMARK, Kind.SETTLE, Kind.SOURCES, Kind.PROFILE, Kind.SUMMARY})
# A segment that holds an event of any other kind, or one from an import, is always a batch of its own.
_MAY_BE_MERGED = frozenset({Kind.MESSAGE, Kind.ROW, Kind.GROUP, Kind.WATERMARK})


@dataclass
class Batch:
    events: list[Event]
    replaying: bool = False
    """True during a rebuild, which must notify nobody."""
    revisions: set[int | None] = field(default_factory=set)
    """Positions of the events that may have taken a fault back; None for one that could not be located.

    Projections add to it only if the batch `is_merged`.
    """
    _results: dict[type, Any] = field(default_factory=dict)

    @property
    def is_merged(self) -> bool:
        """Whether it passes over any watermark."""
        return len(self._segment_ends) > 1

    @cached_property
    def other_than_messages(self) -> list[Event]:
        """Most events are messages, so a step that looks for another kind saves time here."""
        message = Kind.MESSAGE
        return [event for event in self.events if event.kind != message]

    def segment_of(self, position: int) -> int:
        """The segment's number, from 0; -1 for an event of an earlier batch."""
        return -1 if position < self.events[0].position else bisect_left(self._segment_ends, position)

    def split(self) -> list[list[Event]]:
        """Pieces in which each segment with a revision stands alone.

        There is always a cut in the middle too, which narrows down a revision that could not be located.
        """
        segments = list(_segments(self.events))
        alone = {self.segment_of(position) for position in self.revisions if position is not None} - {-1}
        cuts = {*alone, *(number + 1 for number in alone), len(segments) // 2}
        return [_joined(segments[start:end]) for start, end in pairwise(sorted({0, *cuts, len(segments)}))]

    def put_result(self, result: object) -> None:
        """For the projections that run after this one."""
        self._results[type(result)] = result

    def result(self, kind: type[T]) -> T:
        return cast(T, self._results[kind])

    @cached_property
    def _segment_ends(self) -> list[int]:
        last = self.events[-1].position
        ends = (event.position for event in self.other_than_messages if event.kind == Kind.WATERMARK)
        return [*(position for position in ends if position != last), last]


def cut_into_batches(page: list[Event]) -> Iterator[list[Event]]:
    """A change of profile or of sources, the end of an import, or a summary always ends its batch."""
    for may_be_merged, group in groupby(_segments(page), _may_be_merged):
        segments = list(group)
        yield from [_joined(segments)] if may_be_merged else segments


def _segments(events: list[Event]) -> Iterator[list[Event]]:
    start = 0
    for end, event in enumerate(events, start=1):
        if event.kind in _ENDS_A_SEGMENT:
            yield events[start:end]
            start = end
    if start < len(events):
        yield events[start:]


def _may_be_merged(segment: list[Event]) -> bool:
    return segment[-1].kind == Kind.WATERMARK and all(e.kind in _MAY_BE_MERGED and e.live for e in segment)


def _joined(segments: Iterable[list[Event]]) -> list[Event]:
    return [event for segment in segments for event in segment]
