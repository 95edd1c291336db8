"""Decides whether a delivery is a new message or a known one. Pure.

Equal bodies that come through one channel are *repeats*: separate messages, called `id`, `id~2` and so on.
Equal bodies that come through different channels are deliveries of one message, unless their types differ.

Equal bodies with one id of their own are one message, through any channel. Different bodies never are, because a
producer may number its messages from 1 at each launch.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.episodes.decoding.messages import Message, Witness, id_ref
from episoded.episodes.messages.type_headers import type_header

# Two live sources race by milliseconds all day, which is no reason to rewrite a message.
_CLEARLY_EARLIER = timedelta(seconds=1)
_FIRST_ATTEMPT = "\0"  # no destination has this name


@dataclass(slots=True)
class KnownMessage:
    """A stored message, with its best delivery so far."""

    message_id: str
    position: int
    episode_id: str | None
    witness: int
    received_at: datetime
    digest: bytes | None
    channels: list[str]
    """The channels that have delivered it, in order."""
    kind: "DeclaredType"


class DeclaredType(NamedTuple):
    """What a delivery says of its type. Its headers may say more than its body."""

    msg_type: str | None
    header: str | None
    attempt: str | None
    """The retry or dead-letter destination that it is on. A copy there is not the original delivered again."""

    @classmethod
    def of(
        cls, msg_type: str | None, headers: str | None, destination: str | None, is_copy: bool
    ) -> "DeclaredType":
        attempt = destination and (destination.removeprefix("/topic/") if is_copy else _FIRST_ATTEMPT)
        return cls(msg_type, type_header(headers), attempt)

    def contradicts(self, other: "DeclaredType") -> bool:
        return self != other and any(a and b and a != b for a, b in zip(self, other, strict=True))


@dataclass
class Repeats:
    """The messages that have one content."""

    first_id: str
    total: int = 0
    delivered: Counter[str] = field(default_factory=Counter)
    """How many of them each channel has delivered."""
    candidates: list[KnownMessage] = field(default_factory=list)
    """In order. It holds at least every message that a delivery in this batch may be of."""
    _ruled_out: Counter[tuple[str, str | None, DeclaredType]] = field(default_factory=Counter)

    def id_of(self, number: int) -> str:
        return self.first_id if number == 1 else f"{self.first_id}~{number}"

    def match(self, delivery: Message, kind: DeclaredType) -> KnownMessage | None:
        """The first message that the delivery's channel has not delivered yet.

        It must lie in the delivery's episode, because a body with no time stamp recurs when ids are reused.
        """
        # Each update of a receipt may enclose the body again, so a receiver's copy is never a repeat.
        may_recur = delivery.witness == Witness.RECEIVER or bool(delivery.own_ids)
        search = (delivery.channel, delivery.episode_id, kind)
        while self._ruled_out[search] < len(self.candidates):
            known = self.candidates[self._ruled_out[search]]
            apart = known.episode_id and delivery.episode_id and known.episode_id != delivery.episode_id
            apart = apart or kind.contradicts(known.kind)
            if not apart and (may_recur or delivery.channel not in known.channels):
                return known
            self._ruled_out[search] += 1
        return None

    def add(self, delivery: Message, kind: DeclaredType) -> KnownMessage:
        self.total += 1
        name = self.first_id if delivery.own_ids else self.id_of(self.total)
        known = KnownMessage(
            name, delivery.position, delivery.episode_id, 0, delivery.received_at, None, [], kind
        )
        self.candidates.append(known)
        return known

    def count_delivery(self, known: KnownMessage, channel: str) -> None:
        if channel not in known.channels:
            known.channels.append(channel)
            self.delivered[channel] += 1


class LaterDelivery(NamedTuple):
    """A row of `deliveries`."""

    message: int
    position: int
    channel: str
    changes_message: bool
    """It is a better delivery than the earlier ones, or has other bytes by which receipts may name the message."""


class Alias(NamedTuple):
    ref: bytes
    message: int


@dataclass
class Identified:
    """What a batch's deliveries turned out to be."""

    messages: dict[int, Message] = field(default_factory=dict)
    """By position: new messages, and stored ones that now have a better delivery."""
    rewritten: set[int] = field(default_factory=set)
    """The stored ones among them."""
    later_deliveries: list[LaterDelivery] = field(default_factory=list)
    aliases: set[Alias] = field(default_factory=set)

    def add(self, delivery: Message, repeats: Repeats | None) -> None:
        """`repeats` is None for a content that is neither stored nor twice in the batch."""
        if repeats is None or self._is_best_delivery(delivery, repeats):
            self.messages[delivery.position] = delivery
            for own_id in delivery.own_ids:
                self.aliases.add(Alias(id_ref(own_id), delivery.position))

    def _is_best_delivery(self, delivery: Message, repeats: Repeats) -> bool:
        """If it is, it takes on the id, position and channel of its message."""
        kind = DeclaredType.of(delivery.msg_type, delivery.headers, delivery.destination, delivery.is_copy)
        earlier = repeats.match(delivery, kind)
        known = earlier or repeats.add(delivery, kind)
        repeats.count_delivery(known, delivery.channel)
        if earlier:
            is_better = (delivery.witness, delivery.received_at + _CLEARLY_EARLIER) < (
                earlier.witness,
                earlier.received_at,
            )
            changes_message = is_better or delivery.digest not in (None, earlier.digest)
            self.later_deliveries.append(
                LaterDelivery(earlier.position, delivery.position, delivery.channel, changes_message)
            )
            if delivery.digest != earlier.digest:
                self.aliases.update(
                    Alias(ref, earlier.position) for ref in (delivery.digest, earlier.digest) if ref
                )
            if not is_better:
                return False
            if earlier.position not in self.messages:
                self.rewritten.add(earlier.position)
            delivery.payload, delivery.best_delivery = delivery.fields, delivery.position
        delivery.message_id, delivery.position = known.message_id, known.position
        delivery.channel = known.channels[0]
        known.digest = delivery.digest = delivery.digest or known.digest
        known.witness, known.received_at = delivery.witness, delivery.received_at
        return True
