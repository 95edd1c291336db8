"""The profiles in force. Each is an event, so a rebuild reads every message as it was read before.

Live sources and imports each have their own, so that an import never changes how the daemon reads the bus.
"""

from episoded.capture.profiles import ALL_HISTORY
from episoded.episodes.decoding.fields import Reader
from episoded.schemas.profile import DEFAULT_PROFILE, Profile, load_profile
from episoded.store import log
from episoded.store.database import Connection, columns
from episoded.store.events import Event

_IN_FORCE = """
select (select max(position) from profiles where not live), (select max(position) from profiles where live)
"""
_SAVE = "insert into profiles select $1, unnest($2::boolean[]), $3 on conflict do nothing"
_SAVE_FILE_RULES = """
insert into file_rules
select * from unnest($1::integer[], $2::text[], $3::text[], $4::integer[], $5::text[], $6::integer[])
on conflict do nothing
"""
_LATEST_EVENT = f"""
select {log.EVENT_COLUMNS} from episoded_log.events
where kind = 'profile' and source = any($1::text[]) order by position desc limit 1
"""


async def profile_of(db: Connection, episode_id: str) -> Profile:
    position = await db.fetchval("select profile from episodes where episode_id = $1", episode_id)
    return (await Profiles().at(db, position)).profile


class Profiles:
    def __init__(self) -> None:
        # Position 0 serves a log in which no profile was ever put in force.
        self._readers = {0: Reader(load_profile(DEFAULT_PROFILE))}
        self._in_force = [0, 0]

    def in_force(self, live: bool) -> Reader:
        return self._readers[self._in_force[live]]

    async def at(self, db: Connection, position: int) -> Reader:
        if position not in self._readers:
            body = await db.fetchval("select body from profiles where position = $1 limit 1", position)
            self._readers[position] = Reader(Profile.model_validate(body), position)
        return self._readers[position]

    async def refresh(self, db: Connection) -> None:
        self._in_force = [position or 0 for position in (await db.fetch(_IN_FORCE))[0]]
        for position in self._in_force:
            await self.at(db, position)

    async def start_over(self, db: Connection) -> None:
        """A profile for all history is stored first, and so outranks those before it."""
        await self._save_file_rules(db, self._readers[0])
        if row := await db.fetchrow(_LATEST_EVENT, [ALL_HISTORY]):
            await self.add(db, Event(*row))

    async def add(self, db: Connection, event: Event) -> None:
        scopes = [False, True] if event.source == ALL_HISTORY else [event.live]
        await db.execute(_SAVE, event.position, scopes, event.fields())
        await self._save_file_rules(db, await self.at(db, event.position))

    @staticmethod
    async def _save_file_rules(db: Connection, reader: Reader) -> None:
        if reader.file_steps:
            await db.execute(_SAVE_FILE_RULES, *columns(reader.file_steps))
