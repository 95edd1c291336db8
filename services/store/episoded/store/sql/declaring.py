"""Short forms for declaring tables, and the DDL that creates them."""

from typing import Any

from sqlalchemy import DDL, Column, DateTime, Index, MetaData, Table, create_mock_engine, event, text
from sqlalchemy.sql.elements import ClauseElement, TextClause

Timestamp = DateTime(timezone=True)


def key(name: str, type_: Any, comment: str | None = None) -> Column[Any]:
    """A column of the primary key."""
    return Column(name, type_, primary_key=True, autoincrement=False, comment=comment)


def required(name: str, type_: Any, comment: str | None = None, default: str | None = None) -> Column[Any]:
    """A `not null` column. The default is an SQL expression."""
    return Column(name, type_, nullable=False, comment=comment, server_default=_sql(default))


def optional(name: str, type_: Any, comment: str | None = None) -> Column[Any]:
    return Column(name, type_, comment=comment)


def index(name: str, *columns: str | TextClause, where: str | None = None) -> Index:
    return Index(name, *columns, postgresql_where=_sql(where))


def often_updated(table: Table) -> Table:
    """Leaves room in each page, so that PostgreSQL can put a row's new version beside the old one."""
    event.listen(table, "after_create", DDL("alter table %(table)s set (fillfactor = 70)"))  # type: ignore[no-untyped-call]
    return table


def create_script(tables: MetaData) -> str:
    """Creates the tables, with their indexes and comments, in the first schema of the search path."""
    statements: list[str] = []

    def collect(statement: ClauseElement, *_parameters: object, **_options: object) -> None:
        statements.append(str(statement.compile(dialect=engine.dialect)))

    engine = create_mock_engine("postgresql+asyncpg://", collect)
    tables.create_all(engine, checkfirst=False)
    return ";\n".join(statements)


def _sql(expression: str | None) -> TextClause | None:
    return None if expression is None else text(expression)
