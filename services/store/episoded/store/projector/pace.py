"""How many events the projector takes into one transaction. Pure."""

from dataclasses import dataclass

FROZEN_SECONDS = 7.0
"""A process that holds a checkpoint and sends no statement for this long is taken for frozen."""
# Well below FROZEN_SECONDS, so that a slow process is not taken for a frozen one.
_SLOW_SECONDS = 3.0
_LIMIT_SECONDS = 30.0
# Below this, a transaction's time hardly depends on its size.
_FEWEST_WHEN_SLOW = 50


@dataclass
class Pace:
    """The size falls after a transaction that failed or was slow, and doubles after a quick one."""

    most: int
    size: int = 0
    limit_seconds: float = _LIMIT_SECONDS
    """After this, a transaction of several events is given up."""
    patience_seconds: float = FROZEN_SECONDS
    """How long another process may be silent before we end its session."""
    cut_off: int = 0
    """How many slow transactions have lost their session."""

    def __post_init__(self) -> None:
        self.size = self.most

    def succeeded(self, events: int, seconds: float) -> None:
        self.limit_seconds, self.patience_seconds = _LIMIT_SECONDS, FROZEN_SECONDS
        if seconds > _SLOW_SECONDS:
            self.size = min(self.size, max(_FEWEST_WHEN_SLOW, int(events * _SLOW_SECONDS / seconds / 2)))
        elif events >= self.size and seconds < _SLOW_SECONDS / 2:
            self.size = min(self.most, 2 * self.size)

    def failed(self, events: int) -> None:
        self.size = max(1, events // 2)

    def ran_too_long(self, events: int) -> None:
        """The limit grows, because the time may be that of one event, which no smaller size will shorten."""
        self.size, self.limit_seconds = max(1, events // 8), 2 * self.limit_seconds

    def lost_session(self, events: int, seconds: float) -> None:
        """Patience grows, so that two slow processes do not end each other's sessions for ever."""
        if seconds > _SLOW_SECONDS:
            self.size, self.patience_seconds = max(1, events // 8), 2 * max(seconds, self.patience_seconds)
            self.cut_off += 1
