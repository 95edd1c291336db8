"""One incident, with its alerts."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from episoded.schemas.errors import InputError
from episoded.view.api.connections import ViewConnections
from episoded.view.api.lists import MAX_ROWS
from episoded.view.targets import find_incident

_INCIDENT = f"""
select to_json(v)::text from (
    select *, (select coalesce(json_agg(a), '[]') from (
        select * from episoded.alerts where incident_id = $1 order by state, raised_at, alert_id limit {MAX_ROWS}
    ) a) as alerts
    from episoded.incidents where incident_id = $1
) v
"""


def incident_routes(connections: ViewConnections) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["views"])

    @router.get("/incidents/{id}", response_model=dict[str, Any], responses={404: {}})
    async def incident(id: str) -> Response:
        """One row of the view `incidents`, with its first 1,000 `alerts`, the open ones first.

        `/api/alerts?incident_id=` has them all. An alert's id, or an id that the incident once had, serves too.
        """
        async with connections.connection() as db:
            try:
                row = await db.fetchval(_INCIDENT, await find_incident(db, id))
            except InputError as error:
                raise HTTPException(404, str(error)) from None
        return Response(row, media_type="application/json")

    return router
