"""Which episode a message joins through the values that it shares with others. Pure.

A message that names its episode has *depth* 0, and one that joins through it has depth 1, and so on. A message takes
the shortest way; then the link of the lowest precedence; then the latest message before it, or else the first after
it. Depth rules out circles, so there is one answer whatever the order of arrival.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from episoded.episodes.decoding.link_values import Link

RANKS_IN_A_DEPTH = 256
NAMED, UNPLACED = 0, 2**31 - 1
"""The ranks of a message that names its episode, and of one that has none."""
# A send is recorded within moments of it. This allows for the clocks of the agent and the broker.
_FURTHEST_SEND = timedelta(minutes=5)
_NEAREST_SENDS = 8
_SENT_AT = attrgetter("sent_at")


def rank_through(depth: int, precedence: int, is_later: bool = False) -> int:
    """How good a way of joining is, through a message of that depth. Lower is better."""
    return (depth + 1) * RANKS_IN_A_DEPTH + 2 * precedence + is_later


class Offer(NamedTuple):
    """A message in an episode, which has a value."""

    value: bytes
    depth: int
    sent_at: datetime
    episode_id: str
    message: int


@dataclass(slots=True)
class Seeker:
    """A message that names no episode."""

    position: int
    sent_at: datetime
    episode_id: str | None
    link_rank: int
    links: list[Link]
    refs: list[bytes]

    def offered(self) -> list[Link]:
        """The values by which others may join through it."""
        own = [link for link in self.links if not link.is_ref]
        return own + [Link(ref, 0) for ref in self.refs]


class Placement(NamedTuple):
    link_rank: int
    distance: timedelta
    episode_id: str
    through: int


def place(seekers: Collection[Seeker], offers: Iterable[Offer]) -> dict[int, Placement]:
    """By position, for those that join an episode. `offers` are those of all other messages."""
    wanted: dict[bytes, list[tuple[Seeker, int]]] = defaultdict(list)
    for seeker in seekers:
        for link in seeker.links:
            if link.seeks:
                wanted[link.value].append((seeker, link.precedence))
    by_depth: dict[int, dict[bytes, list[Offer]]] = defaultdict(lambda: defaultdict(list))
    for offer in offers:
        by_depth[offer.depth][offer.value].append(offer)

    placed: dict[int, Placement] = {}
    while by_depth:
        depth = min(by_depth)
        found: dict[int, tuple[Placement, Seeker]] = {}
        for value, same in by_depth.pop(depth).items():
            same.sort()
            for seeker, precedence in wanted.pop(value, ()):
                if seeker.position not in placed:
                    way = _nearest(same, seeker.sent_at, precedence)
                    if seeker.position not in found or way < found[seeker.position][0]:
                        found[seeker.position] = way, seeker
        for position, (way, seeker) in found.items():
            placed[position] = way
            for link in seeker.offered():
                if link.value in wanted:
                    offer = Offer(link.value, depth + 1, seeker.sent_at, way.episode_id, position)
                    by_depth[depth + 1][link.value].append(offer)
    return placed


def _nearest(offers: Sequence[Offer], sent_at: datetime, precedence: int) -> Placement:
    earlier = bisect_right(offers, sent_at, key=_SENT_AT)
    offer = offers[max(0, earlier - 1)]
    rank = rank_through(offer.depth, precedence, is_later=not earlier)
    return Placement(rank, abs(sent_at - offer.sent_at), offer.episode_id, offer.message)


class Send(NamedTuple):
    sent_at: datetime
    cause_ref: bytes
    """Empty where the record gives no cause."""
    position: int


def pair_sends(messages: Sequence[tuple[datetime, int]], sends: Sequence[Send]) -> dict[int, Send]:
    """For the messages and the send records of one body: each message's record. The nearest in time pair first."""
    if len(messages) == len(sends) == 1:
        return {messages[0][1]: sends[0]}
    sends = sorted(sends)
    pairs = []
    for sent_at, position in messages:
        middle = bisect_left(sends, sent_at, key=_SENT_AT)
        for index in range(max(0, middle - _NEAREST_SENDS), min(len(sends), middle + _NEAREST_SENDS)):
            if (distance := abs(sends[index].sent_at - sent_at)) <= _FURTHEST_SEND:
                pairs.append((distance, sent_at, index, position))
    paired: dict[int, Send] = {}
    taken = set()
    for _, _, index, position in sorted(pairs):
        if position not in paired and index not in taken:
            paired[position] = sends[index]
            taken.add(index)
    return paired
