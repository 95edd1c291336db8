"""Append, import and rebuild, beside raw COPY of the same lines and the `eventsourcing` library."""

import gc
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import uvloop
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict

from benchmarks._rig import Rig, Stopwatch, outcome, report, rig
from benchmarks._traffic import traffic, with_receipts, write
from episoded.capture.files.batches import in_batches
from episoded.capture.files.recordings import read_events
from episoded.daemon.operations.file_import import import_files
from episoded.store import log
from episoded.store.events import Event

_BYTES = """
select sum(pg_total_relation_size(oid)) from pg_class
where relkind = 'r' and relnamespace = $1::text::regnamespace
"""


async def raw_copy(bench: Rig, path: Path) -> float:
    """Into one text column, with a key of the kind that a log needs."""
    lines = [(line,) for line in path.read_text().splitlines()]
    async with bench.store() as store:
        await store.pool.execute("create table public.raw (position bigserial primary key, line text)")
        watch = Stopwatch()
        await store.pool.copy_records_to_table("raw", records=lines, columns=["line"], schema_name="public")
        return watch.rate(len(lines))


async def library_append(bench: Rig, events: list[Event], size: int) -> float:
    async with bench.store() as store:
        server = {"port": 5432, "password": ""} | conninfo_to_dict(store.url)
        datastore = PostgresDatastore(
            *(server[key] for key in ("dbname", "host", "port", "user", "password"))
        )
        recorder = PostgresApplicationRecorder(datastore)
        recorder.create_table()
        stream = uuid.uuid4()
        stored = [StoredEvent(stream, number, "message", event.body) for number, event in enumerate(events)]
        watch = Stopwatch()
        for start in range(0, len(stored), size):
            recorder.insert_events(stored[start : start + size])
        rate = watch.rate(len(stored))
        datastore.close()
        return rate


async def appends(bench: Rig, path: Path, copy: tuple[str, float]) -> None:
    with path.open("rb") as file:
        events = list(read_events(file, "import", datetime.now(UTC)))
    gc.freeze()
    library = max([await library_append(bench, events[:50_000], size) for size in (500, 5_000, 25_000)])
    report("eventsourcing, at its best batch size", library, copy)
    async with bench.store() as store:
        batches = list(in_batches(events))
        watch = Stopwatch()
        for batch in batches:
            await log.append(store.pool, batch)
        rate = watch.rate(len(events))
    report("append to the log", rate, copy, 0.5)
    report("", rate, ("eventsourcing", library), 2)


async def measure(bench: Rig, count: int) -> None:
    path = write(bench.folder / "plain.jsonl", traffic(count))
    copy = ("raw COPY", await raw_copy(bench, path))
    report(f"raw COPY of {count:,} lines", copy[1])
    await appends(bench, path, copy)

    async with bench.store() as store:
        watch = Stopwatch()
        await import_files(store, [path])
        imported = watch.rate(count)
        assert await store.pool.fetchval("select count(*) from episoded.messages") == count
        report("import, to episodes with verdicts", imported, copy)
        sizes = [
            await store.pool.fetchval(_BYTES, name) / count for name in ("episoded_log", "episoded_state")
        ]
        body = await store.pool.fetchval("select avg(length(body)) from episoded.events")
        watch = Stopwatch()
        await store.projector.rebuild()
        report("rebuild", watch.rate(count), ("import", imported), 1)

    path = write(bench.folder / "receipts.jsonl", with_receipts(traffic(count // 2)))
    async with bench.store() as store:
        watch = Stopwatch()
        await import_files(store, [path])
        report("import with a receipt a message, in events", watch.rate(count), ("import", imported), 0.5)
    print(
        f"bytes a message of {body:.0f}: {sizes[0]:.0f} in the log, {sizes[1]:.0f} in the projections",
        outcome("under 1,200", sum(sizes) < 1_200),
    )


def main() -> None:
    with rig() as bench:
        uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 200_000))


if __name__ == "__main__":
    main()
