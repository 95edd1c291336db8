"""Puts a profile in force, by appending it to the log."""

import json
import secrets
from datetime import datetime

from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Kind, note

_LATEST_EVENT = """
select body from episoded_log.events
where kind = 'profile' and source = any($1::text[]) order by position desc limit 1
"""
# The source of a profile event says which events it applies to.
LIVE, PAST, ALL_HISTORY = "daemon", "import", "rebuild"


async def put_in_force(pool: Pool, profile: Profile, scope: str, now: datetime) -> None:
    latest = await pool.fetchrow(_LATEST_EVENT, [scope, ALL_HISTORY])
    event = note(scope, Kind.PROFILE, now, **profile.stored())
    if profile.mask:
        # The first of these secrets in the log makes all tokens. No view shows it.
        event = event._replace(origin=json.dumps({"mask_key": secrets.token_hex(16)}))
    if scope == ALL_HISTORY or latest is None or latest["body"] != event.body:
        await log.append(pool, [event])
