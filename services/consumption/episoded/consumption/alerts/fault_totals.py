"""Totals of the obligations that are at fault, so that a watermark reads only those that are new.

Totals are only ever added to. An episode in which a fault changes or goes is counted again from its obligations.
"""

from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.rules.fault_changes import FaultChanges
from episoded.store.database import Connection
from episoded.store.sql.derived import names
from episoded.store.sql.statements import Statement

_AT_FAULT = "verdict in ('unconsumed', 'failed')"
_AT = "case verdict when 'failed' then progress_at else deadline end"

UNCOUNTED = f"""
select o.*, false as is_message_counted from unnest(cast(:episodes as text[])) e (id) cross join lateral (
    select * from obligations o where o.episode_id = e.id and {_AT_FAULT}
      and not exists (select from fault_totals t where t.episode_id = e.id) offset 0) o
union all
select o.*, coalesce((
    select true from obligations other
    where (other.message, other.consumer, other.verdict) = (o.message, o.consumer, o.verdict) and not exists (
        select from new_faults f
        where (f.episode_id, f.message, f.expectation) = (o.episode_id, o.message, other.expectation))
    limit 1), false)
from new_faults n cross join lateral (
    select * from obligations o where (o.message, o.expectation) = (n.message, n.expectation) offset 0) o
where n.episode_id = any(:episodes)
"""
"""The obligations of some `episodes` that are at fault, and that no totals include."""

TOTALS = f"""
select episode_id, namespace, verdict, msg_type, consumer,
       cast(sum(messages) as bigint) + count(distinct message) as messages, cast(sum(faults) as bigint) as faults,
       bool_or(live) as live, min(first_at) as first_at, max(last_at) as last_at, max(last_due_at) as last_due_at,
       min(first_received_at) as first_received_at, min(sender) as sender,
       (array_agg(error order by first_at, error) filter (where verdict = 'failed'))[1] as error,
       (array_agg(failed_by order by first_at, failed_by) filter (where verdict = 'failed'))[1] as failed_by
from (
    select {names(list(tables.fault_totals.c), "t")}, cast(null as bigint) as message
    from fault_totals t where episode_id = any(:episodes)
    union all
    select episode_id, namespace, verdict, msg_type, consumer, 0, 1, live, {_AT}, {_AT},
           case verdict when 'failed' then received_at + within else deadline end, received_at,
           sender, error, failed_by, case when not is_message_counted then message end
    from ({UNCOUNTED}) uncounted
) parts group by episode_id, namespace, verdict, msg_type, consumer
"""
"""Rows like those of `fault_totals`, but up to date, for any `episodes`."""

_FORGET = """
totals as (delete from fault_totals where episode_id = any(:episodes)),
new as (delete from new_faults where episode_id = any(:episodes))
"""
_DROP = Statement(f"with {_FORGET} select")
_KEEP = Statement(f"with {_FORGET} insert into fault_totals {TOTALS}")
_NOTE_NEW = Statement(
    """
    insert into new_faults select * from :batch
    where (select true from fault_totals t where t.episode_id = batch.episode_id limit 1)
    """,
    list(tables.new_faults.c),
)


async def note_faults(db: Connection, changes: FaultChanges) -> None:
    """Call this once a batch's verdicts are saved."""
    if episodes := changes.episodes_to_recount():
        await _DROP.run(db, episodes=episodes)
    await _NOTE_NEW.run(db, batch=changes.added())


async def update_fault_totals(db: Connection, episodes: Collection[str]) -> None:
    await _KEEP.run(db, episodes=episodes)
