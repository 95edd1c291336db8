"""The `findings` projection. It *reviews* each settled episode whenever anything about it has changed."""

import asyncio
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from importlib.resources import files
from itertools import chain
from types import SimpleNamespace
from typing import cast

import structlog

from episoded.analysis.episodes import tables
from episoded.analysis.episodes.archived import copy_from_summaries
from episoded.analysis.episodes.evidence import Observation
from episoded.analysis.episodes.reading import read_summaries
from episoded.analysis.episodes.rules import evaluate
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings.assemble import rank
from episoded.analysis.findings.text import one_line
from episoded.episodes.clock import load_clock
from episoded.episodes.profiles import Profiles
from episoded.store.database import UNAVAILABLE, Connection
from episoded.store.projector.projection import Step
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

logger = structlog.get_logger()
_EPISODES_IN_A_STEP = 250
_KEEP_ALIVE_SECONDS = 1.0
# A large episode rests for a second for every so many messages and jobs, so that a trickle of late events cannot
# keep the processor busy with it.
_SIZE_FOR_A_SECOND_OF_REST = 5_000

_SETTLED = "e.status not in ('running', 'draining')"
_MARK_CHANGED = Statement(f"""
insert into finding_reviews as r (episode_id) select episode_id from episode_changes c
where position > :after and (exists (select from episodes e where e.episode_id = c.episode_id and {_SETTLED})
                             or exists (select from finding_reviews where episode_id = c.episode_id))
on conflict (episode_id) do update set due = true where not r.due
""")
# An imported episode waits for the end of the import, and does not rest.
# The `offset` keeps the planner from joining all that are due in order to find the first few.
_DUE = """
from finding_reviews r left join lateral (select * from episodes e where e.episode_id = r.episode_id offset 0) e on true
where r.due
"""
_READY = Statement(f"""
select r.episode_id, coalesce({_SETTLED}, false) as settled, archived {_DUE}
and case when archived then true when not e.live then not :importing else r.not_before <= :now end
order by r.not_before limit :most
""")
_NEXT_DUE = Statement(f"select not_before {_DUE} and e.live is not false order by not_before limit 1")
_MARK_REVIEWED = Statement(f"""
with removed as (delete from findings where episode_id = any(:episodes))
update finding_reviews r set due = false, not_before = coalesce((
    select cast(:now as timestamptz) + interval '1 second' * ((e.message_count + (
        select count(*) from tasks t join jobs using (task_id) where t.episode_id = e.episode_id
    )) / {_SIZE_FOR_A_SECOND_OF_REST})
    from episodes e where e.episode_id = r.episode_id and {_SETTLED} and not archived), 'epoch')
where episode_id = any(:episodes)
""")


class FindingsProjection:
    name = "findings"
    version = 3
    tables = tables.TABLES
    views = files("episoded.analysis.episodes") / "views"

    def __init__(self) -> None:
        self._profiles = Profiles()

    async def advance(self, db: Connection, after: int) -> Step:
        clock = await load_clock(db)
        now = clock.latest_watermark
        await _MARK_CHANGED.run(db, after=after)
        ready = await _READY.rows(db, importing=clock.importing, now=now, most=_EPISODES_IN_A_STEP)
        if ready:
            await _MARK_REVIEWED.run(db, episodes=[row["episode_id"] for row in ready], now=now)
        if settled := [row["episode_id"] for row in ready if row["settled"] and not row["archived"]]:
            await self._review(db, settled)
        if archived := [row["episode_id"] for row in ready if row["archived"]]:
            await copy_from_summaries(db, archived, self._profiles)
        if len(ready) == _EPISODES_IN_A_STEP:
            return Step(None, unfinished=True)
        not_before: datetime | None = await _NEXT_DUE.value(db)
        due_at = not_before and max(not_before, now + timedelta(microseconds=1))
        return Step(due_at, unfinished=False)

    async def _review(self, db: Connection, episodes: list[str]) -> None:
        """An episode that cannot be analysed is left without findings, so that it does not hold up the others."""
        try:
            async with db.transaction():
                summaries = await read_summaries(db, episodes, self._profiles)
                await copy(db, tables.findings, await _apply_rules(db, summaries.values()))
        except UNAVAILABLE:
            raise
        except Exception:
            if len(episodes) == 1:
                logger.exception("an episode could not be analysed", episode=episodes[0])
                return
            for half in (episodes[: len(episodes) // 2], episodes[len(episodes) // 2 :]):
                await self._review(db, half)


async def _apply_rules(db: Connection, episodes: Iterable[Summary]) -> list[SimpleNamespace]:
    """The rules run in a thread, so that capture goes on. Meanwhile a query keeps the transaction from timing out."""
    work = asyncio.ensure_future(asyncio.to_thread(list, chain.from_iterable(map(_rows, episodes))))
    while not (await asyncio.wait([work], timeout=_KEEP_ALIVE_SECONDS))[0]:
        await db.execute("select")
    return work.result()


def _rows(episode: Summary) -> Iterator[SimpleNamespace]:
    evaluation = evaluate(episode)
    for finding, match, _ in rank(evaluation) if evaluation.matches else ():
        draft = cast(Observation, match.draft)
        own = {"episode_id": episode.episode_id, "rule": match.rule.id, "subject": one_line(draft.subject)}
        yield SimpleNamespace(**dict(finding) | own, links=draft.links())
