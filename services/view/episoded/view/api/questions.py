"""The routes that answer a question about the views: find, flows and compare."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from episoded.schemas.errors import InputError
from episoded.store.events import storable
from episoded.view import flows
from episoded.view.api.connections import ViewConnections
from episoded.view.api.lists import episode_named
from episoded.view.compare.comparison import compare
from episoded.view.find import search


def question_routes(connections: ViewConnections) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["questions"])

    @router.get("/find")
    async def find(
        q: Annotated[str, Query(description="A name or an id, or some of its words in any order.")],
        limit: Annotated[
            int, Query(ge=1, le=search.MAX_ROWS, description="The most rows to return.")
        ] = search.DEFAULT_ROWS,
    ) -> dict[str, Any]:
        """What became of a file, message, order, run, agent, alert or incident: `rows`, `more` and `near`."""
        try:
            async with connections.connection() as db:
                return (await search.find(db, q, limit)).as_dict()
        except InputError as error:
            raise HTTPException(422, str(error)) from None

    @router.get("/flows", responses={404: {}})
    async def list_flows(
        workflow: Annotated[str | None, Query(description="Only this workflow.")] = None,
        variant: Annotated[
            str | None, Query(description="Only this variant; if empty, only episodes of no variant.")
        ] = None,
        episode: Annotated[str | None, Query(description="Only this episode or run.")] = None,
        messages: Annotated[
            int,
            Query(ge=1, le=flows.MAX_MESSAGES, description="About how many of the latest messages to read."),
        ] = flows.DEFAULT_MESSAGES,
    ) -> list[dict[str, Any]]:
        """Rows of the view `flows`, with waits in seconds. `partial` is true if older messages were left out."""
        async with connections.connection() as db:
            episode_id = await episode_named(db, episode) if episode else None
            selection = flows.Selection(
                workflow and storable(workflow), variant and storable(variant), episode_id
            )
            return await flows.read_flows(db, selection, messages)

    @router.get("/workflows")
    async def list_workflows() -> list[dict[str, Any]]:
        """The workflows and their variants, the one that ran last first."""
        async with connections.connection() as db:
            return await flows.list_workflows(db)

    @router.get("/compare", responses={404: {}})
    async def compare_episodes(
        episode: Annotated[str, Query(description="An episode id, or a run number.")],
        other: Annotated[
            str | None, Query(description="Another. Default: the last ten intact ones like it.")
        ] = None,
    ) -> dict[str, Any]:
        """An episode's stages, waits, agents and parameters, beside those of others."""
        try:
            async with connections.connection() as db:
                return (await compare(db, episode, other or None)).as_dict()
        except InputError as error:
            raise HTTPException(404, str(error)) from None

    return router
