"""Puts messages in their episodes, and moves stored ones when a run or a restart becomes known."""

from collections.abc import Collection
from dataclasses import dataclass, field

from episoded.episodes.decoding.messages import Message
from episoded.episodes.lifecycle.ranges import Mark, Tenure, Tenures, execution_tenures, run_tenures
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection, columns

_SAVE_MARKS = """
insert into marks select * from unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::timestamptz[])
on conflict (execution_id, namespace, run_id, start) do update set at = excluded.at
where excluded.at < marks.at or (marks.start > 0 and excluded.at <> marks.at)
returning execution_id
"""
_RUNS_OF = "select distinct run_id from marks where execution_id = any($1::text[]) and run_id <> ''"
_MARKS_AROUND = """
select * from marks
where execution_id = any($1::text[] || array(select execution_id from marks where run_id = any($2::text[])))
"""
_NAMED = "execution_id = any($1::text[]) or (execution_id = '' and run_id = any($2::text[]))"
_SAVE_TENURES = """
insert into tenures select * from unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[], $5::text[])
"""
_SAVE_EPISODES = """
with gone as (
    delete from episodes where execution_id = any($2::text[]) and episode_id <> all($1::text[])
), saved as (
    insert into episodes (episode_id, execution_id, profile, workflow, namespace, run_id)
    select * from unnest($1::text[], $2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[])
    on conflict (episode_id) do update set namespace = excluded.namespace, run_id = excluded.run_id
)
select exists (select from executions where execution_id = any($2::text[]))
    or exists (select from claims where execution_id = any($2::text[]) or run_id = any($7::text[]))
"""
_MOVE = """
with candidates as materialized (
    select position, episode_id as was, episode_of(execution_id, namespace, run_id, sent_at) as becomes
    from messages where episode_id = any($1::text[]) or (episode_id is null and run_id = any($2::text[]))
)
update messages m set episode_id = becomes from candidates c
where m.position = c.position and was is distinct from becomes
returning m.position, was
"""


@dataclass
class Placed:
    moved: list[int] = field(default_factory=list)
    """Stored messages that changed their episode."""
    left: set[str] = field(default_factory=set)
    """The episodes that they left."""
    named: set[str] = field(default_factory=set)
    """Episodes that were made or described anew."""
    executions: set[str] = field(default_factory=set)
    """The execution ids whose meaning may have changed, if any stored row or task depends on it."""
    runs: set[str] = field(default_factory=set)


def split_starts(messages: list[Message], profiles: Profiles) -> tuple[list[Message], list[Message]]:
    """The messages that start an execution, and the others."""
    types = [set(profiles.in_force(live).profile.episodes.starts) for live in (False, True)]
    split: tuple[list[Message], list[Message]] = [], []
    for message in messages:
        split[not (message.msg_type in types[message.live] and message.execution_id)].append(message)
    return split


def marks_of(starts: Collection[Message], others: Collection[Message]) -> dict[Mark, bool]:
    """Each mark, and whether it came from a live source."""
    first = {(*_names(message), message.position): message for message in starts}
    for message in (*starts, *others):
        if message.execution_id:
            key = (*_names(message), 0)
            if message.sent_at < first.setdefault(key, message).sent_at:
                first[key] = message
    return {Mark(*key, message.sent_at): message.live for key, message in first.items()}


def _names(message: Message) -> tuple[str, str, str]:
    return message.execution_id or "", message.namespace or "", message.run_id or ""


async def note_marks(db: Connection, marks: dict[Mark, bool], profiles: Profiles) -> Placed:
    earliest = {mark[:4]: mark for mark in sorted(marks, reverse=True)}.values()
    changed = {row[0] for row in await db.fetch(_SAVE_MARKS, *columns(earliest))} if marks else set()
    if not changed:
        return Placed()
    runs = {row[0] for row in await db.fetch(_RUNS_OF, changed)}
    around = [Mark(*row) for row in await db.fetch(_MARKS_AROUND, changed, runs)]
    by_execution = execution_tenures(around)
    executions = Tenures(by_execution)
    tenures = [tenure for tenure in by_execution if tenure.execution_id in changed]
    live = {mark.execution_id: is_live for mark, is_live in reversed(marks.items())}
    described = _describe(tenures, around, executions, live, profiles)
    relied_on = await db.fetchval(_SAVE_EPISODES, *columns(described), runs)
    named = {tenure.episode_id for tenure in tenures}

    tenures += run_tenures(around, runs, executions)
    before = {
        Tenure(*row)
        for row in await db.fetch(f"delete from tenures where {_NAMED} returning *", changed, runs)
    }
    await db.execute(_SAVE_TENURES, *columns(tenures))
    altered = {tenure[:3] for tenure in before.symmetric_difference(tenures)}
    shaken = {tenure.episode_id for tenure in before if tenure[:3] in altered}
    moved = await db.fetch(_MOVE, shaken, runs) if altered else []
    placed = Placed([row[0] for row in moved], {row[1] for row in moved if row[1]}, named)
    if relied_on:
        placed.executions, placed.runs = changed, runs
    return placed


def _describe(
    tenures: list[Tenure], marks: list[Mark], executions: Tenures, live: dict[str, bool], profiles: Profiles
) -> list[tuple[object, ...]]:
    """Rows of `episodes`. Each takes the first namespace and the first run that were named in it."""
    namespaces: dict[str | None, str] = {}
    runs: dict[str | None, str] = {}
    for mark in sorted(marks, key=lambda mark: (mark.at, mark)):
        episode = executions.episode_of(mark.execution_id, None, None, mark.at)
        namespaces[episode] = namespaces.get(episode) or mark.namespace
        runs[episode] = runs.get(episode) or mark.run_id
    rows: dict[str, tuple[object, ...]] = {}
    for execution, _, _, _, episode in tenures:
        reader = profiles.in_force(live[execution])
        named = (namespaces.get(episode) or None, runs.get(episode) or None)
        campaign = reader.profile.campaign_of(execution)
        workflow = campaign.workflow if campaign else reader.workflow(execution)
        rows[episode] = (episode, execution, reader.position, workflow, *named)
    return list(rows.values())


async def place(db: Connection, messages: Collection[Message]) -> None:
    if not messages:
        return
    executions = {message.execution_id for message in messages} - {None}
    runs = {message.run_id for message in messages if not message.execution_id} - {None}
    rows = await db.fetch(f"select * from tenures where {_NAMED}", executions, runs)
    episode_of = Tenures(Tenure(*row) for row in rows).episode_of
    for message in messages:
        message.episode_id = episode_of(
            message.execution_id, message.namespace, message.run_id, message.sent_at
        )
