from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(
    profile: Annotated[str | None, typer.Option(help="Judge all history by this profile.")] = None,
    _config: ConfigFile = None,
) -> None:
    """Project the whole log again, while the views and alerts stay live. If stopped, it resumes next time."""
    from episoded.capture.profiles import ALL_HISTORY, put_in_force
    from episoded.daemon.operations.late_schemas import open_supply, read_waiting
    from episoded.daemon.terminal.progress import progress_bars, say
    from episoded.daemon.wiring import with_store
    from episoded.schemas.profile import load_profile

    chosen = None if profile is None else load_profile(profile)

    async def rebuild(store: "Store") -> None:
        schemas = await open_supply(store.settings, say)
        with progress_bars() as add_bar:
            async with store.projector.sole_rebuild() as running:
                if chosen:
                    await running.discard_unfinished()
                    await put_in_force(store.pool, chosen, ALL_HISTORY, datetime.now(UTC))
                await running.run(add_bar("rebuilding"))
            await store.projector.catch_up()
        await read_waiting(store.pool, store.projector, schemas)
        count = await store.pool.fetchval("select count(*) from episoded.episodes")
        say(f"rebuilt {count:,} episode{'s' * (count != 1)}")

    with_store(rebuild)
