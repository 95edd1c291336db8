"""The routes by which an operator acts. `guard.py` decides who may use them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import asyncpg
from fastapi import APIRouter, HTTPException, Request, Security
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from episoded.consumption.resend.sending import Result
from episoded.consumption.rules.resends import Plan
from episoded.daemon.http.guard import ACTIONS, WRITE_TOKEN_HEADER, Writes, writes_for
from episoded.daemon.operations import operator_actions
from episoded.daemon.operations.resend import Resender
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.schemas.values import parse_duration
from episoded.store.database import UNAVAILABLE
from episoded.view.targets import Target, UnknownTarget, find_target

_MOST_PLANS = 50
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


class ResendRequest(ActionRequest):
    to: str | None = Field(None, description="A destination in place of each message's own.")
    confirm: Literal[False] | str = Field(False, description="The `plan_id` of the plan to carry out.")


class ShownPlan(Plan):
    plan_id: str = Field(description="It can be confirmed once, at the daemon that made it.")
    rate: float = Field(description="The most messages a second.")
    off: str | None = Field(description="Why it cannot be confirmed, if the settings do not allow a resend.")


class _KeptPlan(NamedTuple):
    request: tuple[str, str | None]
    target: Target
    positions: frozenset[int]


def action_routes(store: Store, resender: Resender) -> APIRouter:
    plans: dict[str, _KeptPlan] = {}
    router = APIRouter(prefix=ACTIONS, tags=["actions"])
    writing: dict[str, Any] = {"dependencies": [Security(_WRITE_TOKEN)], "responses": _REFUSALS}

    @router.get("")
    async def permissions(request: Request) -> Permissions:
        """What this client may do."""
        return Permissions(writes=writes_for(store.settings, request.headers), resend=not resender.why_off)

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

    writing["responses"] = _REFUSALS | {
        409: {"description": "That plan is unknown, or was carried out already."}
    }

    @router.post("/resend", **writing)
    async def resend(asked: ResendRequest, request: Request) -> ShownPlan | Result:
        """Shows the plan. With its id in `confirm`, publishes just those messages, and answers when that is done.

        If the broker refuses one, the status is 200 all the same: the result has `error`, and what did not go.
        """
        to = asked.to or None
        with _as_http_errors():
            if asked.confirm is False:
                target = await find_target(store.pool, asked.target)
                plan, plan_id = await resender.plan(target, to), secrets.token_hex(8)
                plans[plan_id] = _KeptPlan(
                    (asked.target, to), target, frozenset(m.position for m in plan.messages)
                )
                if len(plans) > _MOST_PLANS:
                    del plans[next(iter(plans))]
                return ShownPlan(
                    **dict(plan), plan_id=plan_id, rate=store.settings.resend.rate, off=resender.why_off
                )
            if resender.why_off:
                raise HTTPException(403, resender.why_off)
            kept = plans.pop(asked.confirm, None)
            if kept is None or kept.request != (asked.target, to):
                raise HTTPException(
                    409, "that plan is unknown, or was carried out already; ask for the plan again"
                )
            sender = resender.sender(asked.who(request), asked.note or "")
            return await resender.send(sender, kept.target, to, kept.positions)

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
