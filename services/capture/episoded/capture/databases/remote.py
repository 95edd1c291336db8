"""A read-only connection to another system's database, which may be down, be slow or have other columns."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import asyncpg

from episoded.capture.databases.redaction import redact
from episoded.capture.databases.rows import Row, key_columns, make_row
from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.store.connecting import connect, describe_bad_url
from episoded.store.database import UNAVAILABLE, Connection, without_secrets

SeenRows = dict[int, int]
"""For each row that one query has returned: the hash of its key, and the hash of its content."""

RowSink = Callable[[list[Row]], Awaitable[int]]
"""Stores a page of rows, and returns how many were new or changed."""

_PAGE = 2_000
# These are set in each transaction, because a connection pooler does not keep a session's settings.
_LIMITS = """
set local statement_timeout = {milliseconds}; set local lock_timeout = {milliseconds}; set local timezone = 'UTC';
set local cursor_tuple_fraction = 1; set local work_mem = '32MB'; set local jit = off;
set local idle_in_transaction_session_timeout = '60s'
"""
_CATALOG = """
select wanted.name, array(
    select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped
      and has_schema_privilege(n.oid, 'usage') and has_column_privilege(c.oid, attnum, 'select')) as columns
from unnest($1::text[]) wanted (name)
join pg_class c on c.relname = regexp_replace(wanted.name, '.*[.]', '')::name
join pg_namespace n on n.oid = c.relnamespace
where n.nspname || '.' || c.relname = wanted.name or (c.relname = wanted.name and pg_table_is_visible(c.oid))
"""
# The server compares each row's hash with those already seen. That needs no update time, and misses no late commit.
_CHANGES = """
select key, digest, {shaped}::text as json
from (select r, {key} as key, {digest} as digest from ({query}) r) hashed
where digest not in (select unnest(${known}::bigint[]))
"""
# Replaces a row's JSON columns with the reason why they cannot be parsed, so that its other columns can be.
_FLATTENED = """
select (select jsonb_object_agg(key, case when jsonb_typeof(value) in ('object', 'array')
                                          then jsonb_build_object('unreadable', ${reason}::text) else value end)
        from jsonb_each(to_jsonb(r)))::text as json
from ({query}) r
"""


class Unreachable(Exception):
    """Nothing can be read for now. Its text is safe to show."""


class Refused(Unreachable):
    """One query failed or took too long; others may still work."""


class _SinkError(Exception):
    """Wraps an error from episoded's own database, so that it is not reported as one of the remote database."""


class Table(NamedTuple):
    name: str
    required: str
    """Columns without which it cannot be read, separated by spaces."""
    wanted: str = ""
    """Columns that are reported if they are missing. The table is read without them."""
    optional: str = ""
    """Columns that only some versions have."""
    expected: bool = True
    """Whether to report the table if it is missing."""


class Remote:
    def __init__(self, name: str, url: str, tables: Sequence[Table], timeout: float) -> None:
        self.name = name
        self.address = without_secrets(url)
        self._url, self._tables, self._timeout = url, tables, timeout
        self._connection: Connection | None = None
        self._columns: dict[str, list[str]] = {}
        self.missing: list[str] = []
        """The tables, columns and rights that are missing, each as a phrase such as "no table x"."""

    def has(self, *tables: Table) -> bool:
        return all(table.name in self._columns for table in tables)

    def columns(self, table: Table) -> list[str]:
        return self._columns.get(table.name, [])

    def select(self, table: Table, alias: str) -> str:
        return ", ".join(f'{alias}."{column}"' for column in self.columns(table))

    async def inspect_schema(self) -> None:
        """Finds out which tables and columns can be read. Raises Unreachable if the first table cannot."""
        catalog = await self.fetch(_CATALOG, [table.name for table in self._tables])
        found = {row["name"]: row["columns"] for row in catalog}
        self._columns, self.missing = {}, []
        for table in self._tables:
            present = found.get(table.name)
            if not present:
                fault = f"no table {table.name}" if present is None else f"no right to read {table.name}"
                self.missing += [fault] if table.expected else []
                continue
            required, wanted = table.required.split(), table.wanted.split()
            if absent := [column for column in required + wanted if column not in present]:
                self.missing.append(f"no column {', '.join(absent)} in {table.name}")
            if all(column in present for column in required):
                self._columns[table.name] = [
                    c for c in required + wanted + table.optional.split() if c in present
                ]
        if not self.has(self._tables[0]):
            raise Unreachable(f"{self.address} has {self.missing[0]}; {self._advice()}")

    async def fetch(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        async with self._reading() as db:
            return await db.fetch(query, *arguments)

    async def fetch_objects(self, query: str, *arguments: object) -> list[Payload]:
        found = await self.fetch(f"select to_jsonb(r)::text as json from ({query}) r", *arguments)
        try:
            return [parse(row["json"].encode())[0] for row in found]
        except Unreadable as error:
            found = await self.fetch(
                _FLATTENED.format(query=query, reason=len(arguments) + 1), *arguments, str(error)
            )
        try:
            return [parse(row["json"].encode())[0] for row in found]
        except Unreadable as error:
            raise Refused(str(error)) from None

    async def changes(
        self,
        table: str,
        query: str,
        arguments: Sequence[object],
        seen: SeenRows,
        take: RowSink,
        *,
        context: Payload | None = None,
        immutable: bool = False,
        sparse: bool = False,
        settings: str = "",
    ) -> int:
        """Passes `take` the rows that are not in `seen`, a page at a time, and returns the sum of its results.

        With `immutable`, rows are compared by key alone. With `sparse`, null columns are left out.
        `settings` is SQL to run first, in the same transaction.
        """
        named = ", ".join(f'r."{column}"' for column in key_columns(table))
        key = f"hashtextextended(concat_ws('@', {named}), 0)"
        digest = key if immutable else "hashtextextended(r::text, 0)"
        shaped = "json_strip_nulls(to_json(r))" if sparse else "to_json(r)"
        statement = _CHANGES.format(
            query=query, shaped=shaped, key=key, digest=digest, known=len(arguments) + 1
        )
        changed = 0
        try:
            async with self._reading(settings) as db:
                cursor = await db.cursor(statement, *arguments, list(seen.values()))
                while page := await cursor.fetch(_PAGE):
                    changed += await _pass_to_sink(
                        [_as_row(table, row["key"], row["json"], context or {}) for row in page], take
                    )
                    seen.update((row["key"], row["digest"]) for row in page)
        except _SinkError as carried:
            raise carried.args[0] from None
        return changed

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    @asynccontextmanager
    async def _reading(self, settings: str = "") -> AsyncIterator[Connection]:
        db = self._connection = await self._connected()
        try:
            transaction = db.transaction(readonly=True)
            await transaction.start()
            try:
                await db.execute(f"{_LIMITS.format(milliseconds=int(self._timeout * 1000))};{settings}")
                yield db
            except asyncpg.PostgresError as error:
                slow = isinstance(error, asyncpg.QueryCanceledError | asyncpg.LockNotAvailableError)
                if isinstance(error, UNAVAILABLE) and not slow:
                    raise
                await transaction.rollback()
                raise Refused(self._timeout_message() if slow else redact(str(error))) from None
            await transaction.commit()
        except Refused:
            raise
        except (*UNAVAILABLE, asyncpg.PostgresError) as error:
            self.close()
            raise Unreachable(
                f"lost {self.address}: {redact(str(error)) or self._timeout_message()}"
            ) from None
        except BaseException:
            self.close()
            raise

    async def _connected(self) -> Connection:
        if self._connection and not self._connection.is_closed():
            return self._connection
        try:
            if urlsplit(self._url).scheme not in ("postgresql", "postgres"):
                raise Unreachable(
                    f"the {self.name} URL must be a database's, postgresql://...; {self._advice()}"
                )
            async with asyncio.timeout(self._timeout):
                return await connect(
                    self._url,
                    timeout=self._timeout,
                    command_timeout=self._timeout + 2,
                    statement_cache_size=0,
                    server_settings={"application_name": f"episoded {self.name}"},
                )
        except (*UNAVAILABLE, ValueError, OverflowError, asyncpg.PostgresError) as error:
            # A URL parser's message is not shown, because it may quote a part of the password.
            cause = (
                describe_bad_url(error)
                if isinstance(error, ValueError)
                else redact(str(error)) or self._timeout_message()
            )
            raise Unreachable(f"cannot connect to {self.address}: {cause}; {self._advice()}") from None

    def _timeout_message(self) -> str:
        return f"too slow, with no answer in {self._timeout:g} s"

    def _advice(self) -> str:
        return f"check EPISODED_{self.name.upper()}_URL"


async def _pass_to_sink(page: list[Row], take: RowSink) -> int:
    try:
        return await take(page)
    except Exception as error:
        raise _SinkError(error) from error


def _as_row(table: str, number: int, text: str, context: Payload) -> Row:
    try:
        return make_row(table, parse(text.encode())[0], context)
    except Unreadable as error:
        return Row(table, str(number), {}, {"unreadable": str(error)})
