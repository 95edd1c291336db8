"""Statements with named parameters. SQLAlchemy compiles each one once, and asyncpg runs it."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, cast

from asyncpg import Record
from sqlalchemy import Column, text
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import ClauseElement

from episoded.store.database import Connection, Pool

T = TypeVar("T")
_DIALECT = dialect()  # type: ignore[no-untyped-call]
_BATCH_COLUMN = "batch__"


def unnest(columns: Sequence[Column[Any]]) -> str:
    """A FROM item called `batch`. Its rows travel as one array for each column, cast to the column's type."""
    arrays = (f"cast(:{_BATCH_COLUMN}{each.name} as {each.type.compile(_DIALECT)}[])" for each in columns)
    return f"unnest({', '.join(arrays)}) as batch ({', '.join(each.name for each in columns)})"


def as_objects(make: Callable[..., T], rows: Sequence[Record]) -> list[T]:
    """Passes each row's columns to `make` by name."""
    # Keyword arguments take four times as long. So where the columns are a class's fields, they are put in order.
    fields = getattr(make, "__match_args__", ())
    if rows and len(fields) > 1 and set(fields) == set(rows[0].keys()):
        return list(starmap(make, map(itemgetter(*fields), rows)))
    return [make(**row) for row in rows]


class Statement:
    """A Core statement, or SQL text with `:name` parameters.

    Text may read many rows at once `from :batch`, whose columns are given as `batch`. The caller then passes
    `batch=rows`, where each row has an attribute for each column. With no rows, the statement is not run.
    """

    def __init__(self, source: str | ClauseElement, batch: Sequence[Column[Any]] = ()) -> None:
        self._source, self._batch = source, batch

    async def rows(self, db: Connection | Pool, **values: Any) -> list[Record]:
        arguments = self._arguments(values)
        return [] if arguments is None else await db.fetch(self.sql, *arguments)

    async def objects(self, db: Connection | Pool, make: Callable[..., T], /, **values: Any) -> list[T]:
        return as_objects(make, await self.rows(db, **values))

    async def column(self, db: Connection | Pool, **values: Any) -> list[Any]:
        """For a statement that returns one column."""
        return [only for (only,) in await self.rows(db, **values)]

    async def value(self, db: Connection | Pool, **values: Any) -> Any:
        """For a statement that returns one column of at most one row."""
        return next(iter(await self.column(db, **values)), None)

    async def run(self, db: Connection | Pool, **values: Any) -> None:
        await self.rows(db, **values)

    def cursor(self, db: Connection, **values: Any) -> Any:
        """An asyncpg cursor, to be awaited or iterated inside a transaction."""
        return db.cursor(self.sql, *self._arguments(values) or ())

    @cached_property
    def sql(self) -> str:
        return str(self._compiled)

    @cached_property
    def _compiled(self) -> SQLCompiler:
        source = self._source
        if isinstance(source, str):
            source = text(source.replace(":batch", unnest(self._batch)))
        return cast(SQLCompiler, source.compile(dialect=_DIALECT))

    def _arguments(self, values: dict[str, Any]) -> list[Any] | None:
        if "batch" in values:
            rows: Collection[object] = values.pop("batch")
            if not rows:
                return None
            for each in self._batch:
                values[_BATCH_COLUMN + each.name] = list(map(attrgetter(each.name), rows))
        return [values[name] for name in self._compiled.positiontup or ()]
