"""Writes drafts of all views from one snapshot, and then puts them in place."""

import sqlite3
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import asyncpg
import pyarrow as pa

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.view.api.connections import snapshot
from episoded.view.exports.parquet.columns import Column, columns_of
from episoded.view.exports.parquet.earlier import has_episode, rows_to_keep
from episoded.view.exports.parquet.files import ROWS_AT_ONCE, FileWriter, Stamp, read_batches
from episoded.view.exports.parquet.folder import Changes, Folder
from episoded.view.exports.parquet.selection import Selection
from episoded.view.exports.parquet.views import EXPORTED, View, query_for

# The lock comes before the snapshot is taken, so that no rebuild swaps the tables after it.
_PREPARE = f"""
set local idle_in_transaction_session_timeout = 0; set local cursor_tuple_fraction = 1;
lock table {", ".join(f"episoded.{view.name}" for view in EXPORTED)} in access share mode
"""
# A store's first profile event outlasts archives, backups and moves.
_STORE_ID = """
select position || '@' || extract(epoch from received_at) from episoded.events
where kind = 'profile' order by position limit 1
"""
_WITH_LATE_MESSAGES = """
select array(select episode_id from episoded.episodes where archived_at is not null and late_message_count > 0)
"""
_MASKS = "select kind, encode(sha256(convert_to(kind || mask, 'UTF8')), 'hex') as digest from episoded.masks"


@dataclass
class Outcome:
    written: Counter[str] = field(default_factory=Counter)
    """Rows from the store, by view."""
    kept: Counter[str] = field(default_factory=Counter)
    """Rows from earlier exports, by view."""
    days: set[date] = field(default_factory=set)
    unmasked: list[Path] = field(default_factory=list)
    """Files that keep rows from before one of the present masks."""


async def export_parquet(pool: Pool, folder: Folder, selection: Selection) -> Outcome:
    try:
        with folder.locked():
            async with snapshot(pool) as db:
                await db.execute(_PREPARE)
                export = _Export(db, folder, selection, await _stamp(db))
                await export.draft_all()
            folder.publish(export.changes)
    except asyncpg.UndefinedTableError as error:
        raise InputError(
            "the views are from before an upgrade; export once their rebuild has ended"
        ) from error
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise InputError(f"cannot write to {folder.root}: {cause}") from error
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write a temporary file: {error}; set TMPDIR") from error
    return export.outcome


async def _stamp(db: Connection) -> Stamp:
    masks = await db.fetch(_MASKS)
    if any(mask["kind"] == "rebuilding" for mask in masks):
        raise InputError("new masks are being applied to history; export once that rebuild has ended")
    return Stamp(await db.fetchval(_STORE_ID) or "", sorted(mask["digest"] for mask in masks))


class _Export:
    def __init__(self, db: Connection, folder: Folder, selection: Selection, stamp: Stamp) -> None:
        self._db, self._folder, self._selection, self._stamp = db, folder, selection, stamp
        self._with_late_messages: list[str] = []
        self._changed_days: set[date] = set()
        self.changes: Changes = {}
        self.outcome = Outcome()

    async def draft_all(self) -> None:
        # Two stores may not share a name, even on different days.
        for path in list(self._folder.files("events").values())[-1:]:
            self._own_stamp(path)
        self._with_late_messages = await self._db.fetchval(_WITH_LATE_MESSAGES)
        schemas = {}
        for view in EXPORTED:
            columns = await columns_of(self._db, view.name)
            schema = pa.schema([*(each.field for each in columns), ("store", pa.string())])
            schemas[view.name] = schema
            if self._selection.episode_id is None or "episode_id" in schema.names:
                await self._draft_view(view, columns, schema)
        if self._changed_days:
            for name, schema in schemas.items():
                self._leave_one_file(name, schema)

    async def _draft_view(self, view: View, columns: list[Column], schema: pa.Schema) -> None:
        files = self._folder.files(view.name)
        earlier = {day: self._own_stamp(path) for day, path in files.items() if self._selection.has_day(day)}
        drafts = await self._draft_fresh_rows(view, columns, schema)
        for day in sorted({*drafts, *earlier}):
            path, draft = self._folder.file(view.name, day), drafts.get(day)
            if not draft and self._selection.episode_id and not has_episode(path, self._selection.episode_id):
                continue
            if day in earlier:
                draft = await self._with_earlier_rows(view, schema, draft, path, earlier[day])
            self.changes[path] = draft
            self._changed_days.add(day)
            if draft:
                self.outcome.days.add(day)

    async def _draft_fresh_rows(
        self, view: View, columns: list[Column], schema: pa.Schema
    ) -> dict[date, Path]:
        query, arguments = query_for(
            view, [each.expression for each in columns], self._selection, self._with_late_messages
        )
        cursor = await self._db.cursor(query, *arguments)
        drafts: dict[date, Path] = {}
        with ExitStack() as open_file:
            while page := await cursor.fetch(ROWS_AT_ONCE):
                self.outcome.written[view.name] += len(page)
                for day, rows in groupby(page, itemgetter(0)):
                    if day not in drafts:
                        open_file.close()
                        drafts[day] = self._folder.new_draft()
                        writer = open_file.enter_context(FileWriter(drafts[day], self._stamp.on(schema)))
                    days, *values = zip(*rows, strict=True)
                    writer.write(pa.record_batch([*values, [self._folder.store] * len(days)], schema=schema))
        return drafts

    async def _with_earlier_rows(
        self, view: View, schema: pa.Schema, fresh: Path | None, earlier: Path, stamp: Stamp
    ) -> Path | None:
        kept = rows_to_keep(self._db, view, schema, earlier, fresh, self._selection.episode_id)
        if (batch := await anext(kept, None)) is None:
            return fresh
        masks = [mask for mask in self._stamp.masks if mask in stamp.masks]
        if masks != self._stamp.masks:
            self.outcome.unmasked.append(earlier)
        draft = self._folder.new_draft()
        with FileWriter(draft, self._stamp._replace(masks=masks).on(schema)) as writer:
            while batch is not None:
                writer.write(batch)
                self.outcome.kept[view.name] += len(batch)
                batch = await anext(kept, None)
            if fresh:
                for batch in read_batches(fresh, schema):
                    writer.write(batch)
                fresh.unlink()
        return draft

    def _leave_one_file(self, view: str, schema: pa.Schema) -> None:
        """Readers fail on a folder with no file, where an empty file gives them a table with no rows."""
        remaining = {path: path for path in self._folder.files(view).values()} | self.changes
        if not any(draft for path, draft in remaining.items() if path.parent.parent.name == view):
            draft = self.changes[self._folder.file(view, min(self._changed_days))] = self._folder.new_draft()
            with FileWriter(draft, self._stamp.on(schema)):
                pass

    def _own_stamp(self, path: Path) -> Stamp:
        stamp = Stamp.of(path)
        if stamp is None:
            raise InputError(f"{path} is damaged, or was not written by episoded; move it away")
        if stamp.store_id != self._stamp.store_id:
            raise InputError(
                f"{path} is from another store; give each store its own name with --store, or its own folder"
            )
        return stamp
