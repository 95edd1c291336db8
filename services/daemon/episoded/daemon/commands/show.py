from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, EpisodeArgument, Format, FormatOption


def command(
    episode: EpisodeArgument,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**31, help="The most rows of the timeline. Default: 500 in a table, else all."
        ),
    ] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Show one episode: its account, its timeline, where the time went, its alerts and its findings.

    As JSON or CSV, it gives the rows of the timeline.
    """
    from episoded.daemon.operations.uncounted import find_uncounted
    from episoded.daemon.terminal.episode_report import show
    from episoded.daemon.wiring import Store, with_views
    from episoded.view.lookup import find_episode

    async def report(store: Store) -> None:
        episode_id = await find_episode(store.pool, episode)
        await show(store.pool, episode_id, format, limit, await find_uncounted(store, episode_id))

    with_views(report)
