"""Adds to summaries what was sent, and what was not consumed as expected."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

import orjson
from asyncpg import Record

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.reading.rows import Summaries, fetch_for, fields_of
from episoded.analysis.episodes.summary import (
    Backlog,
    ExampleMessage,
    FailedSends,
    Fault,
    Flow,
    Missing,
    Summary,
)
from episoded.schemas.profile import ANY
from episoded.store.database import Connection


async def read_flows(db: Connection, summaries: Summaries) -> None:
    for row in await db.fetch(queries.FLOWS, list(summaries)):
        summaries[row["episode_id"]].flows.append(Flow(**fields_of(row)))


async def read_other_faults(db: Connection, summaries: Summaries) -> None:
    episodes = await db.fetch(queries.MAY_HAVE_OTHER_FAULTS, list(summaries))
    await _add_faults(db, summaries, await fetch_for(db, queries.OTHER_FAULTS, list(map(tuple, episodes))))


async def read_unconsumed(db: Connection, summaries: Summaries) -> None:
    faulty = [(name, _consumer_state_changes(one)) for name, one in summaries.items() if one.has_faults]
    await _add_faults(db, summaries, await fetch_for(db, queries.UNCONSUMED, faulty))


async def _add_faults(db: Connection, summaries: Summaries, rows: list[Record]) -> None:
    messages = await read_examples(db, (position for row in rows for position in row["positions"]))
    for row in rows:
        examples = [messages[position] for position in dict.fromkeys(row["positions"])]
        fault = Fault(examples=examples, **fields_of(row, "positions", "row_number"))
        summaries[row["episode_id"]].faults.append(fault)


async def read_examples(db: Connection, positions: Iterable[int]) -> dict[int, ExampleMessage]:
    rows = await fetch_for(db, queries.EXAMPLE_MESSAGES, [(position,) for position in set(positions)])
    return {row["position"]: ExampleMessage(**row) for row in rows}


def _consumer_state_changes(summary: Summary) -> str:
    """As JSON, by consumer: whenever an agent started, went away, came back or consumed its newest message."""
    # A message that was sent up to this long before an interruption may have been waiting when it began.
    wait = max((entry.within for entry in summary.profile.expect), default=timedelta())
    changes: dict[str, list[datetime]] = defaultdict(list)
    for session in summary.sessions:
        bounds = (at for one in session.interruptions for at in (one.since - wait, one.until))
        for at in filter(None, (session.since, session.gone_at, session.consumed_up_to, *bounds)):
            changes[session.kind].append(at)
            changes[ANY].append(at)
    return orjson.dumps(changes).decode()


async def read_missing(db: Connection, summaries: Summaries) -> None:
    for row in await db.fetch(queries.MISSING, list(summaries)):
        summaries[row["episode_id"]].missing.append(Missing(**fields_of(row)))
    for row in await db.fetch(queries.FAILED_SENDS, list(summaries)):
        summaries[row["episode_id"]].failed_sends.append(FailedSends(**fields_of(row)))


async def read_backlogs(db: Connection, summaries: Summaries) -> None:
    for row in await db.fetch(queries.BACKLOGS, list(summaries)):
        summaries[row["episode_id"]].backlogs.append(Backlog(**fields_of(row)))
