"""Keeps the findings of every settled episode. They change only at a watermark, or when an import ends."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import cast

import structlog

from episoded.analysis.episodes.evidence import Observation
from episoded.analysis.episodes.reading import read_summaries
from episoded.analysis.episodes.rules import evaluate
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings.assemble import rank
from episoded.analysis.findings.text import one_line
from episoded.capture.databases import rows
from episoded.capture.parsing.payloads import Unreadable
from episoded.consumption.projection import Judged
from episoded.episodes.decoding import monitor_rows as monitor_facts
from episoded.episodes.projection import Changes
from episoded.store.database import UNAVAILABLE, Connection, columns
from episoded.store.events import Event, Kind
from episoded.store.projector.projection import Batch

logger = structlog.get_logger()
_PAGE = 250
_KEEP_ALIVE_SECONDS = 1.0
_SETTLED = "e.status not in ('running', 'draining')"
_MARK = f"""
insert into reviews as r (episode_id) select n.id from unnest($1::text[]) n (id)
where exists (select from episodes e where e.episode_id = n.id and {_SETTLED})
   or exists (select from reviews where episode_id = n.id)
on conflict (episode_id) do update set due = true where not r.due
"""
_SAVE_ENDINGS = """
insert into endings as n
select execution, outcome, min(at) from unnest($1::text[], $2::text[], $3::timestamptz[]) t (execution, outcome, at)
group by 1, 2 on conflict (execution, outcome) do update set read_at = least(n.read_at, excluded.read_at)
"""
_LOGGED_IN = """
select distinct episode_id from unnest($1::text[], $2::timestamptz[]) n (agent, at)
join presences using (agent) join episodes e using (episode_id) where n.at between e.first_at and e.last_at + e.patience
"""
# $1 tells whether an import is under way, whose episodes wait for its end.
_READY = "not ($1 and exists (select from episodes e where e.episode_id = r.episode_id and not e.live))"
_PENDING = "exists (select from obligations o where o.episode_id = e.episode_id and o.verdict = 'pending')"
_TAKE_DUE = f"""
with due as (
    select episode_id from reviews r where due and not_before <= $2 and {_READY}
    union
    select episode_id from reviews r join episodes e using (episode_id) where undecided and {_READY} and not {_PENDING}
)
select episode_id, coalesce({_SETTLED}, false) from due left join episodes e using (episode_id) order by 1
"""
# A large episode rests for a second for every 5,000 messages and jobs, so a trickle of late facts cannot keep the
# projector busy with it.
_DONE = f"""
with forgotten as (delete from findings where episode_id = any($1::text[]))
update reviews r set due = false, (undecided, not_before) = (
    select coalesce(bool_or({_PENDING}), false), coalesce(max($2::timestamptz + interval '1 second' * ((e.message_count
        + (select count(*) from tasks t join jobs using (task_id) where t.episode_id = e.episode_id)) / 5000)), 'epoch')
    from episodes e where e.episode_id = r.episode_id and {_SETTLED})
where episode_id = any($1::text[])
"""
_NEXT_DUE = f"select not_before from reviews r where due and {_READY} order by not_before limit 1"


class FindingsProjection:
    version = 1

    async def start_over(self, db: Connection) -> None:
        """All that it needs is in the batches."""

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        changes, last = batch.take(Changes), batch.events[-1]
        clock = changes.clock
        concerned = changes.concerned | batch.take(Judged).recounted | await _note_rows(db, batch.events)
        if concerned:
            await db.execute(_MARK, concerned)
        if last.kind in (Kind.WATERMARK, Kind.SETTLE):
            now = clock.latest_watermark if last.kind == Kind.WATERMARK else clock.horizon(live=False)
            due = await db.fetch(_TAKE_DUE, clock.importing, now)
            if due:
                await db.execute(_DONE, [row[0] for row in due], clock.latest_watermark)
            settled = [row[0] for row in due if row[1]]
            for start in range(0, len(settled), _PAGE):
                await _review(db, settled[start : start + _PAGE], changes)
        not_before: datetime | None = await db.fetchval(_NEXT_DUE, clock.importing)
        return not_before and max(not_before, clock.latest_watermark + timedelta(microseconds=1))


async def _note_rows(db: Connection, events: list[Event]) -> set[str]:
    """Keeps executions' final states, and returns the episodes in which an error was logged."""
    endings, errors = [], []
    for event in [event for event in events if event.kind == Kind.ROW]:
        with suppress(Unreadable):
            if event.destination == rows.EXECUTIONS:
                execution, _ = monitor_facts.read_execution(rows.from_event(event), event.live)
                if execution.outcome:
                    endings.append((execution.execution, execution.outcome, event.received_at))
            elif event.destination == rows.LOGS and _may_be_an_error(event.body or b""):
                line = monitor_facts.read_log_line(rows.from_event(event), event.position)
                errors.append((line.agent, line.logged_at))
    if endings:
        await db.execute(_SAVE_ENDINGS, *columns(endings))
    return {row[0] for row in await db.fetch(_LOGGED_IN, *columns(errors))} if errors else set()


def _may_be_an_error(body: bytes) -> bool:
    return b'"ERROR"' in body or b'"CRITICAL"' in body


async def _review(db: Connection, episodes: list[str], changes: Changes) -> None:
    """An episode that cannot be analysed is left without findings, and holds up neither the others nor the log."""
    try:
        async with db.transaction():
            summaries = await read_summaries(db, episodes, changes.profiles)
            if found := await _worked_out(db, summaries.values()):
                await db.copy_records_to_table("findings", records=found)
    except UNAVAILABLE:
        raise
    except Exception:
        if len(episodes) == 1:
            logger.exception("an episode could not be analysed", episode=episodes[0])
            return
        for half in (episodes[: len(episodes) // 2], episodes[len(episodes) // 2 :]):
            await _review(db, half, changes)


async def _worked_out(db: Connection, episodes: Iterable[Summary]) -> list[tuple[object, ...]]:
    """In a thread, so that capture goes on; and the server ends a transaction that it hears nothing from."""
    work = asyncio.ensure_future(asyncio.to_thread(list, chain.from_iterable(map(_rows, episodes))))
    while not (await asyncio.wait([work], timeout=_KEEP_ALIVE_SECONDS))[0]:
        await db.execute("select")
    return work.result()


def _rows(episode: Summary) -> Iterator[tuple[object, ...]]:
    for finding, match, _ in rank(evaluate(episode)):
        draft = cast(Observation, match.draft)
        yield (
            *(episode.episode_id, finding.id, match.rule.id, one_line(draft.subject), finding.title),
            *(finding.category, finding.severity, finding.priority_score, finding.cascades_from),
            *(finding.description, finding.evidence, finding.suggested_fix, draft.links()),
        )
