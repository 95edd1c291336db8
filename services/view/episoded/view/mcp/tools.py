"""The tools. Their docstrings are what an assistant reads of them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.view.api.connections import ViewConnections
from episoded.view.compare.comparison import compare
from episoded.view.compare.differences import parameter_figures
from episoded.view.find import search
from episoded.view.flows import Selection, read_flows
from episoded.view.lookup import find_episode
from episoded.view.mcp.answers import MAX_ROWS
from episoded.view.mcp.user_sql import describe_views, run_query

Answer = dict[str, Any]
Episode = Annotated[str, Field(description="An episode id, or a run number.", coerce_numbers_to_str=True)]
Limit = Annotated[int, Field(ge=1, le=MAX_ROWS, description="The most rows to return.")]
_QUERIES_AT_ONCE = 2

_EPISODE = "select * from episoded.episodes where episode_id = $1"
_PARTS_OF_EPISODE = {
    "accounts": "select * from episoded.accounts where episode_id = $1 order by first_at, msg_type, consumer",
    "alerts": "select * from episoded.alerts where episode_id = $1 order by state, raised_at, alert_id",
    "participants": """
        select participant_id, kind, role, born_at, last_seen_at, exited_at, exit_evidence,
               exit_code, signal, exit_reason
        from episoded.participants where episode_id = $1 order by lane""",
    "findings": """
        select id, severity, title, cascades_from, evidence, suggested_fix
        from episoded.findings where episode_id = $1 order by id""",
}
_INCIDENTS = """
select * from episoded.incidents where $1::text is null or state = $1 order by state <> 'open', opened_at desc
"""
_AGENTS = """
select * from episoded.agents
where ($1::text is null or state = $1) and ($2::text is null or namespace = $2) and ($3::text is null or kind = $3)
order by state = 'gone', last_seen_at desc nulls last, agent
"""


class Tools:
    def __init__(self, connections: ViewConnections, reader_url: Callable[[], Awaitable[str]]) -> None:
        """`reader_url` gives the URL under which a user's own SQL runs."""
        self._connections, self._reader_url = connections, reader_url
        self._queries = asyncio.Semaphore(_QUERIES_AT_ONCE)

    def all(self) -> list[Callable[..., Awaitable[Answer]]]:
        return [
            self.find,
            self.episode,
            self.incidents,
            self.agents,
            self.compare,
            self.flows,
            self.views,
            self.sql,
        ]

    async def find(
        self,
        text: Annotated[
            str,
            Field(
                description="A name or an id, or some of its words in any order.", coerce_numbers_to_str=True
            ),
        ],
        limit: Limit = search.DEFAULT_ROWS,
    ) -> Answer:
        """What became of a file, message, order, run, agent, alert or incident. If nothing has that name,
        `near` suggests some.
        """
        async with self._connections.connection() as db:
            return (await search.find(db, text, limit)).as_dict()

    async def episode(self, episode: Episode) -> Answer:
        """One execution of a workflow: its status and integrity, what each stage consumed and lost, its alerts,
        participants, findings and parameters.
        """
        async with self._connections.connection() as db:
            episode_id = await find_episode(db, episode)
            [row] = map(dict, await db.fetch(_EPISODE, episode_id))
            parameters = parameter_figures(row.pop("parameters"))
            answer: Answer = {"episode": row}
            for name, query in _PARTS_OF_EPISODE.items():
                answer[name] = await _rows(db, query, MAX_ROWS + 1, episode_id)
        return answer | {"parameters": [f"{key.item} = {value}" for key, value in parameters.items()]}

    async def incidents(self, state: Literal["open", "resolved"] | None = None, limit: Limit = 50) -> Answer:
        """Incidents, each of which groups the alerts of one cause: the open ones, then the resolved, newest first."""
        return await self._listing(_INCIDENTS, limit, state)

    async def agents(
        self,
        state: Literal["up", "disconnected", "gone", "unknown"] | None = None,
        namespace: str | None = None,
        kind: str | None = None,
        limit: Limit = 50,
    ) -> Answer:
        """Agents, idle ones too: whether each is up, and how many messages wait for it."""
        return await self._listing(_AGENTS, limit, state, namespace, kind)

    async def compare(self, episode: Episode, other: Episode | None = None) -> Answer:
        """An episode's stages, waits, agents and parameters against another episode's, or by default against
        the median of the last ten intact ones like it. Rows that differ come first.
        """
        async with self._connections.connection() as db:
            comparison = await compare(db, episode, other or None)
        comparison.rows.sort(key=lambda row: not row.differs)
        return comparison.as_dict()

    async def flows(self, workflow: str | None = None) -> Answer:
        """Which kind of agent sends which type of message to which, with counts, losses and waits, over the
        latest messages.
        """
        async with self._connections.connection() as db:
            return {"rows": await read_flows(db, Selection(workflow and storable(workflow)))}

    async def views(self, view: str | None = None) -> Answer:
        """The SQL views and their columns. Name one view for the type and meaning of each column."""
        async with self._connections.connection() as db:
            return await describe_views(db, view)

    async def sql(
        self, query: Annotated[str, Field(description="One SELECT.", max_length=20_000)], limit: Limit = 50
    ) -> Answer:
        """Runs a read-only PostgreSQL query over the views, which the tool `views` describes. Start from
        episodes, messages, verdicts, alerts and files; filter by episode_id, and join messages to verdicts on
        position. It has ten seconds.
        """
        async with self._queries:
            return await run_query(await self._reader_url(), query, limit)

    async def _listing(self, query: str, limit: int, *filters: str | None) -> Answer:
        async with self._connections.connection() as db:
            rows = await _rows(db, query, limit + 1, *(each and storable(each) for each in filters))
        return {"rows": rows[:limit], "truncated": ["rows"] * (len(rows) > limit)}


async def _rows(db: Connection, query: str, limit: int, *arguments: object) -> list[Answer]:
    return [dict(row) for row in await db.fetch(f"{query} limit {limit}", *arguments)]
