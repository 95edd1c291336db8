"""Finds the old events that belong to no episode, and whose removal leaves every other row as it is.

Each query is given `old`, the positions of some old events, and `kept`, the periods in which all must stay.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

from sqlalchemy import Table

from episoded.episodes import tables
from episoded.store.database import Connection
from episoded.store.sql.derived import delete
from episoded.store.sql.statements import Statement

KEPT = "cast(cast(:kept as text) as tstzmultirange)"
IS_OLD = "position in (select unnest(cast(:old as bigint[])))"


class OldEvents(NamedTuple):
    old: list[int]
    since: datetime
    """With `until`, the period in which they were received."""
    until: datetime
    kept: str


@dataclass
class Leftovers:
    positions: set[int] = field(default_factory=set)
    refs: set[bytes] = field(default_factory=set)
    """By which the records among them name their messages."""
    rows: dict[Table, list[Any]] = field(default_factory=dict)
    """The keys of rows that go with them, and that a `Removal` does not find."""

    def add(self, table: Table, rows: Collection[Any]) -> None:
        self.rows[table] = [SimpleNamespace(**row) for row in rows]
        self.positions.update(row["position"] for row in rows)


_REJECTS = Statement("select position from rejects where position = any(:old)")
_UNMATCHED_RECEIPTS = Statement(f"""
select ref, positions from receipts
where message is null and received_at between :since and :until
  and positions[1] in (select unnest(cast(:old as bigint[])))
  and not {KEPT} && tstzrange(least(first_received_at, received_at), received_at, '[]')
""")
# The send of an old message that stays, stays too.
_SENDS = Statement(f"""
with staying as (
    select digest from messages
    where position = any(:old) and position not in (select unnest(cast(:leaving as bigint[]))))
select digest as ref, array[position] as positions from sends s
where {IS_OLD} and not exists (select from staying where staying.digest = s.digest)
""")
# Of a run of equal heartbeats, the first and the last say all.
_HEARTBEATS = Statement(f"""
select agent, namespace, report_type, bucket, position from (
    select r.*, (report_type, dropped, details) is not distinct from
                    (lag(report_type) over own, lag(dropped) over own, lag(details) over own)
                and (report_type, dropped, details) is not distinct from
                    (lead(report_type) over own, lead(dropped) over own, lead(details) over own) as is_within_run,
           tstzrange(lag(at) over own, lead(at) over own) as around
    from (select distinct agent, namespace from agent_sessions where witness = 'record'
          and alive_until >= cast(:since as timestamptz) - interval '1 day' and born_at <= :until) s
    cross join lateral (
        select * from agent_reports r where (r.agent, r.namespace) = (s.agent, s.namespace) and report_type <> 'seen'
           and at between coalesce((
                   select max(at) from agent_reports b where (b.agent, b.namespace) = (s.agent, s.namespace)
                      and report_type <> 'seen' and at < cast(:since as timestamptz) - interval '1 hour'),
                   cast(:since as timestamptz) - interval '1 hour')
               and cast(:until as timestamptz) + interval '1 hour') r
    window own as (partition by r.agent, r.namespace order by at)
) beats where is_within_run and report_type not in ('started', 'exited') and {IS_OLD} and not {KEPT} && around
""")
# The monitor's row of an agent has a new version for each heartbeat.
_AGENT_ROWS = Statement(f"""
select position from (
    select v.position, x.earlier, received_at,
           lead(received_at) over (partition by v.key order by received_at) as next_at
    from row_versions v join external_rows x using (key) join episoded_log.events e on e.position = v.position
    where v.position = any(:old) and x.owner_kind = 'agent'
) versions where next_at > received_at and (position = any(earlier)) is not true
  and not {KEPT} && tstzrange(received_at, next_at)
""")
_LOG_LINES = Statement(f"""
select every.position from row_versions v join log_lines l using (key, position) join row_versions every using (key)
where v.position = any(:old) and not {KEPT} @> l.logged_at
""")
# Overlapping connections of one agent go together, once a later session stands for the agent. The first
# notification of each period of listening stays, because it shows that the period before had ended.
_CONNECTIONS = Statement(f"""
with periods as (
    select listening_since, min(position) as first, lead(listening_since) over (order by listening_since) as next_since
    from broker_notifications group by 1
), connections as (
    select min(agent) as agent, array_agg(position) as positions, min(position) = min(first) as is_first,
           coalesce(min(agent), listening_since || connection) as owner,
           tstzrange(case when bool_or(change = 'connected') then min(at) else least(listening_since, min(at)) end,
                     case when bool_or(change = 'disconnected') then max(at)
                          when min(next_since) > max(at) then min(next_since) end, '[]') as period
    from broker_notifications join periods using (listening_since) group by listening_since, connection
), together as (
    select owner, unnest(range_agg(period)) as period from connections group by owner
)
select agent, period, positions from (
    select min(agent) as agent, t.period, array_agg(position) as positions
    from together t join connections c on c.owner = t.owner and c.period <@ t.period, unnest(c.positions) position
    group by t.owner, t.period having not bool_or(is_first) and bool_or({IS_OLD})
) t where not {KEPT} && tstzrange(lower(period), case when agent is null then upper(period) else (
    select min(born_at) from agent_sessions s
    where (s.agent, s.namespace, s.witness) = (t.agent, '', 'broker') and born_at > upper(period)) end, '[]')
""")
_SESSIONS = Statement("""
select s.agent, namespace, witness, born_at
from unnest(cast(:agents as text[]), cast(:periods as tstzrange[])) gone (agent, period)
join agent_sessions s on (s.agent, s.namespace, s.witness) = (gone.agent, '', 'broker') and period @> born_at
""")
# A record may enclose the only copy of a message.
_MESSAGES_AMONG = Statement("select position from messages where position = any(:positions)")


async def find_records(db: Connection, events: OldEvents, found: Leftovers) -> None:
    """Rejects, heartbeats, and the receipts and sends of no message. `found` has the messages that go."""
    given = events._asdict()
    records = await _UNMATCHED_RECEIPTS.rows(db, **given) + await _SENDS.rows(
        db, **given, leaving=found.positions
    )
    positions = [position for record in records for position in record["positions"]]
    staying = set(await _MESSAGES_AMONG.column(db, positions=positions)) - found.positions
    for record in records:
        if staying.isdisjoint(record["positions"]):
            found.refs.add(record["ref"])
            found.positions.update(record["positions"])
    found.positions.update(await _REJECTS.column(db, **given))
    found.add(tables.agent_reports, await _HEARTBEATS.rows(db, **given))


async def find_rows(db: Connection, events: OldEvents, found: Leftovers) -> None:
    for query in (_AGENT_ROWS, _LOG_LINES):
        found.positions.update(await query.column(db, **events._asdict()))


async def find_notifications(db: Connection, events: OldEvents, found: Leftovers) -> None:
    gone = await _CONNECTIONS.rows(db, **events._asdict())
    found.add(tables.broker_notifications, [{"position": each} for row in gone for each in row["positions"]])
    sessions = await _SESSIONS.rows(
        db, agents=[row["agent"] for row in gone], periods=[row["period"] for row in gone]
    )
    found.rows[tables.agent_sessions] = [SimpleNamespace(**row) for row in sessions]


async def remove_leftover_rows(db: Connection, found: Leftovers) -> None:
    for table, rows in found.rows.items():
        await delete(db, table, rows)
