"""Indexes of the words in names, by which `find` looks them up. They need no PostgreSQL extension."""

from functools import reduce

from sqlalchemy import DDL, Index, MetaData, event, text

SEPARATORS = "._-/:@~#=,"
"""These, and the space, divide a name into words."""

# Only ASCII is folded, so that no locale matters. `translate` would take four times as long as all these calls.
_WITH_SPACES = reduce(
    lambda name, each: f"replace({name}, '{each}', ' ')", SEPARATORS, 'lower(name collate "C")'
)
# PostgreSQL's own text parser takes `a.b.c` for one host name.
_WORDS_OF = f"""
create function words_of(name text) returns tsvector language sql immutable parallel safe
return array_to_tsvector(array_remove(string_to_array({_WITH_SPACES}, ' '), ''))
"""
# Every search reads the entries that wait to be merged, and the default of 4 MB takes it over 10 ms.
_PENDING_KILOBYTES = 512


def declare_words_of(tables: MetaData) -> None:
    event.listen(tables, "before_create", DDL(_WORDS_OF))  # type: ignore[no-untyped-call]


def word_index(name: str, column: str, *optional_columns: str, where: str | None = None) -> Index:
    """A view that is to use it must repeat its expression: see `views/public/names.sql`."""
    joined = " || ".join([column, *(f"coalesce(' ' || {each}, '')" for each in optional_columns)])
    return Index(
        name,
        text(f"words_of({joined})"),
        postgresql_using="gin",
        postgresql_with={"gin_pending_list_limit": _PENDING_KILOBYTES},
        postgresql_where=None if where is None else text(where),
    )
