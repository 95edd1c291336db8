"""The profiles in force. Each is an event, so a rebuild reads every message as it was read before.

Live sources and imports each have their own, so that an import never changes how the daemon reads the bus.
"""

from typing import Any, NamedTuple

from episoded.capture.profiles import ALL_HISTORY
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.masking.in_force import notice_new_masks, put_masks_in_force
from episoded.episodes.masking.masker import NO_MASKS, Masker
from episoded.episodes.tables import file_rules, profiles
from episoded.schemas.masks import Mask
from episoded.schemas.profile import DEFAULT_PROFILE, Profile, load_profile
from episoded.schemas.stored_profiles import upgraded
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import insert_new
from episoded.store.sql.statements import Statement

_IN_FORCE = Statement("""
select live, position, m.body as mask, m.key
from (select live, max(position) as position from profiles group by live) p full join masks m on true
""")
_BODY = Statement("select body from profiles where position = :position limit 1")
_OF_EPISODE = Statement("select profile from episodes where episode_id = :episode_id")
_LATEST_FOR_ALL_HISTORY = Statement(f"""
select * from episoded_log.events where kind = 'profile' and source = '{ALL_HISTORY}' order by position desc limit 1
""")
_SAVE = insert_new(profiles)
_SAVE_FILE_RULES = insert_new(file_rules)
# This position stands for the built-in profile, in a log in which none was ever put in force.
_DEFAULT = 0


class _StoredProfile(NamedTuple):
    live: bool
    position: int
    body: dict[str, Any]


async def profile_of(db: Connection, episode_id: str) -> Profile:
    return (await Profiles().at(db, await _OF_EPISODE.value(db, episode_id=episode_id))).profile


class Profiles:
    """Each profile is compiled once, and known by the position of its event."""

    def __init__(self) -> None:
        self._readers = {_DEFAULT: FieldReader(load_profile(DEFAULT_PROFILE))}
        self._in_force: dict[bool, int] = {}
        self.masker = NO_MASKS

    def in_force(self, live: bool) -> FieldReader:
        return self._readers[self._in_force.get(live, _DEFAULT)]

    async def at(self, db: Connection, position: int) -> FieldReader:
        if position not in self._readers:
            profile = Profile.model_validate(await _BODY.value(db, position=position))
            self._readers[position] = FieldReader(profile, position)
            self._readers[position].masker = self.masker
        return self._readers[position]

    async def refresh(self, db: Connection) -> None:
        rows = await _IN_FORCE.rows(db)
        in_force = {row["live"]: row["position"] for row in rows if row["position"] is not None}
        mask, key = (rows[0]["mask"], rows[0]["key"]) if rows else (None, b"")
        masker = Masker(Mask.model_validate(mask), key) if mask else NO_MASKS
        if masker.mask != self.masker.mask:
            self.masker = masker
            for reader in self._readers.values():
                reader.masker = self.masker
        for position in in_force.values():
            await self.at(db, position)
        self._in_force = in_force

    async def start_over(self, db: Connection) -> None:
        """A profile for all history is stored first. Its position is higher, so it outranks those before it."""
        await _SAVE_FILE_RULES.run(db, batch=self._readers[_DEFAULT].file_steps)
        await put_masks_in_force(db)
        for event in await _LATEST_FOR_ALL_HISTORY.objects(db, Event):
            await self.add(db, event)

    async def add(self, db: Connection, event: Event) -> None:
        scopes = [False, True] if event.source == ALL_HISTORY else [event.live]
        body = upgraded(event.fields())
        await _SAVE.run(db, batch=[_StoredProfile(live, event.position, body) for live in scopes])
        await _SAVE_FILE_RULES.run(db, batch=(await self.at(db, event.position)).file_steps)
        await notice_new_masks(db, event.position)
