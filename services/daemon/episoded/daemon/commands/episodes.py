from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

_EPISODES = """
select episode_id, workflow, {after_workflow} namespace, run_id, status, {after_status} started_at, ended_at,
       message_count, open_alerts {last}
from episoded.episodes
where ($1::text is null or namespace = $1) and ($2::text is null or status = $2)
order by started_at desc, episode_id limit $3
"""


def command(
    namespace: Annotated[str | None, typer.Option(help="Only this namespace.")] = None,
    status: Annotated[str | None, typer.Option(help="Only this status, such as running or stale.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=2**31, help="Only this many of the newest.")] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """List episodes, newest first."""
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.wiring import with_views

    # A script may read CSV by position, so there the released columns keep their places.
    places = ("", "", ", integrity, variant, archived_at, archive_file")
    if format == Format.TABLE:
        places = ("variant,", "integrity,", ", archived_at::date::text as archived")
    query = _EPISODES.format(after_workflow=places[0], after_status=places[1], last=places[2])
    empty = (
        "no episodes; `episoded import FILE` or `episoded serve` adds them, "
        "if the profile fits the traffic (see `episoded learn`)"
    )
    with_views(lambda store: print_query(store.pool, format, query, namespace, status, limit, empty=empty))
