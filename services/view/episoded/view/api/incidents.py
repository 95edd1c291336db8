"""One incident, with its alerts."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from episoded.schemas.errors import InputError
from episoded.view.api.connections import ViewConnections
from episoded.view.api.lists import MAX_ROWS
from episoded.view.targets import find_incident

# An alert resolves at a watermark's time, which may be a little before the resend that resolved it.
_RESOLVED_EARLY = "interval '5 seconds'"
_INCIDENT = f"""
select to_json(v)::text from (
    select *, (select coalesce(json_agg(a), '[]') from (
        select * from episoded.alerts where incident_id = $1 order by state, raised_at, alert_id limit {MAX_ROWS}
    ) a) as alerts, (select coalesce(json_agg(r), '[]') from (
        select resend_id, min(resent_at) as resent_at, resent_by, reason,
               array_agg(distinct destination) as destinations,
               count(*) filter (where outcome = 'sent') as sent, count(*) filter (where outcome = 'refused') as refused,
               count(*) filter (where outcome = 'unknown') as unknown, min(error) as error
        from episoded.resends
        where episode_id in (select episode_id from episoded.alerts where incident_id = $1) and resent_at >= i.opened_at
        group by resend_id, resent_by, reason
        having min(resent_at) <= coalesce(i.resolved_at + {_RESOLVED_EARLY}, 'infinity')
        order by 2 desc limit {MAX_ROWS}
    ) r) as resends
    from episoded.incidents i where incident_id = $1
) v
"""


def incident_routes(connections: ViewConnections) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["views"])

    @router.get("/incidents/{id}", response_model=dict[str, Any], responses={404: {}})
    async def incident(id: str) -> Response:
        """One row of the view `incidents`, with its first 1,000 `alerts`, the open ones first.

        `/api/alerts?incident_id=` has them all. `resends` are those in its episodes while it was open.
        An alert's id, or an id that the incident once had, serves too.
        """
        async with connections.connection() as db:
            try:
                row = await db.fetchval(_INCIDENT, await find_incident(db, id))
            except InputError as error:
                raise HTTPException(404, str(error)) from None
        return Response(row, media_type="application/json")

    return router
