"""A broker drops an expired message without a word, so a wait that may have outlasted an expiry is a gap."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from episoded.capture.live.intake import Intake
from episoded.capture.live.tasks import from_milliseconds
from episoded.capture.stomp.frames import Frame
from episoded.store.events import Event

# A message that expired has waited a little longer than the ones before it, whose wait we see.
_MARGIN = 0.9
_REASON = "episoded lagged for as long as some messages live, so they may have expired at the broker"


class ExpiryWatch:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._shortest_life: timedelta | None = None
        # The latest long wait. It is remembered because the backlog behind it may be the first to show an expiry.
        self._lag_started_at: datetime | None = None
        self._lag_ended_at: datetime | None = None
        self._longest_wait = timedelta()

    def note_lifetimes(self, frames: Iterable[Frame], received_at: datetime) -> None:
        for frame in frames:
            stamp = frame.headers.get("expires", "0")
            if stamp != "0" and (expires_at := from_milliseconds(stamp)):
                life = expires_at - (from_milliseconds(frame.headers.get("timestamp")) or received_at)
                if life > timedelta():
                    self._shortest_life = min(life, self._shortest_life or life)

    def gap_after(self, events: Sequence[Event], committed_at: datetime) -> Event | None:
        """The broker holds back later messages until these are acknowledged, so they have waited as long."""
        sent_at = min(events[0].received_at, events[0].broker_at or committed_at)
        wait = committed_at - sent_at
        too_long = self._shortest_life is not None and wait >= _MARGIN * self._shortest_life
        was_too_long = self._shortest_life is not None and self._longest_wait >= _MARGIN * self._shortest_life
        goes_on = self._lag_ended_at is not None and sent_at <= self._lag_ended_at
        if not goes_on or (not was_too_long and wait > self._longest_wait):
            self._lag_started_at, self._lag_ended_at, self._longest_wait = sent_at, committed_at, wait
        elif too_long:
            self._lag_ended_at = committed_at
        if not (too_long or (goes_on and was_too_long)):
            return None
        assert self._lag_started_at
        return self._intake.gap(self._lag_started_at, self._lag_ended_at, _REASON)
