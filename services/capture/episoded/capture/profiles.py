"""The profiles in force. Each is an event, so a rebuild reads every message as it was read before.

Live sources and imports each have their own, so that an import never changes how the daemon reads the bus.
"""

from datetime import datetime

from episoded.capture.reader import Reader
from episoded.schemas.profile import DEFAULT_PROFILE, Profile, load_profile
from episoded.store import log
from episoded.store.database import Connection, Pool, columns
from episoded.store.events import Event, Kind, note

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
# The source of a profile event tells what it applies to.
LIVE, PAST, ALL_HISTORY = "daemon", "import", "rebuild"


async def profile_of(db: Connection, episode_id: str) -> Profile:
    position = await db.fetchval("select profile from episodes where episode_id = $1", episode_id)
    return (await Profiles().at(db, position)).profile


async def put_in_force(pool: Pool, profile: Profile, scope: str, now: datetime) -> None:
    latest = await pool.fetchrow(_LATEST_EVENT, [scope, ALL_HISTORY])
    event = note(scope, Kind.PROFILE, now, **profile.stored())
    if scope == ALL_HISTORY or latest is None or latest["body"] != event.body:
        await log.append(pool, [event])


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
