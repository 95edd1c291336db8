from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(
    before: Annotated[
        str, typer.Option(help="Episodes that were over by then: 2026-08-02, 2026-08-02T20:00Z or 90d.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the files.")] = Path(
        "archive"
    ),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the episodes.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Move whole old episodes into verified, compressed files. `import` brings them back."""
    from episoded.daemon.operations.archives import Execution, archive, older_than, sole_archiver
    from episoded.daemon.operations.full_disk import rebuild_in_little_room, room_on_a_full_disk, small_wal
    from episoded.daemon.settings import load_settings
    from episoded.daemon.terminal.output import print_rows
    from episoded.daemon.terminal.progress import progress_bars, say
    from episoded.daemon.terminal.times import parse_moment
    from episoded.daemon.wiring import with_store

    moment = parse_moment(before, "--before")
    files: dict[str, str] = {}

    async def move(store: "Store") -> list[Execution]:
        await store.projector.catch_up()
        executions = await older_than(store.pool, moment)
        if executions and not dry_run:
            with progress_bars() as add_bar:
                advance = add_bar("writing")

                def written(execution: Execution, path: Path) -> None:
                    files[execution.execution_id] = str(path)
                    advance(len(files), len(executions))

                removed = await archive(store.pool, store.projector, executions, output, written, is_full)
                if is_full and removed:
                    await rebuild_in_little_room(store, add_bar("rebuilding"))
                else:
                    await store.projector.rebuild(add_bar("rebuilding"), only_if_needed=True)
            say(f"moved {removed:,} events to {output}")
        return executions

    async def move_alone(store: "Store") -> list[Execution]:
        async with sole_archiver(store.pool), small_wal(store.pool) if is_full else nullcontext():
            return await move(store)

    settings = load_settings()
    with room_on_a_full_disk(settings) as is_full:
        moved = with_store(move if dry_run else move_alone, settings)
    rows = [(episode, files.get(each.execution_id)) for each in moved for episode in each.episodes]
    print_rows(["episode_id", "file"], rows, format, empty="no episode was over by then")
