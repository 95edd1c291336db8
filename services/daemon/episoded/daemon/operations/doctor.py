"""Tries what an installation needs, and says what to fix."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from statistics import median
from typing import Literal, NamedTuple

import asyncpg

from episoded.capture.live.intake import REFUSALS
from episoded.capture.live.source import Source
from episoded.capture.stomp.checks import check_notifications
from episoded.consumption.notify.destinations import destinations
from episoded.daemon.http.guard import is_loopback
from episoded.daemon.operations.archives.files import check_folder
from episoded.daemon.operations.archives.retention import in_words
from episoded.daemon.operations.late_schemas import check_schemas
from episoded.daemon.operations.misnamed import LATEST, find_slips, load_seen, unseen_types
from episoded.daemon.operations.unchecked import find_unchecked
from episoded.daemon.operations.uncounted import find_uncounted
from episoded.daemon.settings import Settings, is_service_link
from episoded.daemon.sources import broker_sources, database_sources
from episoded.daemon.wiring import Store, open_store, projections
from episoded.episodes.decoding.fields import FieldReader
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Profile, load_profile
from episoded.store.database import Pool, without_secrets
from episoded.store.projector.projector import Projector

_TIMEOUT_SECONDS = 60
_MOST_SKEW = timedelta(seconds=5)
_MOST_STAMP_ERROR = timedelta(minutes=5)
_OTHER_VARIABLES = ("CONFIG", "POSTGRES_BIN", "RECORDS_URL", "RUN_PIPE")
_BROKERS = ("KAFKA", "STOMP", "RABBITMQ", "NATS")
_LACKING = """
select format('%s on %s', privilege, c.oid::regclass) as lacking
from pg_class c join pg_namespace n on n.oid = c.relnamespace,
unnest(case when c.relkind = 'v' then '{select}' when c.relname = 'events' then '{select,insert}'
            else '{select,insert,update,delete}' end::text[]) privilege
where n.nspname in ('episoded', 'episoded_log', 'episoded_state', 'episoded_status') and c.relkind in ('r', 'v')
  and not (has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, privilege))
order by n.nspname <> 'episoded_log', c.relname <> 'events', c.relname, privilege
"""
_SERVER = """
select current_user, current_setting('server_version') as version, current_setting('server_encoding') as encoding,
       current_setting('transaction_read_only')::boolean as read_only,
       array(select name from pg_settings where setting = 'off'
             and name in ('fsync', 'synchronous_commit', 'full_page_writes') order by name) as unsafe
"""
_LATEST_MESSAGES = """
select m.payload, coalesce(e.broker_at, e.received_at)
from (select position, payload from episoded.messages order by position desc limit 200) m
join episoded.events e using (position) where e.source not in ('import', 'backfill', 'monitor', 'panda')
"""


class Result(NamedTuple):
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str


async def examine(settings: Settings, notify: bool) -> list[Result]:
    """A part that fails does not keep the others from being tried."""
    results = [*_misspelt_variables(), _http(settings), *_retention(settings)]
    profile = None
    try:
        profile = load_profile(settings.profile)
        results.append(Result("profile", "ok", f"{profile.name}, with {len(profile.expect)} expectations"))
    except InputError as error:
        results.append(Result("profile", "failed", str(error)))
    async with AsyncExitStack() as stack:
        # Sources need a pool to be made, but none to be checked.
        unconnected = asyncpg.create_pool()
        store = Store(settings, "", unconnected, Projector(unconnected, projections), None)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                store = await stack.enter_async_context(open_store(settings))
                async for result in _database(store):
                    results.append(result)
                if profile:
                    results.append(await _time_zone(store.pool, profile))
                    results += await _names(store, profile)
                for each in await find_unchecked(store.pool):
                    results.append(Result("unchecked", "warning", each.detail))
                if uncounted := await find_uncounted(store):
                    results.append(Result("counts", "warning", uncounted))
        except (InputError, *REFUSALS) as error:
            results.append(Result("database", "failed", str(error) or f"no answer in {_TIMEOUT_SECONDS} s"))
        results += await _sources(store)
    if settings.stomp and (tried := await check_notifications(settings.stomp)):
        passed, detail = tried
        results.append(Result("stomp notifications", "ok" if passed else "warning", detail))
    if settings.kafka:
        from episoded.capture.kafka.groups.checks import check_groups

        if tried := await check_groups(settings.kafka):
            results.append(Result("kafka groups", "ok" if tried[0] else "warning", tried[1]))
    for passed, detail in await check_schemas(settings):
        results.append(Result("schemas", "ok" if passed else "failed", detail))
    return results + await _routes(settings, notify)


def _misspelt_variables() -> Iterator[Result]:
    """Loading ignores them, so a typo in EPISODED_DATABASE_URL quietly records into the embedded server."""
    known = [*map(str.upper, Settings.model_fields), *_OTHER_VARIABLES]
    for variable in sorted(os.environ):
        name = variable.removeprefix("EPISODED_").upper()
        if not variable.startswith("EPISODED_") or name.partition("__")[0] in known:
            continue
        if is_service_link(variable, os.environ[variable]):
            continue
        table, _, key = name.partition("_")
        near = [f"{table}__{key}"] if table in _BROKERS else get_close_matches(name, known, 1, 0.8)
        remedy = f"did you mean EPISODED_{near[0]}?" if near else "`episoded init` lists the settings"
        yield Result("settings", "warning", f"{variable} is no setting, and is ignored; {remedy}")


def _http(settings: Settings) -> Result:
    if not is_loopback(settings.host) and not settings.token:
        return Result("http", "failed", f"listening on {settings.host} needs a token; set EPISODED_TOKEN")
    return Result(
        "http", "ok", f"{settings.host}:{settings.port}, {'with' if settings.token else 'no'} token"
    )


def _retention(settings: Settings) -> Iterator[Result]:
    if settings.retain:
        folder = settings.archive_dir.expanduser().absolute()
        try:
            check_folder(folder)
            yield Result("retain", "ok", f"what is older than {in_words(settings.retain)} goes to {folder}")
        except InputError as error:
            yield Result("retain", "failed", f"{error}; set archive_dir to a folder that can be written")


async def _database(store: Store) -> AsyncIterator[Result]:
    server = (await store.pool.fetch(_SERVER))[0]
    where = f"embedded in {store.data_dir}" if store.data_dir else f"at {without_secrets(store.url)}"
    yield Result("database", "ok", f"PostgreSQL {server['version']} {where}")
    if server["encoding"] != "UTF8":
        yield Result(
            "encoding", "failed", f"it is {server['encoding']}; create the database with encoding 'UTF8'"
        )
    role, lacking = server["current_user"], [row["lacking"] for row in await store.pool.fetch(_LACKING)]
    if server["read_only"]:
        yield Result(
            "grants", "failed", f"{role} has a read-only session; connect to the primary, as the owner"
        )
    elif lacking:
        some = ", ".join(lacking[:3]) + (f" and {len(lacking) - 3} more" if len(lacking) > 3 else "")
        yield Result("grants", "failed", f"{role} lacks {some}; connect as the owner of the database")
    else:
        yield Result("grants", "ok", f"{role} may append, project and read")
    if unsafe := ", ".join(server["unsafe"]):
        yield Result("durability", "warning", f"a crash may lose acknowledged messages; turn on {unsafe}")
    else:
        yield Result("durability", "ok", "commits reach the disk")
    before = datetime.now(UTC)
    theirs: datetime = await store.pool.fetchval("select clock_timestamp()")
    skew = max(before - theirs, theirs - datetime.now(UTC), timedelta())
    if skew > _MOST_SKEW:
        yield Result(
            "clock", "failed", f"the database's is {skew.total_seconds():,.0f} s off ours; run NTP on both"
        )
    else:
        yield Result("clock", "ok", "this machine and the database agree")


async def _time_zone(pool: Pool, profile: Profile) -> Result:
    """Agents stamp local time with no offset, so a profile written for another site reads it hours off."""
    zones = ", ".join(f"{each.field} in {each.zone}" for each in profile.times) or "no stamp"
    reader = FieldReader(profile)
    errors = [
        (stamp - came_at).total_seconds()
        for payload, came_at in await pool.fetch(_LATEST_MESSAGES)
        if isinstance(payload, dict) and (stamp := reader.stamp(payload, came_at))
    ]
    if not errors:
        return Result(
            "time zone", "ok", f"the profile reads {zones}; there is no live message to try that on yet"
        )
    wrong = [error for error in errors if abs(error) > _MOST_STAMP_ERROR.total_seconds()]
    if not wrong:
        return Result("time zone", "ok", f"the profile reads {zones}, which fits the latest messages")
    detail = (
        f"the stamps of {len(wrong)} of the last {len(errors)} messages are {median(wrong) / 3600:+.1f} h off "
        f"their arrival; the profile reads {zones}, so fix its [[times]], or the senders' clocks"
    )
    return Result("time zone", "failed" if 2 * len(wrong) > len(errors) else "warning", detail)


async def _names(store: Store, profile: Profile) -> list[Result]:
    can_read = await store.projector.is_permitted() and await store.projector.can_project()
    seen = await load_seen(store.pool) if can_read else []
    results = [Result("names", "warning", slip) for slip in find_slips(profile, seen)]
    if unseen := ", ".join(unseen_types(profile, seen)):
        detail = f"expectations name {unseen}, of which there is none in the latest {LATEST:,} messages"
        results.append(Result("names", "warning" if results else "ok", detail))
    return results


async def _sources(store: Store) -> list[Result]:
    try:
        sources = [*broker_sources(store), *database_sources(store)]
    except InputError as error:
        return [Result("sources", "failed", str(error))]
    if not sources:
        return [
            Result(
                "sources",
                "warning",
                "only POST /api/events is recorded; set [kafka], [stomp], [rabbitmq] or [nats]",
            )
        ]
    return [result for results in await asyncio.gather(*map(_source, sources)) for result in results]


async def _source(source: Source) -> list[Result]:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            tried = await source.check()
    except (InputError, *REFUSALS) as error:
        tried = [(False, str(error) or f"no answer in {_TIMEOUT_SECONDS} s")]
    return [Result(source.name, "ok" if passed else "failed", detail) for passed, detail in tried]


async def _routes(settings: Settings, notify: bool) -> list[Result]:
    if not settings.notify:
        return [Result("notify", "warning", "alerts reach only the log and /metrics; add a [[notify]] route")]
    try:
        found = destinations(settings.notify)
    except InputError as error:
        return [Result("notify", "failed", str(error))]
    results = (
        [] if settings.public_url else [Result("notify", "warning", "notices have no link; set public_url")]
    )
    if not notify:
        return results + [
            Result("notify", "ok", f"{each.name} is well formed; --notify tries it") for each in found
        ]
    trials = [each.send("episoded: a trial notice", "Alerts will come this way.", "info") for each in found]
    await asyncio.wait(trials, timeout=_TIMEOUT_SECONDS)
    for each, trial in zip(found, trials, strict=True):
        failure = trial.result() if trial.done() else f"no answer in {_TIMEOUT_SECONDS} s"
        results.append(Result("notify", "failed" if failure else "ok", f"{each.name}: {failure or 'sent'}"))
    return results
