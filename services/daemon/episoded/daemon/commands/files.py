from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_FILES = """
select episode_id, filename, kind, parent, stage, worker, created_at{reason} from episoded.{view}
where ($1::text is null or episode_id = $1) and ($2::text is null or kind = $2)
  and ($3::text is null or episode_id in (select episode_id from episoded.episodes where namespace = $3))
order by created_at, filename, episode_id
"""
_ANY_ARCHIVED = """
select exists (select from episoded.episodes where archived_at is not null and ($1::text is null or namespace = $1))
"""


def command(
    stuck: Annotated[
        bool, typer.Option("--stuck", help="Only those that never got processed, and why.")
    ] = False,
    episode: Annotated[str | None, typer.Option(metavar="ID", help="Only this episode or run.")] = None,
    namespace: Annotated[str | None, typer.Option(help="Only this namespace.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only this kind of file, as the profile calls it.")] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """List files across episodes, with the last stage that each reached."""
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_views
    from episoded.view.archived import find_unarchived

    async def list_files(store: "Store") -> None:
        episode_id = None if episode is None else await find_unarchived(store.pool, episode)
        query = _FILES.format(view="stuck_files" if stuck else "files", reason=", reason" * stuck)
        empty = "no file is stuck" if stuck else "no files"
        await print_query(store.pool, format, query, episode_id, kind, namespace, empty=empty)
        if episode is None and await store.pool.fetchval(_ANY_ARCHIVED, namespace):
            say("the files of archived episodes are left out; `episoded alerts` still has their losses")

    with_views(list_files)
