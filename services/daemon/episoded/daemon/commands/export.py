import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from episoded.daemon.options import ConfigFile, EpisodeArgument
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


class ExportFormat(StrEnum):
    RECORDING = "recording"


def command(
    episode: EpisodeArgument,
    format: Annotated[ExportFormat, typer.Option("--format", help="What to write.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: stdout. A .gz is gzipped.")
    ] = None,
    _config: ConfigFile = None,
) -> None:
    """Write one episode to a file."""
    from episoded.daemon.wiring import with_views
    from episoded.store.lookup import find_episode

    async def export(store: "Store") -> None:
        episode_id = await find_episode(store.pool, episode)
        with _writing(output) as file:
            await _write_recording(store, episode_id, file)

    with_views(export)


async def _write_recording(store: "Store", episode_id: str, file: BinaryIO) -> None:
    from episoded.capture.exporting import events_of
    from episoded.capture.recordings import write_frame

    async with store.pool.acquire() as db:
        async for event in events_of(db, episode_id):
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
