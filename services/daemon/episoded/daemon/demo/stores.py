"""Tells a store that the demo may play into from a real one, which it must leave alone."""

from typing import Any

import orjson

from episoded.daemon.database import locate_database
from episoded.daemon.settings import Settings
from episoded.schemas.profile import load_profile
from episoded.store.database import open_pool
from episoded.store.migration import stored_revision
from episoded.store.projector.follower import is_followed

_PROFILES = "select distinct body from episoded_log.events where kind = 'profile'"
_HAS_EVENTS = "select exists (select from episoded_log.events)"


async def is_real(settings: Settings) -> bool:
    """True if a daemon uses it, or anything but a demo has written to it. It is only read, and not migrated."""
    demo = _signature(load_profile(settings.profile).stored())
    with locate_database(settings) as (url, _):
        async with open_pool(url) as pool:
            if await stored_revision(pool) is None:
                return False
            profiles = [_signature(orjson.loads(row["body"])) for row in await pool.fetch(_PROFILES)]
            if await is_followed(pool) or any(each != demo for each in profiles):
                return True
            return not profiles and bool(await pool.fetchval(_HAS_EVENTS))


def _signature(profile: dict[str, Any]) -> tuple[object, ...]:
    """The demo's profile extends the built-in one, so only its name and its last expectation never change."""
    last = (profile.get("expect") or [{}])[-1]
    return profile.get("name"), last.get("message"), last.get("consumer")
