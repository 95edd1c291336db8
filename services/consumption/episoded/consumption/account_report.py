"""An episode's account as people are shown it, read from the public views. Notices, `show` and the page share it."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from pydantic import BaseModel

from episoded.store.database import Connection

Quote = Callable[[str], str]
"""Makes text from the bus harmless where it is to be shown."""
_MOST_ROWS = 20
_MOST_NAMES = 5

GAP_TOUCHES_EPISODE = """
coalesce(g.ended_at, 'infinity') >= e.started_at
and (e.status in ('running', 'draining') or g.started_at <= e.last_activity_at + interval '1 minute')
"""
"""For a row `g` of `gaps` and a row `e` of `episodes`. Deadlines still pass after an episode's last message."""

_MISSING = f"""
select msg_type, reason, total as messages, (
    select string_agg(case upper(run) - lower(run) when 1 then lower(run)::text
                      when 2 then format('%s, %s', lower(run), upper(run) - 1)
                      else format('%s to %s', lower(run), upper(run) - 1) end, ', ' order by place)
           || case when max(place) < (select count(*) from unnest(runs)) then ', …' else '' end
    from unnest(runs) with ordinality numbered (run, place) where place <= {_MOST_ROWS}
) as numbers
from (select msg_type, reason, sum(message_count)::bigint as total, min(sequence) as first,
             range_agg(numrange(sequence, last_sequence::numeric + 1)) filter (where sequence is not null) as runs
      from episoded.missing_messages where episode_id = $1 group by 1, 2) holes
order by msg_type, first limit {_MOST_ROWS}
"""
# In these two, the first condition spares a healthy episode the search through its verdicts.
_LOST = f"""
select v.msg_type, consumer, verdict, alert_id, count(*) as messages,
       (array_agg(coalesce(m.filename, m.message_id) order by m.sent_at, m.message_id))[:{_MOST_NAMES}] as names
from episoded.verdicts v join episoded.messages m using (position)
where exists (select from episoded.episodes where episode_id = $1 and integrity = 'lossy')
  and v.episode_id = $1 and verdict in ('unconsumed', 'failed')
group by 1, 2, 3, 4 order by count(*) desc, 1, 2, 3 limit {_MOST_ROWS}
"""
_UNKNOWN = f"""
select msg_type, consumer, reason, count(*) as messages from episoded.verdicts
where exists (select from episoded.episodes where episode_id = $1 and integrity in ('lossy', 'unverified'))
  and episode_id = $1 and verdict = 'unknown'
group by 1, 2, 3 order by count(*) desc, 1, 2, 3 limit {_MOST_ROWS}
"""
_STAGES = """
select msg_type, consumer, announced, seen, case when consumer is not null then consumed end as consumed, lost, unknown,
       pending, reason
from episoded.accounts where episode_id = $1 order by first_at nulls first, msg_type, consumer
"""
# A stage's reason is that of its count, or else repeats that of an `unknown` verdict.
_COUNTS = """
select distinct msg_type, reason from stages
where reason not in (select reason from unknown) and reason is not null order by 1, 2
"""
_GAPS = f"""
select g.* from episoded.gaps g join episoded.episodes e on {GAP_TOUCHES_EPISODE}
where e.episode_id = $1 order by g.started_at, g.source limit {_MOST_ROWS}
"""
_PARTS = {
    "stages": _STAGES,
    "missing": _MISSING,
    "lost": _LOST,
    "unknown": _UNKNOWN,
    "counts": _COUNTS,
    "gaps": _GAPS,
}
ACCOUNT_JSON = "(with {} select json_build_object({}))".format(
    ", ".join(f"{name} as ({query})" for name, query in _PARTS.items()),
    ", ".join(f"'{name}', (select coalesce(json_agg(r), '[]') from {name} r)" for name in _PARTS),
)
"""An SQL expression in the shape of `Account`, for the episode `$1`."""


class Stage(BaseModel):
    msg_type: str | None
    consumer: str | None
    announced: int | None
    seen: int | None
    consumed: int | None
    lost: int | None
    unknown: int | None
    pending: int | None


class DoubtfulCount(BaseModel):
    msg_type: str | None
    reason: str

    def describe(self, quote: Quote) -> str:
        return f"Unknown: the count of {quote(self.msg_type or 'untyped')}: {quote(self.reason)}"


class Missing(BaseModel):
    msg_type: str
    messages: int
    numbers: str | None
    """None where the messages have no numbers."""
    reason: str

    def describe(self, quote: Quote) -> str:
        which = f", {'number' if self.messages == 1 else 'numbers'} {self.numbers}" if self.numbers else ""
        return f"Missing: {self.messages:,} {quote(self.msg_type)}{which}: {quote(self.reason)}"


class Lost(BaseModel):
    """The `unconsumed` or the `failed` messages of one stage."""

    msg_type: str | None
    consumer: str
    verdict: str
    messages: int
    names: list[str]
    """Of the first few: their files, or else their ids."""

    def describe(self, quote: Quote) -> str:
        names = ", ".join(map(quote, self.names)) + (", …" if self.messages > len(self.names) else "")
        return f"{self.verdict.capitalize()}: {self.messages:,} {stage_name(self, quote)}: {names}"


class Unknown(BaseModel):
    """The `unknown` verdicts of one stage that have the same reason."""

    msg_type: str | None
    consumer: str | None
    messages: int
    reason: str

    def describe(self, quote: Quote) -> str:
        return f"Unknown: {self.messages:,} {stage_name(self, quote)}: {quote(self.reason)}"


class CaptureGap(BaseModel):
    source: str
    started_at: datetime
    ended_at: datetime | None
    reason: str
    healed: bool

    def describe(self, quote: Quote) -> str:
        period = f"since {moment(self.started_at)}"
        if self.ended_at:
            period = f"for {(self.ended_at - self.started_at).total_seconds():,.1f} s from {moment(self.started_at)}"
        healed = "; the monitor's copy has filled in its messages" if self.healed else ""
        return (
            f"Gap: capture from {quote(self.source)} was interrupted {period}: {quote(self.reason)}{healed}"
        )


class Account(BaseModel):
    stages: list[Stage] = []
    """In the order of the flow."""
    missing: list[Missing] = []
    lost: list[Lost] = []
    counts: list[DoubtfulCount] = []
    unknown: list[Unknown] = []
    gaps: list[CaptureGap] = []

    def notes(self, quote: Quote) -> Iterator[str]:
        """What the stages' numbers leave unsaid."""
        for notes in (self.missing, self.lost, self.counts, self.unknown, self.gaps):
            yield from (each.describe(quote) for each in notes)


def stage_name(stage: Stage | Lost | Unknown, quote: Quote) -> str:
    name = quote(stage.msg_type or "untyped")
    if stage.consumer is None:
        return name
    return f"{name} for {'anyone' if stage.consumer == '*' else quote(stage.consumer)}"


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


async def load_account(db: Connection, episode_id: str) -> Account:
    return Account.model_validate_json(await db.fetchval(f"select {ACCOUNT_JSON}::text", episode_id))


async def load_missing(db: Connection, episode_id: str) -> list[Missing]:
    return [Missing(**row) for row in await db.fetch(_MISSING, episode_id)]
