"""An episode's running totals, and the status that follows from them."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from episoded.episodes.clock import Clock
from episoded.episodes.decoding.fields import Reader
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection, columns

_WORST_LAST = ["completed", "terminated", "failed"]


class Tally(NamedTuple):
    """Messages of one type from one sender."""

    episode_id: str
    sender: str | None
    msg_type: str | None
    live: bool
    messages: int
    first_at: datetime
    last_at: datetime
    last_received_at: datetime


class Summary(NamedTuple):
    """What the monitor and PanDA tell of an episode."""

    first_at: datetime
    last_at: datetime
    heard_at: datetime
    live: bool
    outcome: str | None
    end_at: datetime | None
    open_tasks: int
    campaign: bool

    def is_within(self, later: "Summary | None") -> bool:
        """Whether totals that took this in can simply take in the later one too."""
        return (
            later is not None
            and later.first_at <= self.first_at
            and later.last_at >= self.last_at
            and (later.heard_at, later.live) >= (self.heard_at, self.live)
            and self.outcome in (None, later.outcome)
            and self.end_at in (None, later.end_at)
        )


@dataclass(slots=True)
class Episode:
    reader: Reader = field(compare=False)
    workflow: str | None
    namespace: str | None
    episode_id: str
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
    patience: timedelta | None = None
    due_at: datetime | None = None
    summary: Summary | None = None

    def emptied(self) -> "Episode":
        return Episode(self.reader, self.workflow, self.namespace, self.episode_id, summary=self.summary)

    def count(self, tally: Tally) -> None:
        rules = self.reader.profile.episodes
        self.message_count += tally.messages
        self._extend(tally.first_at, tally.last_at, tally.last_received_at, tally.live)
        if outcome := rules.ends.get(tally.msg_type or ""):
            self._end(outcome, tally.first_at)
        if tally.msg_type in rules.pauses:
            self.paused_at = _later(tally.last_at, self.paused_at)
        if tally.msg_type in rules.resumes:
            self.resumed_at = _later(tally.last_at, self.resumed_at)

    def settle(self, clock: Clock) -> None:
        """Sets the status, and the time at which silence would change it."""
        if summary := self.summary:
            self._extend(summary.first_at, summary.last_at, summary.heard_at, summary.live)
            if summary.outcome:
                self._end(summary.outcome, summary.end_at)
        if self.last_received_at is None:
            return
        rules = self.reader.profile.episodes
        if summary and summary.campaign:
            # Jobs may queue for days, so a campaign's silence says nothing.
            self.status = "running" if summary.open_tasks else "completed"
            self.patience, self.due_at = rules.drain, None
            return
        if self.outcome:
            self.patience = rules.task_drain if summary and summary.open_tasks else rules.drain
            before, after = "draining", self.outcome
        else:
            paused = self.paused_at and (self.resumed_at is None or self.resumed_at < self.paused_at)
            self.patience = rules.paused_stale_after if paused else rules.stale_after
            before, after = "running", "stale" if rules.ends else "completed"
        due_at = self.last_received_at + self.patience
        self.status, self.due_at = (after, None) if due_at <= clock.horizon(self.live) else (before, due_at)

    def _extend(self, first_at: datetime, last_at: datetime, received_at: datetime, live: bool) -> None:
        self.first_at = min(first_at, self.first_at or first_at)
        self.last_at = _later(last_at, self.last_at)
        if self.last_received_at is None or (received_at, live) > (self.last_received_at, self.live):
            self.last_received_at, self.live = received_at, live

    def _end(self, outcome: str, at: datetime | None) -> None:
        self.end_at = min(filter(None, (at, self.end_at)), default=None)
        self.outcome = max(outcome, self.outcome or outcome, key=_WORST_LAST.index)


def _later(moment: datetime, other: datetime | None) -> datetime:
    return max(moment, other or moment)


_TOTALS = [column.name for column in fields(Episode)][3:-1]
_LOAD = f"""
select profile, workflow, namespace, {", ".join(_TOTALS)},
       (select ({", ".join(Summary._fields)}) from summaries s where s.episode_id = e.episode_id) as summary
from episodes e
where episode_id = any($1::text[]) or (live and due_at <= $2) or (not live and due_at <= $3)
"""
_SAVE = f"""
update episodes e set ({", ".join(_TOTALS[1:])}) = ({", ".join(f"n.{name}" for name in _TOTALS[1:])})
from unnest($1::text[], $2::bigint[], $3::timestamptz[], $4::timestamptz[], $5::timestamptz[], $6::boolean[],
            $7::timestamptz[], $8::text[], $9::timestamptz[], $10::timestamptz[], $11::text[], $12::interval[],
            $13::timestamptz[])
     as n ({", ".join(_TOTALS)})
where e.episode_id = n.episode_id
"""


async def load_episodes(
    db: Connection, ids: Collection[str], profiles: Profiles, clock: Clock | None = None
) -> dict[str, Episode]:
    """With a clock, also those whose status is due to change."""
    horizons = (clock.horizon(True), clock.horizon(False)) if clock else (None, None)
    rows = await db.fetch(_LOAD, ids, *horizons)
    episodes = {}
    for profile, *totals, summary in rows:
        episode = Episode(await profiles.at(db, profile), *totals)
        episode.summary = summary and Summary(*summary)
        episodes[episode.episode_id] = episode
    return episodes


async def save_episodes(db: Connection, episodes: Collection[Episode]) -> None:
    if episodes:
        await db.execute(_SAVE, *columns(map(attrgetter(*_TOTALS), episodes)))
