"""Runs an assistant's query with the restrictions of `episoded sql`, and with limits on its time and size."""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, open_pool
from episoded.store.events import storable
from episoded.view.mcp.answers import MAX_BYTES, MAX_TEXT
from episoded.view.restricted import restrict

TIME_LIMIT_SECONDS = 10
_DESCRIPTIONS = """
select v.relname::text as view, obj_description(v.oid, 'pg_class') as description,
       array_agg(a.attname::text order by attnum) as names,
       array_agg(format_type(atttypid, null) || coalesce(': ' || col_description(v.oid, attnum), '') order by attnum)
           as details
from pg_class v join pg_attribute a on a.attrelid = v.oid and attnum > 0
where v.relnamespace = 'episoded'::regnamespace and v.relkind = 'v' group by v.oid order by 1
"""
_READS_THE_LOG = """
select has_table_privilege(session_user, oid, 'select') from pg_class
where relnamespace = 'episoded_log'::regnamespace and relname = 'events'
"""


async def describe_views(db: Connection, name: str | None) -> dict[str, Any]:
    """Every view with the names of its columns, or one view with their types and meanings."""
    views = {row["view"]: row for row in await db.fetch(_DESCRIPTIONS)}
    if name is None:
        return {
            "views": [
                {"view": view, "description": row["description"], "columns": ", ".join(row["names"])}
                for view, row in views.items()
            ]
        }
    if (row := views.get(name.removeprefix("episoded."))) is None:
        raise InputError(f"there is no such view; name one of {', '.join(views)}")
    columns = dict(zip(row["names"], row["details"], strict=True))
    return {"view": row["view"], "description": row["description"], "columns": columns}


async def run_query(url: str, query: str, limit: int) -> dict[str, Any]:
    """Each query has a session of its own, so that no lock or setting outlives it."""
    query = storable(query).rstrip("; \t\r\n")
    try:
        # The server's limit is for each fetch, and this one for them all.
        async with (
            asyncio.timeout(TIME_LIMIT_SECONDS),
            open_pool(url, 1) as pool,
            pool.acquire() as db,
            _rolled_back(db),
        ):
            await restrict(db)
            await _refuse_if_unmasked(db)
            await db.execute(f"set local statement_timeout = '{TIME_LIMIT_SECONDS}s'")
            return await _read(db, query, limit)
    except (TimeoutError, asyncpg.QueryCanceledError):
        raise InputError(f"the query took over {TIME_LIMIT_SECONDS} s; narrow it, as by episode_id") from None
    except asyncpg.PostgresError as error:
        hint = (
            getattr(error, "hint", None) or "give one SELECT; the tool `views` describes the read-only views"
        )
        raise InputError(f"{getattr(error, 'message', error)}; {hint}") from None
    except asyncpg.InterfaceError as error:
        raise InputError(f"{error}; use no $1 parameters") from None


@asynccontextmanager
async def _rolled_back(db: Connection) -> AsyncIterator[None]:
    """A read-only transaction that never commits, because a commit would deliver the query's `pg_notify`."""
    transaction = db.transaction(readonly=True)
    await transaction.start()
    try:
        yield
    finally:
        if not db.is_closed():
            await transaction.rollback()


async def _refuse_if_unmasked(db: Connection) -> None:
    """Only the database can keep a query to the views: no check of its text could."""
    if await db.fetchval(_READS_THE_LOG) and await db.fetchval("select exists (table episoded.masks)"):
        raise InputError(
            "sql is off, because this database role can read the originals of masked values; "
            "use the other tools, or start `episoded mcp` with the URL of a role from `episoded grant`"
        )


async def _read(db: Connection, query: str, limit: int) -> dict[str, Any]:
    names = [column.name for column in (await db.prepare(query)).get_attributes()]
    if not names:
        raise InputError("the views are read-only; give one SELECT that returns columns")
    # The server cuts each value, so that a huge one never reaches this process.
    aliases = [f"c{number}" for number in range(len(names))]
    cells = ", ".join(f"left(to_json({alias})::text, {MAX_TEXT + 1})" for alias in aliases)
    rows: list[list[Any]] = []
    size = 0
    async for row in db.cursor(
        f"select {cells} from (\n{query}\n) given ({', '.join(aliases)})", prefetch=10
    ):
        if len(rows) == limit or size > MAX_BYTES:
            return {"columns": names, "rows": rows, "truncated": ["rows"]}
        rows.append([_value(cell) for cell in row])
        size += sum(len(cell or "") for cell in row)
    return {"columns": names, "rows": rows}


def _value(cell: str | None) -> Any:
    if cell is None:
        return None
    if len(cell) > MAX_TEXT:
        return cell[: MAX_TEXT - 1].removeprefix('"') + "…"
    # A number that JSON libraries cannot hold is given as text.
    return json.loads(
        cell,
        parse_int=lambda digits: int(digits) if abs(int(digits)) < 2**63 else digits,
        parse_float=lambda digits: float(digits) if math.isfinite(float(digits)) else digits,
    )
