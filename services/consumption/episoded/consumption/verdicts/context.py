"""What the rules need to know of a message's episode: its profile, workflow and participants."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from episoded.consumption.rules.expectations import Expectations
from episoded.consumption.rules.participants import Participants
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_compiled = lru_cache(64)(Expectations)
_LOAD = Statement("""
select episode_id, profile, workflow, run_id, archived, silent, declared, roster
from episodes left join participant_kinds using (episode_id) where episode_id = any(:episodes)
""")


@lru_cache(64)
def _expecting_nothing(reader: FieldReader) -> Expectations:
    """A late message cannot be judged, because the rest of its episode is archived."""
    return Expectations(FieldReader(reader.profile.model_copy(update={"expect": (), "count": ()})))


class EpisodeContext(NamedTuple):
    expectations: Expectations
    participants: Participants
    workflow: str | None = None
    run_id: str | None = None


class EpisodeContexts:
    """A cache that lasts for one batch. Update the participants before using it."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._by_episode: dict[str | None, EpisodeContext] = {}
        self._with_no_episode = {
            live: EpisodeContext(_compiled(profiles.in_force(live)), Participants()) for live in (False, True)
        }

    async def load(self, db: Connection, episodes: Iterable[str | None]) -> None:
        if missing := set(episodes) - self._by_episode.keys() - {None, ""}:
            for row in await _LOAD.rows(db, episodes=missing):
                reader = await self._profiles.at(db, row["profile"])
                self._by_episode[row["episode_id"]] = EpisodeContext(
                    _expecting_nothing(reader) if row["archived"] else _compiled(reader),
                    Participants(
                        row["episode_id"], row["silent"] or {}, row["declared"] or {}, row["roster"] or {}
                    ),
                    row["workflow"],
                    row["run_id"],
                )

    def of(self, episode: str | None, live: bool) -> EpisodeContext:
        return self._by_episode.get(episode) or self._with_no_episode[live]
