"""Chooses the episodes to compare, and loads their figures."""

from typing import Any, NamedTuple

from episoded.store.database import Connection
from episoded.view.compare.differences import Figures, Key, Row, Unit, compare_figures, parameter_figures
from episoded.view.compare.figures import AGENTS, STAGES
from episoded.view.flows import BY_INDEX_ONLY
from episoded.view.lookup import find_episode

_MOST_OTHERS = 10
_HEADING = "episode_id, workflow, variant, namespace, run_id, status, integrity, started_at"
_EPISODE = f"select {_HEADING} from episoded.episodes where episode_id = $1"
# With `is not distinct from`, the planner expects few rows and reads every episode.
_LAST_INTACT = f"""
select {_HEADING} from episoded.episodes
where episode_id <> $1 and integrity = 'intact' and (workflow = $2 or ($2 is null and workflow is null))
  and (variant = $3 or ($3 is null and variant is null))
order by started_at desc, episode_id limit {_MOST_OTHERS}
"""
_TOTALS = """
select status, integrity, extract(epoch from last_activity_at - started_at)::float as duration, message_count,
       open_alerts, parameters, archived_at
from episoded.episodes where episode_id = $1
"""
_QUERIES = f"{STAGES} order by number", f"{AGENTS} order by number"
_QUERIES_OF_ARCHIVED = (
    "select * from episoded.archived_stages where episode_id = any($1::text[]) order by number",
    "select * from episoded.archived_agents where episode_id = any($1::text[]) order by number",
)


class Comparison(NamedTuple):
    episode: dict[str, Any]
    against: list[dict[str, Any]]
    summary: str
    rows: list[Row]

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"rows": [row._asdict() for row in self.rows]}


async def compare(db: Connection, name: str, other_name: str | None = None) -> Comparison:
    """Raises InputError for a name that is no episode's. Needs a transaction."""
    await db.execute(BY_INDEX_ONLY)
    [episode] = await db.fetch(_EPISODE, await find_episode(db, name))
    if other_name is None:
        others = await db.fetch(_LAST_INTACT, episode["episode_id"], episode["workflow"], episode["variant"])
    else:
        others = await db.fetch(_EPISODE, await find_episode(db, other_name))
    own, *theirs = [await _figures(db, each["episode_id"]) for each in (episode, *others)]
    rows = compare_figures(own, theirs)

    like = episode["variant"] or episode["workflow"] or "its workflow"
    if not others:
        summary = f"There is no other intact episode of {like}. Name an episode to compare it with."
    else:
        against = others[0]["episode_id"]
        if other_name is None:
            against = f"the only other intact episode of {like}"
            if len(others) > 1:
                against = f"the median of the last {len(others)} intact episodes of {like}"
        summary = f"Against {against}, {sum(row.differs for row in rows)} of {len(rows)} figures differ."
    return Comparison(dict(episode), [dict(each) for each in others], summary, rows)


async def _figures(db: Connection, episode_id: str) -> Figures:
    [totals] = await db.fetch(_TOTALS, episode_id)
    figures: dict[Key, Any] = {
        Key("episode", "", "status", Unit.TEXT): totals["status"],
        Key("episode", "", "integrity", Unit.TEXT): totals["integrity"],
        Key("episode", "", "duration", Unit.SECONDS): totals["duration"],
        Key("episode", "", "messages", Unit.COUNT): totals["message_count"],
        Key("episode", "", "open alerts", Unit.COUNT): totals["open_alerts"],
    }
    stages, kinds = _QUERIES_OF_ARCHIVED if totals["archived_at"] else _QUERIES
    for stage in await db.fetch(stages, [episode_id]):
        consumer = "anyone" if stage["consumer"] == "*" else stage["consumer"]
        item = " → ".join(filter(None, (stage["msg_type"] or "untyped", consumer)))
        for measure in ("messages", "lost", "late", "unknown", "pending"):
            figures[Key("stages", item, measure, Unit.COUNT)] = stage[measure] or None
        figures[Key("waits", item, "median", Unit.SECONDS)] = stage["median_wait"]
        figures[Key("waits", item, "p99", Unit.SECONDS)] = stage["p99_wait"]
    for _, _, kind, agents, exited in await db.fetch(kinds, [episode_id]):
        figures[Key("agents", kind, "took part", Unit.COUNT)] = agents
        figures[Key("agents", kind, "exited early", Unit.COUNT)] = exited or None
    known = {key: value for key, value in figures.items() if value is not None}
    return known | parameter_figures(totals["parameters"])
