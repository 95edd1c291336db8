import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from episoded.daemon.terminal.options import ConfigFile
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


class ExportFormat(StrEnum):
    HTML = "html"
    PARQUET = "parquet"
    PERFETTO = "perfetto"
    RECORDING = "recording"
    SNAPPER = "snapper"


def command(
    format: Annotated[ExportFormat, typer.Option("--format", help="What to write.")],
    episode: Annotated[
        str | None, typer.Argument(metavar="ID", help="An episode id, or a run number. Optional for parquet.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Default: stdout. A .gz is gzipped. For parquet, a folder: ./parquet."
        ),
    ] = None,
    push: Annotated[
        bool,
        typer.Option("--push", help="Deliver the snapper format to SWF_MONITOR_URL, with SWF_API_TOKEN."),
    ] = False,
    scope: Annotated[str, typer.Option(help="The scope in Snapper.")] = "testbed",
    name: Annotated[str | None, typer.Option(help="The episode's id in Snapper. Default: its own.")] = None,
    since: Annotated[
        str | None, typer.Option(help="For parquet, the period's start: 2026-08-02, 2026-08-02T20:00Z or 7d.")
    ] = None,
    before: Annotated[
        str | None, typer.Option("--before", "--until", help="For parquet, its end, which is not included.")
    ] = None,
    store_name: Annotated[
        str | None,
        typer.Option("--store", help="For parquet, this store's name in a shared folder. Default: main."),
    ] = None,
    _config: ConfigFile = None,
) -> None:
    """Write one episode to a file, or the views of a period to a folder of Parquet files."""
    from episoded.daemon.terminal.times import parse_moment
    from episoded.daemon.wiring import with_views
    from episoded.view.archived import find_unarchived

    if push and format != ExportFormat.SNAPPER:
        raise InputError("--push delivers to Snapper; use it with --format snapper")
    if format == ExportFormat.PARQUET:
        from episoded.daemon.operations.parquet_export import export_to_folder

        start = None if since is None else parse_moment(since, "--since")
        end = None if before is None else parse_moment(before, "--before")
        export_to_folder(
            output or Path("parquet"), "main" if store_name is None else store_name, start, end, episode
        )
        return
    if (since, before, store_name) != (None, None, None):
        raise InputError("--since, --before and --store are for --format parquet")
    if episode is None:
        raise InputError(f"--format {format} writes one episode; give its id or run number")

    async def export(store: "Store") -> None:
        episode_id = await find_unarchived(store.pool, episode)
        if format == ExportFormat.SNAPPER:
            await _export_snapper(store, episode_id, scope, name, output, push)
            return
        if format in (ExportFormat.HTML, ExportFormat.PERFETTO):
            await _export_timeline(store, episode_id, format, output)
            return
        with _writing(output) as file:
            await _write_recording(store, episode_id, file)

    with_views(export)


async def _export_timeline(
    store: "Store", episode_id: str, format: ExportFormat, output: Path | None
) -> None:
    from episoded.view.api.connections import snapshot
    from episoded.view.exports.html import html_export
    from episoded.view.exports.perfetto import perfetto_export

    async with snapshot(store.pool) as db:
        content = await (html_export if format == ExportFormat.HTML else perfetto_export)(db, episode_id)
    with _writing(output) as file:
        file.write(content)


async def _export_snapper(
    store: "Store", episode_id: str, scope: str, name: str | None, output: Path | None, push: bool
) -> None:
    import orjson

    from episoded.daemon.operations.snapper_export import push_to_snapper, read_for_snapper

    document = await read_for_snapper(store.pool, episode_id, scope, name)
    if output or not push:
        with _writing(output) as file:
            file.write(orjson.dumps(document) + b"\n")
    if push:
        await push_to_snapper(document)


async def _write_recording(store: "Store", episode_id: str, file: BinaryIO) -> None:
    from episoded.capture.files.recordings import write_frame
    from episoded.daemon.operations.masked_recordings import events_to_export

    async with store.pool.acquire() as db:
        if not await db.fetchval("select has_schema_privilege('episoded_state', 'usage')"):
            raise InputError("this role may only read the views; export a recording as the database's owner")
        async for event in events_to_export(db, episode_id):
            file.write(write_frame(event))


@contextmanager
def _writing(path: Path | None) -> Iterator[BinaryIO]:
    import gzip

    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        with gzip.open(path, "wb") if path.suffix == ".gz" else path.open("wb") as file:
            yield file  # type: ignore[misc]
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
