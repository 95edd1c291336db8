"""Keeps the times of the messages that could not be read, and finds those that may be a lacking follow-up."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.times import REORDERING
from episoded.consumption import tables
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.unreadable import Unreadable, unreadable_follow_up
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

_MOST_LOOKED_AT = 50
_ANY = Statement("select exists (select from unreadable_messages where received_at between :start and :end)")
# A reject goes away once its schema is known, which the join with `rejects` allows for.
# A live one bears on imports too, because it stays in the log when an episode is archived and brought back.
_SUSPECTS = Statement(
    f"""
    select batch.message, batch.expectation, m.destination as sent_to, replies.destinations, found.*
    from :batch join messages m on m.position = batch.message
    left join episoded_log.events sent on sent.position = m.position
    cross join lateral (
        select u.destination, u.reason,
               coalesce(position(convert_to(m.execution_id, 'UTF8') in raw.text) > 0, false) as names_episode,
               exists (select from unnest(string_to_array(batch.follow_up_type, ' or ')) name
                       where position(convert_to(name, 'UTF8') in raw.text) > 0
                          or strpos(u.destination, name) > 0 and u.destination is distinct from m.destination
               ) as names_type,
               coalesce(cast(e.origin as jsonb) ->> 'key' <> cast(sent.origin as jsonb) ->> 'key', false)
                   as has_other_key
        from (select u.*, r.reason from unreadable_messages u join rejects r using (position)
              where u.received_at between batch.received_at - cast(:reordering as interval) and batch.deadline
                and (u.live or not m.live)
              order by u.received_at, u.destination, r.reason limit {_MOST_LOOKED_AT}) u
        join episoded_log.events e using (position),
        lateral (select substr(coalesce(e.body, ''), 1, 65536)
                        || convert_to(concat(e.headers, cast(e.origin as jsonb) ->> 'key'), 'UTF8')) raw (text)
    ) found
    cross join lateral (
        select array(select (select destination from messages where position = f.message) from follow_ups f
                     where (f.namespace, f.consumer) = (batch.namespace, batch.consumer)
                       and f.received_at <= batch.deadline
                     order by f.received_at desc limit {_MOST_LOOKED_AT})
    ) replies (destinations)
    order by found.destination, found.reason
    """,
    [
        tables.obligations.c[name]
        for name in (
            "message",
            "expectation",
            "namespace",
            "consumer",
            "follow_up_type",
            "received_at",
            "deadline",
        )
    ],
)


class _Row(NamedTuple):
    position: int
    received_at: datetime
    destination: str
    live: bool


async def save_unreadable(
    db: Connection, events: Iterable[Event], rejected: Collection[int]
) -> list[datetime]:
    """Returns when they were received."""
    rows = [
        _Row(each.position, each.received_at, each.destination, each.live)
        for each in (events if rejected else ())
        if each.position in rejected and each.kind == Kind.MESSAGE and each.destination
    ]
    await copy(db, tables.unreadable_messages, rows)
    return [each.received_at for each in rows]


async def load_unreadable_follow_ups(db: Connection, overdue: list[Obligation]) -> dict[tuple[int, int], str]:
    """By message and expectation, for obligations that have their `deadline` set and are in the order received."""
    if not overdue or not await _ANY.value(
        db, start=overdue[0].received_at - REORDERING, end=overdue[-1].deadline
    ):
        return {}
    rows = defaultdict(list)
    for row in await _SUSPECTS.rows(db, batch=overdue, reordering=REORDERING):
        rows[row["message"], row["expectation"]].append(row)
    doubts = {}
    for each in overdue:
        if own := rows.get((each.message, each.expectation)):
            rejects = [Unreadable(*(row[name] for name in Unreadable._fields)) for row in own]
            if doubt := unreadable_follow_up(each, own[0]["sent_to"], rejects, own[0]["destinations"]):
                doubts[each.message, each.expectation] = doubt
    return doubts
