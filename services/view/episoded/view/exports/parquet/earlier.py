"""The rows of an earlier export that a new one must keep, because it cannot write them again."""

import hashlib
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from episoded.store.database import Connection
from episoded.view.exports.parquet.files import read_batches
from episoded.view.exports.parquet.views import Archived, View

# The column to ask about, and the query that says which of its values are archived.
_ARCHIVED = {
    Archived.POSITION: (
        "position",
        """select array(select asked from unnest($1::bigint[]) asked
                        where not exists (select from episoded.events where position = asked offset 0))""",
    ),
    Archived.EPISODE: (
        "episode_id",
        """select array(select episode_id from episoded.episodes
                        where episode_id = any($1::text[]) and archived_at is not null)""",
    ),
}


async def rows_to_keep(
    db: Connection, view: View, schema: pa.Schema, earlier: Path, fresh: Path | None, episode_id: str | None
) -> AsyncIterator[pa.RecordBatch]:
    """Those that were archived and have not come back, and in an export of one episode, those of all others."""
    with closing(_Keys(fresh, pa.schema([schema.field(name) for name in view.key]))) as fresh_keys:
        for batch in read_batches(earlier, schema):
            if episode_id is not None:
                is_chosen = pc.fill_null(pc.equal(batch["episode_id"], episode_id), False)
                if others := batch.filter(pc.invert(is_chosen)):
                    yield others
                batch = batch.filter(is_chosen)
            if not batch or view.archived == Archived.NEVER:
                continue
            name, query = _ARCHIVED[view.archived]
            found = await db.fetchval(query, batch[name].drop_null().unique().to_pylist())
            archived = batch.filter(pc.is_in(batch[name], pa.array(found, batch[name].type)))
            if archived and (kept := archived.filter(fresh_keys.lack(archived))):
                yield kept


def has_episode(path: Path, episode_id: str) -> bool:
    batches = read_batches(path, pa.schema({"episode_id": pa.string()}))
    return any(pc.any(pc.equal(batch["episode_id"], episode_id)).as_py() for batch in batches)


class _Keys:
    """The keys of a file's rows. They are read when first needed, into a temporary file: a day may have millions."""

    def __init__(self, path: Path | None, columns: pa.Schema) -> None:
        self._unread, self._columns = path, columns
        self._db = sqlite3.connect("")
        self._db.execute("create table known (digest blob primary key) without rowid")

    def lack(self, batch: pa.RecordBatch) -> list[bool]:
        if self._unread:
            for each in read_batches(self._unread, self._columns):
                self._db.executemany("insert or ignore into known values (?)", self._digests(each))
            self._unread = None
        look_up = "select 1 from known where digest = ?"
        return [self._db.execute(look_up, digest).fetchone() is None for digest in self._digests(batch)]

    def _digests(self, batch: pa.RecordBatch) -> Iterator[tuple[bytes]]:
        for key in zip(*(_plain(batch[name]) for name in self._columns.names), strict=True):
            yield (hashlib.blake2b(repr(key).encode(), digest_size=16).digest(),)

    def close(self) -> None:
        self._db.close()


def _plain(values: pa.Array) -> list[object]:
    return list((values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values).to_pylist())
