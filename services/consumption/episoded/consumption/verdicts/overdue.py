"""Decides the obligations whose deadlines have passed.

Deadlines are not stored while they are open, because each step of a consumer through its backlog would rewrite
them all. Instead, obligations wait in queues, and each queue is worked from its oldest obligation until a
deadline is met that has not passed.
"""

from datetime import datetime

from episoded.consumption.rules.obligations import Obligation, WaitingFor
from episoded.consumption.rules.verdicts import decide
from episoded.consumption.tables import deadline_queues
from episoded.consumption.verdicts.backlog import load_deadlines
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.coverage import load_coverage
from episoded.consumption.verdicts.storage import Queue, VerdictChanges, replace_obligations
from episoded.episodes.changes import Changes
from episoded.store.database import Connection
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

_PAGE = 5_000
_TAKE_DUE_QUEUES = Statement("""
delete from deadline_queues where (live and due_at <= :live_horizon) or (not live and due_at <= :past_horizon)
returning *
""")
_WAITING = """
from obligations
where (namespace, consumer, within, live) = (:namespace, :consumer, :within, :live) and waiting_for = 'deadline'
"""
_OLDEST = Statement(f"select * {_WAITING} and received_at <= :through order by received_at limit {_PAGE}")
_NEXT_DUE = Statement(f"select received_at + within {_WAITING} order by received_at limit 1")


async def decide_overdue(
    db: Connection, batch: Changes, contexts: EpisodeContexts, changes: VerdictChanges
) -> None:
    horizons = {
        "live_horizon": batch.clock.horizon(live=True),
        "past_horizon": batch.clock.horizon(live=False),
    }
    still_waiting = []
    for queue in await _TAKE_DUE_QUEUES.objects(db, Queue, **horizons):
        due_at = await _work_through(db, queue, batch, contexts, changes) or await _NEXT_DUE.value(
            db, **queue._asdict()
        )
        if due_at:
            still_waiting.append(queue._replace(due_at=due_at))
    await copy(db, deadline_queues, still_waiting)


async def _work_through(
    db: Connection, queue: Queue, batch: Changes, contexts: EpisodeContexts, changes: VerdictChanges
) -> datetime | None:
    """Returns the first deadline that a backlog has stretched beyond the horizon, if it meets one."""
    through = batch.clock.horizon(queue.live) - queue.within
    while page := await _OLDEST.objects(db, Obligation, **queue._asdict(), through=through):
        deadlines = await load_deadlines(db, queue, [each.received_at for each in page], batch.profiles)
        coverages = await load_coverage(db, queue, page, deadlines, contexts, batch.clock)
        old, decided, stretched_to = [], [], None
        for obligation, coverage in zip(page, coverages, strict=True):
            decision = decide(obligation, coverage)
            if decision.waiting_for == WaitingFor.DEADLINE:
                stretched_to = stretched_to or coverage.deadline
            else:
                old.append(obligation)
                decided.append(decision.applied_to(obligation))
        await replace_obligations(db, old, decided, changes)
        if stretched_to or len(page) < _PAGE:
            return stretched_to
    return None
