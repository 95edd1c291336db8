"""Joins executions and tasks to their episodes, and sums them up for each."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from episoded.capture.parsing.names import as_name, look_up
from episoded.capture.parsing.times import parse_time
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.decoding.panda_rows import Claim, Way
from episoded.episodes.external.rows import Mirrored
from episoded.episodes.lifecycle.assignment import Placed
from episoded.episodes.lifecycle.status import Summary
from episoded.episodes.profiles import Profiles
from episoded.schemas.records import TaskSubmitted
from episoded.store.database import Connection, columns

_SAVE_RESULTS = """
insert into results select * from unnest($1::bigint[], $2::text[], $3::timestamptz[], $4::timestamptz[])
on conflict do nothing
"""
_SAVE_CLAIMS = f"""
with saved as (
    insert into claims as c ({", ".join(Claim._fields)})
    select * from unnest($1::text[], $2::smallint[], $3::text[], $4::text[], $5::text[], $6::timestamptz[],
                         $7::bigint[], $8::text[], $9::text[])
    on conflict (task_id, way, execution_id, namespace, run_id) do update
    set at = excluded.at, position = excluded.position, name = excluded.name, site = excluded.site
    where excluded.at < c.at
    returning task_id
), expected as (insert into tasks (task_id) select distinct task_id from saved on conflict do nothing)
select distinct task_id from saved
"""
_PLACE_EXECUTIONS = """
with placed as (
    select execution, episode_id as was, episode_of(execution_id, null, null, started_at) as becomes
    from executions where execution = any($1::text[]) or execution_id = any($2::text[])
)
update executions x set episode_id = becomes from placed p
where x.execution = p.execution and was is distinct from becomes
returning x.execution, was, becomes
"""
# PanDA knows no namespaces, so a run alone means whoever took that number last.
_PLACE_TASKS = """
with placed as (
    select t.task_id, t.episode_id as was, best.*
    from tasks t left join lateral (
        select * from (
            select c.way, c.at, case
                when c.execution_id <> '' then episode_of(c.execution_id, null, null, c.at)
                when c.namespace <> '' then episode_of(null, c.namespace, c.run_id, c.at)
                else (select episode_id from tenures where execution_id = '' and run_id = c.run_id and since <= c.at
                        and episode_id <> ''
                      order by since desc, episode_id limit 1) end as becomes
            from claims c where c.task_id = t.task_id
        ) ways where becomes is not null order by way, at, becomes limit 1
    ) best on true
    where t.task_id = any($1::text[] || array(
        select task_id from claims where execution_id = any($2::text[]) or run_id = any($3::text[])))
)
update tasks t set episode_id = becomes, way = p.way from placed p
where t.task_id = p.task_id and (was, t.way) is distinct from (becomes, p.way)
returning t.task_id, was, becomes
"""
_OWNING = """
select episode_id from executions where execution = any($1::text[])
union select episode_id from tasks where task_id = any($2::text[])
"""
_SUMMARY = ", ".join(Summary._fields)
_FORGET = f"delete from summaries where episode_id = any($1::text[]) returning episode_id, {_SUMMARY}"
_SUM_UP = f"""
insert into summaries (episode_id, {_SUMMARY})
select episode_id, min(least(started_at, first_at)), max(greatest(started_at, ended_at, last_at)), max(heard_at),
       (array_agg(live order by heard_at desc, live desc))[1],
       (array_agg(outcome order by started_at desc nulls last))[1], max(ended_at),
       count(*) filter (where open), bool_or(campaign)
from (
    select episode_id, execution as owner, started_at, ended_at, outcome, false as open, false as campaign
    from executions where episode_id = any($1::text[])
    union all
    select episode_id, 'task ' || task_id, null, null, null, open, way = {Way.CAMPAIGN:d}
    from tasks where episode_id = any($1::text[]) and status is not null
) parts join extents using (owner)
group by episode_id
returning episode_id, {_SUMMARY}
"""


@dataclass
class Joined:
    episodes: set[str] = field(default_factory=set)
    """Those whose executions, files or tasks changed."""
    shrunk: set[str] = field(default_factory=set)
    """Those whose totals must be counted afresh."""
    reread: set[str] = field(default_factory=set)
    """Those whose execution's row came, went or changed."""
    new_files: list[int] = field(default_factory=list)
    moved_executions: list[str] = field(default_factory=list)


async def join(
    db: Connection,
    mirrored: Mirrored,
    placed: Placed,
    messages: Collection[Message],
    records: Collection[Reported],
    profiles: Profiles,
) -> Joined:
    """Runs no statement unless the batch tells of executions, files, tasks or workers."""
    joined = Joined(new_files=mirrored.new_files)
    if results := list(_results(messages, profiles)):
        await db.execute(_SAVE_RESULTS, *columns(results))
    claims = [*mirrored.claims, *_claims(messages, records, profiles)]
    earliest = {claim[:5]: claim for claim in sorted(claims, key=lambda claim: claim[5:7], reverse=True)}
    tasks = {row[0] for row in await db.fetch(_SAVE_CLAIMS, *columns(earliest.values()))} if claims else set()

    if mirrored.executions or placed.executions:
        for execution, *episodes in await db.fetch(_PLACE_EXECUTIONS, mirrored.executions, placed.executions):
            joined.moved_executions.append(execution)
            joined.reread.update(filter(None, episodes))
    if tasks or placed.executions:
        for _, *episodes in await db.fetch(_PLACE_TASKS, tasks, placed.executions, placed.runs):
            joined.episodes.update(filter(None, episodes))
    if mirrored.executions:
        joined.reread |= await _owning(db, mirrored.executions)
    joined.episodes |= joined.reread | await _owning(db, mirrored.owners - mirrored.executions)
    if joined.episodes:
        before = {row[0]: Summary(*row[1:]) for row in await db.fetch(_FORGET, joined.episodes)}
        after = {row[0]: Summary(*row[1:]) for row in await db.fetch(_SUM_UP, joined.episodes)}
        joined.shrunk = {name for name, old in before.items() if not old.is_within(after.get(name))}
    return joined


async def _owning(db: Connection, owners: Collection[str]) -> set[str]:
    tasks = [owner.removeprefix("task ") for owner in owners]
    return {row[0] for row in await db.fetch(_OWNING, owners, tasks) if row[0]} if owners else set()


def _results(messages: Collection[Message], profiles: Profiles) -> Iterator[tuple[object, ...]]:
    for message in messages:
        if message.file_worker:
            reader = profiles.in_force(message.live)
            for rule, step in zip(reader.profile.file, reader.file_steps, strict=True):
                if (rule.message, step.id) == (message.msg_type, message.file_rule):
                    named = (rule.job, rule.started, rule.ended)
                    job, started, ended = (name and look_up(message.fields, name) for name in named)
                    yield message.position, as_name(job), parse_time(started), parse_time(ended)
                    break


def _claims(
    messages: Collection[Message], records: Collection[Reported], profiles: Profiles
) -> Iterator[Claim]:
    naming = [profiles.in_force(live).profile.tasks.named_by for live in (False, True)]
    for message in messages:
        place = naming[message.live].get(message.msg_type or "")
        if place and (task := as_name(look_up(message.fields, place))):
            address = (message.execution_id or "", message.namespace or "", message.run_id or "")
            yield Claim(task, Way.NAMED, *address, message.sent_at, message.position)
    for record, event in records:
        if isinstance(record, TaskSubmitted):
            execution, namespace, run, task = (
                as_name(name) or ""
                for name in (record.execution_id, record.namespace, record.run_id, record.task_id)
            )
            told = (record.timestamp, event.position, record.task_name, as_name(record.site))
            yield Claim(task, Way.SUBMITTED, execution, namespace, run, *told)
