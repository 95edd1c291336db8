"""A view's columns, in types that pandas, DuckDB, Spark and Trino all read."""

from typing import NamedTuple

import pyarrow as pa

from episoded.store.database import Connection

_COLUMNS = """
select attname as name, quote_ident(attname) as quoted, format_type(atttypid, null) as type from pg_attribute
where attrelid = to_regclass('episoded.' || $1) and attnum > 0 order by attnum
"""
_AS_THEY_ARE = {
    "bigint": pa.int64(),
    "boolean": pa.bool_(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "double precision": pa.float64(),
    "integer": pa.int32(),
    "real": pa.float32(),
    "smallint": pa.int16(),
    "text": pa.string(),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}


class Column(NamedTuple):
    field: pa.Field
    expression: str
    """SQL that reads it from the row `v`."""


async def columns_of(db: Connection, view: str) -> list[Column]:
    rows = await db.fetch(_COLUMNS, view)
    return [column(row["name"], f"v.{row['quoted']}", row["type"]) for row in rows]


def column(name: str, value: str, postgres_type: str) -> Column:
    element = postgres_type.removesuffix("[]")
    brackets = postgres_type[len(element) :]
    if postgres_type == "interval":
        # Arrow stores a duration as a bare integer, whose unit other readers do not know.
        return Column(pa.field(name, pa.float64()), f"extract(epoch from {value})::double precision")
    if element not in _AS_THEY_ARE:
        element = "double precision" if element == "numeric" else "text"
        value = f"{value}::{element}{brackets}"
    arrow_type = _AS_THEY_ARE[element]
    return Column(pa.field(name, pa.list_(arrow_type) if brackets else arrow_type), value)
