"""Adds to summaries what was sent, and what was not consumed as expected."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.reading.rows import Summaries, fields_of
from episoded.analysis.episodes.summary import Backlog, ExampleMessage, Fault, Flow, Summary
from episoded.schemas.profile import ANY
from episoded.store.database import Connection, columns


async def read_flows(db: Connection, summaries: Summaries) -> None:
    for row in await db.fetch(queries.FLOWS, list(summaries)):
        summaries[row["episode_id"]].flows.append(Flow(**fields_of(row)))


async def read_faults(db: Connection, summaries: Summaries) -> None:
    rows = await db.fetch(queries.OTHER_FAULTS, list(summaries))
    if faulty := [summary for summary in summaries.values() if summary.has_faults]:
        changes = columns(_consumer_state_changes(faulty)) or [(), (), ()]
        rows += await db.fetch(queries.UNCONSUMED, [summary.episode_id for summary in faulty], *changes)
    if not rows:
        return
    positions = {position for row in rows for position in row["positions"]}
    messages = {
        row["position"]: ExampleMessage(**row) for row in await db.fetch(queries.EXAMPLE_MESSAGES, positions)
    }
    for row in rows:
        examples = [messages[position] for position in dict.fromkeys(row["positions"])]
        fault = Fault(examples=examples, **fields_of(row, "positions", "row_number"))
        summaries[row["episode_id"]].faults.append(fault)


def _consumer_state_changes(summaries: Iterable[Summary]) -> Iterator[tuple[str, str, datetime]]:
    """Episode, consumer and time, whenever an agent started, went away or consumed its newest message."""
    for summary in summaries:
        for session in summary.sessions:
            for at in filter(None, (session.since, session.gone_at, session.consumed_up_to)):
                yield summary.episode_id, session.kind, at
                yield summary.episode_id, ANY, at


async def read_backlogs(db: Connection, summaries: Summaries) -> None:
    for row in await db.fetch(queries.BACKLOGS, list(summaries)):
        summaries[row["episode_id"]].backlogs.append(Backlog(**fields_of(row)))
