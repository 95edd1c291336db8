from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_FILTER = """
from episoded.incidents where ($1::text is null or $1 = any(namespaces)) and ($2 or state = 'open')
order by incidents.state, opened_at desc, incident_id
"""
_TABLE_COLUMNS = """
incident_id, case when resolution = 'withdrawn' then resolution when state = 'resolved' then state
                  when acknowledged_at is not null then 'acknowledged'
                  when muted then 'muted' else state end as state,
opened_at, alert_count as alerts, cause, summary
"""


def command(
    namespace: Annotated[str | None, typer.Option(help="Only those with an alert in this namespace.")] = None,
    resolved_too: Annotated[bool, typer.Option("--all", help="Include resolved incidents.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """List the open incidents, newest first: alerts that overlap in time and share a cause."""
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.wiring import with_views
    from episoded.store.events import storable

    query = f"select {_TABLE_COLUMNS if format == Format.TABLE else '*'} {_FILTER}"
    empty = "no incidents" if resolved_too else "no open incidents"

    async def show(store: "Store") -> None:
        await print_query(
            store.pool, format, query, namespace and storable(namespace), resolved_too, empty=empty
        )

    with_views(show)
