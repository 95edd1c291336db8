"""Which known message a sighting is of. Equal bodies through one channel are twins, `id` and `id~2`. Pure."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from episoded.episodes.decoding.messages import Message, Witness


@dataclass(slots=True)
class Known:
    """A stored message, with its best sighting so far."""

    message_id: str
    position: int
    episode_id: str | None
    witness: int
    received_at: datetime
    digest: bytes | None
    channels: list[str]
    """Those that have delivered it, the first one first."""


@dataclass
class Twins:
    """The messages that have one content."""

    first_id: str
    total: int = 0
    seen: Counter[str] = field(default_factory=Counter)
    """How many of them each channel has delivered."""
    recent: list[Known] = field(default_factory=list)
    """In order: at least all that a sighting at hand may be of."""
    _passed: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    def numbered(self, number: int) -> str:
        return self.first_id if number == 1 else f"{self.first_id}~{number}"

    def match(self, sighting: Message) -> Known | None:
        """The first that its channel has not delivered yet.

        It must lie in the sighting's episode: a body with no stamp recurs exactly when ids are reused.
        """
        # Each update of a receipt may repeat the body, so a receiver's copy is never a twin.
        repeatable = sighting.witness == Witness.RECEIVER
        cursor = (sighting.channel, sighting.episode_id)
        while self._passed[cursor] < len(self.recent):
            twin = self.recent[self._passed[cursor]]
            apart = twin.episode_id and sighting.episode_id and twin.episode_id != sighting.episode_id
            if not apart and (repeatable or sighting.channel not in twin.channels):
                return twin
            self._passed[cursor] += 1
        return None

    def add(self, sighting: Message) -> Known:
        self.total += 1
        own_id = self.numbered(self.total)
        self.recent.append(
            Known(own_id, sighting.position, sighting.episode_id, 0, sighting.received_at, None, [])
        )
        return self.recent[-1]

    def note(self, twin: Known, channel: str) -> None:
        if channel not in twin.channels:
            twin.channels.append(channel)
            self.seen[channel] += 1
