import sys
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_FILTER = "from episoded.alerts where ($1::text is null or namespace = $1) and ($2 or state = 'open')"
_ORDER = "order by state, raised_at desc, alert_id"
_TABLE_COLUMNS = """
alert_id, case when resolution = 'withdrawn' then resolution when state = 'resolved' then state
               when acknowledged_at is not null then 'acknowledged'
               when muted then 'muted' else state end as state,
raised_at, namespace, episode_id, kind, summary, incident_id
"""
_COUNT_UNACKNOWLEDGED = f"select count(*) {_FILTER} and acknowledged_at is null and not muted"


def command(
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit 1 if an alert is open, and neither acknowledged nor muted. Lists gaps and unknowns too.",
        ),
    ] = False,
    namespace: Annotated[str | None, typer.Option(help="Only this namespace.")] = None,
    resolved_too: Annotated[bool, typer.Option("--all", help="Include resolved alerts.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """List the open alerts, newest first."""
    from episoded.daemon.terminal.doubts import describe_doubts
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.wiring import with_views
    from episoded.store.events import storable

    columns = (
        _TABLE_COLUMNS + (", resolution_reason" if resolved_too else "") if format == Format.TABLE else "*"
    )
    query = f"select {columns} {_FILTER} {_ORDER}"
    namespace_filter = namespace and storable(namespace)

    async def show(store: "Store") -> bool:
        empty = "no alerts" if resolved_too else "no open alerts"
        await print_query(store.pool, format, query, namespace_filter, resolved_too, empty=empty)
        if check:
            async for line in describe_doubts(store.pool, namespace_filter):
                print(line, file=sys.stdout if format == Format.TABLE else sys.stderr)
        return check and await store.pool.fetchval(_COUNT_UNACKNOWLEDGED, namespace_filter, False) > 0

    if with_views(show):
        raise typer.Exit(1)
