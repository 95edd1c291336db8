"""Helpers for running the queries and for turning their rows into objects."""

from collections.abc import Sequence
from typing import Any

from asyncpg import Record

from episoded.analysis.episodes.summary import Summary
from episoded.store.database import Connection, columns

Summaries = dict[str, Summary]


def fields_of(row: Record, *without: str) -> dict[str, Any]:
    """The row's columns as keyword arguments, except `episode_id` and those named."""
    return {name: value for name, value in row.items() if name != "episode_id" and name not in without}


async def fetch_for(db: Connection, query: str, arguments: Sequence[Sequence[Any]]) -> list[Record]:
    """Passes `arguments` as one array a column. With none, the query is skipped, which saves planning it."""
    return await db.fetch(query, *columns(arguments)) if arguments else []
