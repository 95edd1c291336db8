"""The routes by which an operator acts. `guard.py` decides who may use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Annotated, Any

import asyncpg
from fastapi import APIRouter, HTTPException, Request, Security
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from episoded.daemon.http.guard import ACTIONS, WRITE_TOKEN_HEADER, Writes, writes_for
from episoded.daemon.operations import operator_actions
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.schemas.values import parse_duration
from episoded.store.database import UNAVAILABLE
from episoded.view.targets import UnknownTarget

_WRITE_TOKEN = APIKeyHeader(
    name=WRITE_TOKEN_HEADER,
    scheme_name="write_token",
    description="The setting `write_token`. Needed where `GET /api/actions` says `token`.",
    auto_error=False,
)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The action cannot be taken; `detail` says why."},
    403: {"description": "Writes are off, the write token is wrong, or the request came from another site."},
    404: {"description": "No such target; `detail` suggests near ones."},
    503: {"description": "The database does not answer."},
}


class Permissions(BaseModel):
    writes: Writes = Field(description="Whether this client may write, and whether it needs the write token.")
    resend: bool = Field(description="Whether the settings allow a resend.")


class ActionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: str = Field(min_length=1, max_length=1_000, description="An incident, an alert or an episode.")
    by: str | None = Field(None, max_length=200, description="Who acts. Default: the client's address.")
    note: str | None = Field(None, max_length=2_000, description="Why, for whoever looks next.")

    def who(self, request: Request) -> str:
        return (
            self.by or ""
        ).strip() or f"someone at {request.client.host if request.client else 'a browser'}"


class MuteRequest(ActionRequest):
    length: Annotated[
        timedelta,
        BeforeValidator(
            lambda value: timedelta() if value in (0, "0", "0s") else parse_duration(value),
            json_schema_input_type=str | float,
        ),
    ] = Field(alias="for", description="Such as 30m, 2h or 7d, or seconds. 0 lifts the mute.")


class Acknowledged(BaseModel):
    acknowledged: list[str] = Field(description="The ids of the incident or alerts.")


class Muted(BaseModel):
    muted: list[str] = Field(description="The ids of the incident or alerts.")
    until: datetime


def action_routes(store: Store) -> APIRouter:
    router = APIRouter(prefix=ACTIONS, tags=["actions"])
    writing: dict[str, Any] = {"dependencies": [Security(_WRITE_TOKEN)], "responses": _REFUSALS}

    @router.get("")
    async def permissions(request: Request) -> Permissions:
        """What this client may do."""
        return Permissions(writes=writes_for(store.settings, request.headers), resend=False)

    @router.post("/ack", **writing)
    async def acknowledge(asked: ActionRequest, request: Request) -> Acknowledged:
        """Acknowledges an alert, an episode's open alerts, or an incident with the alerts that join it later."""
        with _as_http_errors():
            subjects = await operator_actions.find_subjects(store, asked.target)
            await operator_actions.acknowledge(store, subjects, asked.who(request), asked.note or "")
        return Acknowledged(acknowledged=[each.id for each in subjects])

    @router.post("/mute", **writing)
    async def mute(asked: MuteRequest, request: Request) -> Muted:
        """Holds back the notices of an alert, an episode's open alerts, or an incident, for a time."""
        with _as_http_errors():
            subjects = await operator_actions.find_subjects(store, asked.target)
            until = await operator_actions.mute(
                store, subjects, asked.length, asked.who(request), asked.note or ""
            )
        return Muted(muted=[each.id for each in subjects], until=until)

    return router


@contextmanager
def _as_http_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise HTTPException(404 if isinstance(error, UnknownTarget) else 400, str(error)) from None
    except asyncpg.InsufficientPrivilegeError:
        raise HTTPException(403, "this daemon's database role may only read") from None
    except UNAVAILABLE:
        raise HTTPException(503, "the database does not answer; try again", {"Retry-After": "2"}) from None
