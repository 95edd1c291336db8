"""The common reads and bulk writes of a table, derived from its declaration.

A row to be written is any object that has an attribute for each column.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from sqlalchemy import ARRAY, Column, ColumnElement, Table, any_, bindparam, column, select, text
from sqlalchemy.dialects.postgresql import insert

from episoded.store.database import Connection
from episoded.store.sql.statements import Statement, unnest

Merge = Callable[[Any, Any], ColumnElement[Any]]
"""Combines a column's stored value with its new one, as `func.least` does."""


def names(columns: Sequence[Column[Any]] | Sequence[str], alias: str) -> str:
    """A column list for SQL text."""
    return ", ".join(f"{alias}.{getattr(each, 'name', each)}" for each in columns)


def select_by(by: Column[Any]) -> Statement:
    """The whole rows whose column is one of `values`."""
    return Statement(select(by.table).where(_is_one_of(by)))


def delete_by(by: Column[Any]) -> Statement:
    """Deletes the rows whose column is one of `values`, and returns them."""
    return Statement(by.table.delete().where(_is_one_of(by)).returning(by.table))


def insert_new(table: Table, only: Sequence[str] = ()) -> Statement:
    """Inserts a `batch`, passing over rows whose key is taken. Columns outside `only` get their defaults."""
    columns = _columns(table, only)
    return Statement(_insert(table, columns).on_conflict_do_nothing(), columns)


def upsert(
    table: Table,
    only: Sequence[str] = (),
    *,
    merge: Mapping[str, Merge] | None = None,
    where: Merge | None = None,
    returning: Sequence[str] = (),
) -> Statement:
    """Inserts a `batch`, or updates the rows with the same keys.

    An update overwrites every column, or with `merge`, combines the named ones and leaves the rest.
    `where` is given the stored row and the new one, and says whether to update at all.
    """
    columns = _columns(table, only)
    statement = _insert(table, columns)
    stored, new = table.c, statement.excluded
    if merge is None:
        changes = {each.name: new[each.name] for each in columns if not each.primary_key}
    else:
        changes = {name: combine(stored[name], new[name]) for name, combine in merge.items()}
    statement = statement.on_conflict_do_update(
        index_elements=table.primary_key.columns, set_=changes, where=where and where(stored, new)
    )
    return Statement(statement.returning(*_columns(table, returning)) if returning else statement, columns)


def update(table: Table, only: Sequence[str]) -> Statement:
    """Sets these columns from a `batch`, in the rows with the same keys."""
    keys = list(table.primary_key.columns)
    return Statement(
        f"update {table.name} set {', '.join(f'{name} = batch.{name}' for name in only)} "
        f"from :batch where ({names(keys, table.name)}) = ({names(keys, 'batch')})",
        [*keys, *_columns(table, only)],
    )


def take_new(_stored: Any, new: Any) -> Any:
    """The `Merge` that overwrites."""
    return new


async def copy(db: Connection, table: Table, rows: Collection[object]) -> None:
    """The fastest insert, and the only bulk one for a table with an array column."""
    if rows:
        columns = table.c.keys()
        await db.copy_records_to_table(table.name, records=map(attrgetter(*columns), rows), columns=columns)


async def delete(db: Connection, table: Table, rows: Collection[object]) -> None:
    """Deletes the rows with the same keys as these."""
    await _delete_keys(table).run(db, batch=rows)


async def replace(db: Connection, table: Table, rows: Collection[object]) -> None:
    await delete(db, table, rows)
    await copy(db, table, rows)


@cache
def _delete_keys(table: Table) -> Statement:
    keys = list(table.primary_key.columns)
    condition = f"({names(keys, table.name)}) = ({names(keys, 'batch')})"
    return Statement(f"delete from {table.name} using :batch where {condition}", keys)


def _columns(table: Table, only: Sequence[str]) -> list[Column[Any]]:
    return [table.c[name] for name in only] if only else list(table.c)


def _insert(table: Table, columns: list[Column[Any]]) -> Any:
    given: Any = select(*(column(each.name) for each in columns)).select_from(text(unnest(columns)))
    return insert(table).from_select(columns, given)


def _is_one_of(by: Column[Any]) -> ColumnElement[bool]:
    return by == any_(bindparam("values", type_=ARRAY(by.type)))
