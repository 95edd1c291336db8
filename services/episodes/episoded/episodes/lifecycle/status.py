"""An episode's running totals, and the status that follows from them. Pure."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.episodes.decoding.fields import FieldReader

_OUTCOMES_BEST_FIRST = ["completed", "terminated", "failed"]


class MessageGroup(NamedTuple):
    """An episode's messages of one type from one sender."""

    episode_id: str
    sender: str | None
    msg_type: str | None
    live: bool
    messages: int
    first_at: datetime
    last_at: datetime
    last_received_at: datetime


class ExternalSummary(NamedTuple):
    """What the monitor and PanDA say of an episode: a row of `external_summaries`."""

    episode_id: str
    first_at: datetime
    last_at: datetime
    last_received_at: datetime
    live: bool
    outcome: str | None
    end_at: datetime | None
    open_tasks: int
    campaign: bool

    def is_extended_by(self, later: "ExternalSummary | None") -> bool:
        """If so, totals that include this summary stay right when the later one is added to them."""
        return (
            later is not None
            and later.first_at <= self.first_at
            and later.last_at >= self.last_at
            and (later.last_received_at, later.live) >= (self.last_received_at, self.live)
            and self.outcome in (None, later.outcome)
            and self.end_at in (None, later.end_at)
        )


@dataclass(slots=True)
class Episode:
    """A row of `episodes`, with its profile and its external summary."""

    reader: FieldReader = field(compare=False)
    episode_id: str
    summary: ExternalSummary | None = None
    variant: str | None = None
    message_count: int = 0
    first_at: datetime | None = None
    last_at: datetime | None = None
    last_received_at: datetime | None = None
    live: bool = False
    end_at: datetime | None = None
    outcome: str | None = None
    paused_at: datetime | None = None
    resumed_at: datetime | None = None
    status: str = "running"
    silence_limit: timedelta | None = None
    due_at: datetime | None = None

    def emptied(self) -> "Episode":
        return Episode(self.reader, self.episode_id, self.summary)

    def add(self, group: MessageGroup) -> None:
        rules = self.reader.profile.episodes
        self.message_count += group.messages
        self._extend(group.first_at, group.last_at, group.last_received_at, group.live)
        if outcome := rules.ends.get(group.msg_type or ""):
            self._end(outcome, group.first_at)
        if variant := rules.variants.get(group.msg_type or ""):
            # The first in the alphabet, so that the order of arrival does not matter.
            self.variant = min(variant, self.variant or variant)
        if group.msg_type in rules.pauses:
            self.paused_at = _later(group.last_at, self.paused_at)
        if group.msg_type in rules.resumes:
            self.resumed_at = _later(group.last_at, self.resumed_at)

    def update_status(self, live_horizon: datetime, past_horizon: datetime) -> None:
        """Sets the status, and the time at which silence would change it."""
        if summary := self.summary:
            self._extend(summary.first_at, summary.last_at, summary.last_received_at, summary.live)
            if summary.outcome:
                self._end(summary.outcome, summary.end_at)
        if self.last_received_at is None:
            return
        rules = self.reader.profile.episodes
        if summary and summary.campaign:
            # Jobs may queue for days, so a campaign's silence says nothing.
            self.status = "running" if summary.open_tasks else "completed"
            self.silence_limit, self.due_at = rules.drain, None
            return
        if self.outcome:
            self.silence_limit = rules.task_drain if summary and summary.open_tasks else rules.drain
            before, after = "draining", self.outcome
        else:
            paused = self.paused_at and (self.resumed_at is None or self.resumed_at < self.paused_at)
            self.silence_limit = rules.paused_stale_after if paused else rules.stale_after
            before, after = "running", "stale" if rules.ends else "completed"
        due_at = self.last_received_at + self.silence_limit
        passed = due_at <= (live_horizon if self.live else past_horizon)
        self.status, self.due_at = (after, None) if passed else (before, due_at)

    def _extend(self, first_at: datetime, last_at: datetime, received_at: datetime, live: bool) -> None:
        self.first_at = min(first_at, self.first_at or first_at)
        self.last_at = _later(last_at, self.last_at)
        if self.last_received_at is None or (received_at, live) > (self.last_received_at, self.live):
            self.last_received_at, self.live = received_at, live

    def _end(self, outcome: str, at: datetime | None) -> None:
        self.end_at = min(filter(None, (at, self.end_at)), default=None)
        self.outcome = max(outcome, self.outcome or outcome, key=_OUTCOMES_BEST_FIRST.index)


def _later(moment: datetime, other: datetime | None) -> datetime:
    return max(moment, other or moment)
