"""Reads the summaries of many episodes with a fixed number of statements."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from asyncpg import Record

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.summary import (
    Backlog,
    EarlyJobs,
    FailedFiles,
    Fault,
    Flow,
    Jobs,
    Life,
    LoggedError,
    LogLine,
    Quote,
    Stranger,
    Summary,
    Task,
)
from episoded.episodes.profiles import Profiles
from episoded.schemas.profile import ANY
from episoded.store.database import Connection, columns

Summaries = dict[str, Summary]
JOB_SUCCESSES = ("finished",)


async def read_summaries(db: Connection, episodes: Collection[str], profiles: Profiles) -> Summaries:
    found = {
        row[1]: Summary((await profiles.at(db, row[0])).profile, *row[1:])
        for row in await db.fetch(queries.HEADS, episodes)
    }
    if not found:
        return found
    for episode, *flow in await db.fetch(queries.FLOWS, list(found)):
        found[episode].flows.append(Flow(*flow))
    await _read_lives(db, found)
    await _read_faults(db, found)
    await _read_logs(db, found)
    await _read_work(db, found)
    missing = [(episode, kind) for episode, summary in found.items() for kind in summary.missing_kinds()]
    for episode, *stranger in await _fetch_for(db, queries.STRANGERS, missing):
        found[episode].strangers.append(Stranger(*stranger))
    return found


async def _fetch_for(db: Connection, query: str, rows: Sequence[Sequence[Any]]) -> list[Record]:
    """Most episodes need few of the statements, and planning one costs more than running it on nothing."""
    return await db.fetch(query, *columns(rows)) if rows else []


async def _read_lives(db: Connection, found: Summaries) -> None:
    actors = {(row[0], row[1]): Life(*row[1:]) for row in await db.fetch(queries.ACTORS, list(found))}
    told: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for row in await db.fetch(queries.LIVES, list(found)):
        told[row[0], row[1]].append(row)
    by_agent = {}
    for who in sorted(actors.keys() | told.keys()):
        summary = found[who[0]]
        by_agent[who] = list(_lives(actors.get(who), told[who], summary)) if who in told else [actors[who]]
        summary.lives += by_agent[who]
    crashed = [(episode,) for episode, summary in found.items() if summary.has_crashes]
    for episode, agent, at, how in await _fetch_for(db, queries.CRASHES, crashed):
        life = _life_at(by_agent[episode, agent], at)
        if life.exit_evidence != "announced" or how != "stopped sending heartbeats":
            life.crashed_at, life.crash = at, how
    faulty = [(episode,) for episode, summary in found.items() if summary.has_faults]
    for episode, agent, at, sent_at in await _fetch_for(db, queries.REACHED, faulty):
        if lives := by_agent.get((episode, agent)):
            life = _life_at(lives, at)
            life.reached = max(sent_at, life.reached or sent_at)


def _life_at(lives: list[Life], at: datetime) -> Life:
    return next((life for life in reversed(lives) if life.born_at and life.born_at <= at), lives[0])


def _lives(actor: Life | None, rows: list[Record], summary: Summary) -> Iterator[Life]:
    """An agent's own records outrank the monitor's row, unless they tell of neither a start nor an exit."""
    own = [row for row in rows if row["witness"] == "record"]
    watched = [row for row in rows if row["witness"] != "record"]
    chosen = own if not watched or any(row["has_start"] or row["exited_at"] for row in own) else watched
    kind = next((row["declared_kind"] for row in own if row["declared_kind"]), rows[0]["kind"])
    for row in chosen:
        is_last = row is chosen[-1]
        yield Life(
            row["agent"],
            kind,
            is_runner=kind in summary.profile.agents.runners or bool(actor and actor.is_runner),
            records=bool(own),
            first_active_at=actor.first_active_at if actor else None,
            last_active_at=actor.last_active_at if actor and is_last else None,
            born_at=row["born_at"] if row["has_start"] else watched[0]["born_at"] if watched else None,
            last_seen_at=row["last_seen_at"],
            exited_at=row["exited_at"],
            exit_evidence=row["exit_evidence"],
            exit_code=row["exit_code"],
            signal=row["signal"],
            exit_reason=row["exit_reason"],
            disconnected_at=row["disconnected_at"],
            subscriptions=row["subscriptions"] or (watched[-1]["subscriptions"] if watched else None),
            in_monitor=bool(watched),
        )


async def _read_faults(db: Connection, found: Summaries) -> None:
    rows = await db.fetch(queries.OTHER_FAULTS, list(found))
    if faulty := [summary for summary in found.values() if summary.has_faults]:
        turns = columns(_turns(faulty)) or [(), (), ()]
        rows += await db.fetch(queries.LOSSES, [summary.episode_id for summary in faulty], *turns)
    positions = {position for row in rows for position in row[10]}
    quotes = {row[0]: Quote(*row) for row in await db.fetch(queries.QUOTES, positions)} if rows else {}
    for row in rows:
        fault = Fault(*row[1:11])
        fault.quotes = [quotes[position] for position in dict.fromkeys(fault.positions)]
        found[row[0]].faults.append(fault)
    for episode, *backlog in await db.fetch(queries.BACKLOGS, list(found)):
        found[episode].backlogs.append(Backlog(*backlog))


def _turns(summaries: Iterable[Summary]) -> Iterator[tuple[str, str, datetime]]:
    for summary in summaries:
        for life in summary.lives:
            for at in filter(None, (life.since, life.gone_at, life.reached)):
                yield summary.episode_id, life.kind, at
                yield summary.episode_id, ANY, at


async def _read_logs(db: Connection, found: Summaries) -> None:
    watched = [(summary, life) for summary in found.values() for life in summary.lives if life.in_monitor]
    periods = {
        (summary.episode_id, life.agent, summary.first_at, summary.last_at + summary.profile.episodes.drain)
        for summary, life in watched
    }
    for row in await _fetch_for(db, queries.ERRORS, sorted(periods)):
        following = [LogLine(row[1], *line) for line in zip(*(part or () for part in row[5:]), strict=True)]
        found[row[0]].errors.append(LoggedError(LogLine(*row[1:5]), following))
    leaving = [
        (summary.episode_id, life.agent, summary.first_at, max(gone_at, summary.last_at))
        for summary, life in watched
        if (gone_at := life.gone_at) and (summary.has_faults or gone_at <= summary.last_at)
    ]
    for episode, *line in await _fetch_for(db, queries.LAST_WORDS, leaving):
        found[episode].last_words.append(LogLine(*line))


async def _read_work(db: Connection, found: Summaries) -> None:
    working = [episode for episode, summary in found.items() if summary.has_tasks]
    if working:
        for episode, *task in await db.fetch(queries.TASKS, working):
            found[episode].tasks.append(Task(*task))
        for episode, *jobs in await db.fetch(queries.JOBS, working, JOB_SUCCESSES):
            found[episode].jobs.append(Jobs(*jobs))
        stages = [found[episode].profile.findings.ready_stage for episode in working]
        for episode, *early in await db.fetch(queries.EARLY_JOBS, working, stages):
            found[episode].early_jobs.append(EarlyJobs(*early))
    failing = [name for name, s in found.items() if any(flow.tells_of_failed_files for flow in s.flows)]
    if reported := [name for name, summary in found.items() if summary.reported_status]:
        failing += [row[0] for row in await db.fetch(queries.WITH_FAILED_ROWS, reported)]
    for episode, *files in await db.fetch(queries.FAILED_FILES, failing) if failing else ():
        found[episode].failed_files.append(FailedFiles(*files))
