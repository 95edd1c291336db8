"""The public views over HTTP: one paged list for each, with the view's own column names."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model

from episoded.consumption.rules.alerts import AlertKind
from episoded.consumption.rules.integrity import Integrity
from episoded.consumption.rules.obligations import Verdict
from episoded.consumption.rules.resolutions import Outcome
from episoded.schemas.errors import InputError
from episoded.schemas.findings import Category, Severity
from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.view.api.connections import ViewConnections
from episoded.view.lookup import find_episode

DEFAULT_ROWS, MAX_ROWS = 200, 1000
Position = Annotated[int, Field(ge=0, lt=2**63)]

# The columns whose values are episoded's own words. Any other value is a mistake, which an empty list would hide.
_VALUES: dict[tuple[str, str], Iterable[str]] = {
    ("episodes", "status"): ("running", "draining", "completed", "failed", "terminated", "stale"),
    ("episodes", "integrity"): Integrity,
    ("alerts", "kind"): AlertKind,
    ("alerts", "state"): ("open", "resolved"),
    ("alerts", "resolution"): Outcome,
    ("incidents", "state"): ("open", "resolved"),
    ("participants", "role"): ("runner", "agent", "worker"),
    ("agents", "state"): ("up", "disconnected", "gone", "unknown"),
    ("consumptions", "outcome"): ("received", "handled", "failed"),
    ("verdicts", "verdict"): (*Verdict, "unexpected"),
    ("spans", "phase"): ("handling", "queued", "running"),
    ("findings", "category"): Category,
    ("findings", "severity"): Severity,
}
# The lists that pages show. They give their total, and the values of these columns for the pages' menus.
_MENUS = {
    "episodes": ("namespace", "workflow"),
    "alerts": ("namespace",),
    "incidents": (),
    "agents": ("namespace",),
}


class Filter(NamedTuple):
    kind: Any
    condition: str
    """SQL, with {} where the value goes."""
    description: str


@dataclass(frozen=True)
class Listing:
    view: str
    summary: str
    order: str
    equal: tuple[str, ...]
    """Text columns that a parameter of the same name must equal."""
    others: dict[str, Filter] = field(default_factory=dict)

    def filters(self) -> dict[str, Filter]:
        kinds = {name: _one_of(_VALUES.get((self.view, name))) for name in self.equal}
        plain = {
            name: Filter(kinds[name], f"{name} = {{}}", f"Only rows with this {name}.") for name in kinds
        }
        return plain | self.others


def _one_of(values: Iterable[str] | None) -> object:
    return Literal[tuple(map(str, values))] if values else str


def _search(*columns: str) -> Filter:
    condition = f"strpos(lower(concat_ws(' ', {', '.join(columns)})), lower({{}})) > 0"
    return Filter(str, condition, f"Text to find in {', '.join(columns)}, in any case.")


_OF_MESSAGE = {"position": Filter(Position, "position = {}", "The message's position.")}
_ACKNOWLEDGED = {
    "acknowledged": Filter(
        bool, "(acknowledged_at is not null) = {}", "Whether somebody has acknowledged it."
    )
}
LISTINGS = (
    Listing(
        "episodes",
        "Episodes, newest first",
        "started_at desc, episode_id",
        ("workflow", "variant", "namespace", "run_id", "status", "integrity"),
        {
            "q": _search("episode_id", "workflow", "variant", "namespace", "run_id"),
            "alerting": Filter(bool, "(open_alerts > 0) = {}", "Whether it has an open alert."),
            "since": Filter(datetime, "started_at >= {}", "Started at or after this time; UTC by default."),
            "until": Filter(datetime, "started_at < {}", "Started before this time."),
        },
    ),
    Listing(
        "alerts",
        "Alerts: the open ones, then the resolved, each newest first",
        "state, raised_at desc, alert_id",
        ("episode_id", "namespace", "kind", "state", "resolution", "incident_id"),
        {"q": _search("episode_id", "namespace", "summary"), **_ACKNOWLEDGED},
    ),
    Listing(
        "incidents",
        "Incidents: the open ones, then the resolved, each newest first",
        "state, opened_at desc, incident_id",
        ("incident_id", "state"),
        {
            "namespace": Filter(
                str, "{} = any(namespaces)", "Only incidents with an alert in this namespace."
            ),
            **_ACKNOWLEDGED,
        },
    ),
    Listing(
        "accounts",
        "What was announced, seen, consumed and lost at each stage of an episode",
        "episode_id, first_at, msg_type, consumer",
        ("episode_id", "msg_type", "consumer"),
    ),
    Listing(
        "missing_messages",
        "Messages that their sender counted, and that were never on the bus",
        "episode_id, msg_type, sequence",
        ("episode_id", "msg_type", "alert_id"),
    ),
    Listing(
        "participants",
        "Agents and workers",
        "episode_id, lane",
        ("episode_id", "participant_id", "kind", "role"),
    ),
    Listing(
        "agents",
        "Agents, idle ones too, with the state and backlog of each",
        "state = 'gone', namespace, agent",
        ("agent", "namespace", "kind", "state"),
    ),
    Listing(
        "messages",
        "Messages with their payloads, in the order of capture",
        "position",
        ("episode_id", "message_id", "msg_type", "sender", "filename"),
        _OF_MESSAGE | {"after": Filter(Position, "position > {}", "Only messages after this position.")},
    ),
    Listing(
        "consumptions",
        "Who consumed which message",
        "position, consumed_at, consumer, message_id",
        ("episode_id", "message_id", "consumer", "outcome"),
        _OF_MESSAGE,
    ),
    Listing(
        "verdicts",
        "What became of each message that somebody was expected to consume",
        "position, consumer, verdict",
        ("episode_id", "message_id", "verdict", "consumer", "alert_id"),
        _OF_MESSAGE,
    ),
    Listing(
        "files",
        "Files, and the stage that each reached",
        "created_at, filename, episode_id",
        ("episode_id", "filename", "kind", "parent", "stage"),
    ),
    Listing(
        "tasks",
        "The workload manager's tasks",
        "created_at, task_id",
        ("episode_id", "task_id", "site", "status"),
    ),
    Listing(
        "jobs",
        "The jobs of those tasks",
        "created_at, job_id",
        ("episode_id", "task_id", "job_id", "participant_id", "site", "status"),
    ),
    Listing(
        "logs",
        "What participants logged, newest first",
        "logged_at desc, participant_id, episode_id, message",
        ("episode_id", "participant_id", "level"),
    ),
    Listing(
        "spans",
        "What each participant was doing, and when",
        "started_at, participant_id, phase, position",
        ("episode_id", "participant_id", "phase"),
    ),
    Listing(
        "findings",
        "What went wrong, in order of priority",
        "episode_id, id",
        ("episode_id", "rule", "category", "severity"),
    ),
    Listing(
        "gaps", "Periods in which a source may have missed events", "started_at desc, source", ("source",)
    ),
)


class Page(BaseModel):
    # Otherwise a misspelt filter would be ignored, and every row returned.
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(DEFAULT_ROWS, ge=1, le=MAX_ROWS, description="The most rows to return.")
    offset: Position = Field(0, description="The rows to skip.")


async def episode_named(db: Connection, name: str) -> str:
    try:
        return await find_episode(db, name)
    except InputError as error:
        raise HTTPException(404, str(error)) from None


def list_routes(connections: ViewConnections) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["views"])
    for listing in LISTINGS:
        _add_list(router, connections, listing)

    @router.get("/choices/{view}", responses={404: {}})
    async def choices(view: str) -> dict[str, list[str]]:
        """The values that the filters of a list can take, up to 1,000 of each."""
        if view not in _MENUS:
            raise HTTPException(404, f"choices are given only for {', '.join(_MENUS)}")
        query = "select distinct {0} from episoded.{1} where {0} <> '' order by 1 limit $1"
        async with connections.connection() as db:
            return {
                column: [row[column] for row in await db.fetch(query.format(column, view), MAX_ROWS)]
                for column in _MENUS[view]
            }

    @router.get("/episodes/{id:path}", response_model=dict[str, Any], responses={404: {}})
    async def episode(id: str) -> Response:
        """One row of the view `episodes`. A run number serves as an id."""
        async with connections.connection() as db:
            query = "select to_json(v)::text from episoded.episodes v where episode_id = $1"
            row = await db.fetchval(query, await episode_named(db, id))
        return Response(row, media_type="application/json")

    return router


def _add_list(router: APIRouter, connections: ViewConnections, listing: Listing) -> None:
    fields: dict[str, Any] = {
        name: (one.kind | None, Field(None, description=one.description))
        for name, one in listing.filters().items()
    }
    model = create_model(f"{listing.view.title()}Query", __base__=Page, **fields)

    async def rows(request: Request, page: Page) -> Response:
        matching, arguments = _matching(listing, page)
        key = ", position" if "after" in listing.others else ""
        query = (
            f"select to_json(v)::text as json{key} from (select * {matching} "
            f"order by {listing.order} limit {page.limit + 1} offset {page.offset}) v"
        )
        headers = {}
        async with connections.connection() as db:
            found = await db.fetch(query, *arguments)
            if listing.view in _MENUS:
                is_whole = not page.offset and len(found) <= page.limit
                total = (
                    len(found) if is_whole else await db.fetchval(f"select count(*) {matching}", *arguments)
                )
                headers["X-Total-Count"] = str(total)
        # PostgreSQL writes the JSON, so numbers in payloads keep all their digits.
        body = "[" + ",\n".join(row["json"] for row in found[: page.limit]) + "]"
        response = Response(body, headers=headers, media_type="application/json")
        if len(found) > page.limit:
            next_page = {"offset": page.offset + page.limit}
            if "after" in listing.others:
                next_page = {"offset": 0, "after": found[page.limit - 1]["position"]}
            link = f"{listing.view}?{urlencode(dict(request.query_params) | next_page)}"
            response.headers["Link"] = f'<{link}>; rel="next"'
        return response

    rows.__annotations__["page"] = Annotated[model, Query()]
    router.add_api_route(
        f"/{listing.view}",
        rows,
        name=f"list_{listing.view}",
        summary=listing.summary,
        description=f"Rows of the view `episoded.{listing.view}`. The `Link` header leads to the next page.",
        response_model=list[dict[str, Any]],
    )


def _matching(listing: Listing, page: Page) -> tuple[str, list[object]]:
    conditions, arguments = ["true"], list[object]()
    for name, one in listing.filters().items():
        if (value := getattr(page, name)) is not None:
            arguments.append(_for_sql(name, value))
            conditions.append(one.condition.format(f"${len(arguments)}"))
    return f"from episoded.{listing.view} where {' and '.join(conditions)}", arguments


def _for_sql(name: str, value: object) -> object:
    if isinstance(value, datetime):
        try:
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        except OverflowError:
            raise HTTPException(422, f"{name} is outside the years 1 to 9999") from None
    return storable(value) if isinstance(value, str) else value
