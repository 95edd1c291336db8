"""The setting in which a message is judged: its episode's profile, workflow and cast."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from episoded.consumption.rules.expectations import Expectations
from episoded.consumption.verdicts.participants import Cast
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection

_compiled = lru_cache(64)(Expectations)
_LOAD = """
select episode_id, profile, workflow, run_id, members from episodes left join casts using (episode_id)
where episode_id = any($1::text[])
"""


class Stage(NamedTuple):
    expectations: Expectations
    workflow: str | None
    cast: Cast
    run_id: str | None = None


class Stages:
    """Lasts for one batch."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._placed: dict[str | None, Stage] = {}
        self._unplaced = [Stage(_compiled(profiles.in_force(live)), None, Cast()) for live in (False, True)]

    async def load(self, db: Connection, episodes: Iterable[str | None]) -> None:
        if missing := set(episodes) - self._placed.keys() - {None}:
            for episode, profile, workflow, run_id, members in await db.fetch(_LOAD, missing):
                reader = await self._profiles.at(db, profile)
                self._placed[episode] = Stage(_compiled(reader), workflow, Cast(**members or {}), run_id)

    def of(self, episode: str | None, live: bool) -> Stage:
        return self._placed.get(episode) or self._unplaced[live]
