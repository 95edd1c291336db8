"""Who takes part in an episode, as far as verdicts depend on it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field

from episoded.schemas.profile import ANY
from episoded.store.database import Connection, columns

_SAVE = """
insert into casts select * from unnest($1::text[], $2::jsonb[])
on conflict (episode_id) do update set members = excluded.members
"""
_MEMBERS = """
select episode_id, agent, kind, declared_kind, records from members
where episode_id = any($1::text[]) order by agent
"""


@dataclass
class Cast:
    silent: dict[str, list[str]] = field(default_factory=dict)
    """For each kind that takes part, up to two agents that record nothing: one may be a message's own sender."""
    declared: dict[str, str] = field(default_factory=dict)
    """The kinds that agents gave themselves."""

    def has(self, consumer: str) -> bool:
        return consumer == ANY or consumer in self.silent

    def silent_agent(self, consumer: str, sender: str | None) -> str | None:
        kinds = sorted(self.silent) if consumer == ANY else [consumer]
        return next((agent for kind in kinds for agent in self.silent.get(kind, ()) if agent != sender), None)


async def load_casts(db: Connection, episodes: Collection[str]) -> dict[str, Cast]:
    rows = (
        await db.fetch("select * from casts where episode_id = any($1::text[])", episodes) if episodes else []
    )
    return {episode: Cast(**members) for episode, members in rows}


async def update_casts(db: Connection, episodes: Collection[str]) -> dict[str, tuple[Cast, Cast]]:
    """Returns those that changed, before and after."""
    if not episodes:
        return {}
    before = await load_casts(db, episodes)
    after = {episode: Cast() for episode in episodes}
    for episode, agent, kind, declared_kind, records in await db.fetch(_MEMBERS, episodes):
        silent = after[episode].silent.setdefault(kind, [])
        if not records and len(silent) < 2:
            silent.append(agent)
        if declared_kind:
            after[episode].declared[agent] = declared_kind
    pairs = {episode: (before.get(episode, Cast()), cast) for episode, cast in after.items()}
    changed = {episode: pair for episode, pair in pairs.items() if pair[0] != pair[1]}
    if changed:
        await db.execute(_SAVE, *columns((episode, asdict(cast)) for episode, (_, cast) in changed.items()))
    return changed
