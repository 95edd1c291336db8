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
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The folder for the files. Default: the setting archive_dir, or archive."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the episodes.")] = False,
    pack: Annotated[bool, typer.Option("--pack", help="Put many small executions in each file.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Move old episodes' events into verified, compressed files. They stay listed; `import` brings them back."""
    from episoded.daemon.operations.archives.episodes import Archiver, sole_archiver
    from episoded.daemon.operations.archives.selection import Execution, episodes_of, older_than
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
        if dry_run or not executions:
            return executions
        with progress_bars() as add_bar:
            archiver = Archiver(store.pool, store.projector, folder, pack, little_room=is_full)
            outcome = await archiver.archive(executions, add_bar("archiving"))
            if is_full and outcome.files:
                await rebuild_in_little_room(store, add_bar("rebuilding"))
            await store.projector.catch_up()
        files.update((execution, str(path)) for execution, path in outcome.files.items())
        say(f"moved {outcome.events:,} events to {folder}")
        if left := episodes_of(each for each in executions if each.execution_id not in files):
            say(
                f"left {len(left):,} for next time, such as {left[0]}: "
                "each is still being judged, or answers a message that stays"
            )
        return [each for each in executions if each.execution_id in files]

    async def move_alone(store: "Store") -> list[Execution]:
        async with sole_archiver(store.pool), small_wal(store.pool) if is_full else nullcontext():
            return await move(store)

    settings = load_settings()
    folder = output or settings.archive_dir.expanduser()
    with room_on_a_full_disk(settings) as is_full:
        moved = with_store(move if dry_run else move_alone, settings)
    rows = [(episode, files.get(each.execution_id)) for each in moved for episode in each.episodes]
    print_rows(["episode_id", "file"], rows, format, empty="no episode was over by then")
